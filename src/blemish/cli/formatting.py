"""Terminal output: escaping, number formats and tables."""

from collections.abc import Iterable, Mapping, Sequence


def escape_control_characters(text: str) -> str:
    """Replace non-printable characters with escape sequences, so that names cannot control the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def pad_to_width(text: str, width: int) -> str:
    """Left-justify `text` in `width` terminal cells. A CJK character takes two."""
    from rich.cells import cell_len

    return text + " " * (width - cell_len(text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, without truncation or wrapping."""
    from rich.cells import cell_len

    lines = [[escape_control_characters(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(pad_to_width, line, widths, strict=False)).rstrip())


def print_rows(rows: Sequence[Mapping[str, object]]) -> None:
    """Print mappings with equal keys as a table, omitting the columns whose values are all None."""
    if not rows:
        return
    header = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    print_table(header, (["-" if row[key] is None else row[key] for key in header] for row in rows))
