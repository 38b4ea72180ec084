"""Tables of images with their labels or parts: CSV text or an Excel workbook."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from blemish.data.class_names import get_name_key
from blemish.data.text import read_text
from blemish.errors import DataError
from blemish.io.listing import IMAGE_SUFFIXES, get_suffix, is_ignored_file
from blemish.structures.sample import SPLIT_NAMES, Sample

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
PARTS_TABLE_STEM = "parts"
MAX_TABLE_BYTES = 2**28
MAX_TITLE_ROWS = 50
FORMULA_PREFIX = re.compile(r"\s*[=+@-]")
ERROR_VALUE = re.compile(r"#N/A|#NAME\?|#[A-Z/0]+!")  # what Excel shows for a failed formula
DELIMITERS = ",;\t|"
# For each column, the first of its headings that the table has is used.
COLUMN_HEADINGS = {
    "image": ("image", "imagepath", "path", "filepath", "file", "filename", "imagename", "photo"),
    "label": ("label", "class", "classname", "defect", "defecttype", "category"),
    "part": ("part", "partid"),
    "split": ("split",),
    "mask": ("mask", "maskpath"),
}

NumberedRows = list[tuple[str, list[str]]]  # each row's location for messages, and its cells


class MissingHeaderError(DataError):
    """A table lacks the required columns, so it may be unrelated to the data set."""


class Header(NamedTuple):
    first_data_row: int
    columns: dict[str, int]


def read_label_table(table: Path, confined: bool = False) -> list[Sample]:
    """Return a sample for each row of `table`.

    Parameters
    ----------
    table : Path
        A CSV or .xlsx file. Paths in it are relative to its directory.
    confined : bool
        Whether to reject paths outside that directory.
    """
    samples = []
    directory = os.path.abspath(table.parent)
    for location, image, row in _read_records(table, "label"):
        if not row["label"]:
            raise DataError(f"{location}: {row['image']} has no label. Give it one, or delete the row.")
        split = get_name_key(row.get("split", ""))
        if "split" in row and split not in SPLIT_NAMES:
            raise DataError(f"{location}: the split is {split!r}, not train, val or test.")
        masks = [_resolve_path(table, row["mask"])] if row.get("mask") else []
        if confined and not all(
            Path(os.path.abspath(file)).is_relative_to(directory) for file in (image, *masks)
        ):
            raise DataError(f"{location} names a file outside the table's directory.")
        if not image.is_file():
            raise DataError(f"{location}: there is no file {image}. Paths are relative to the table.")
        name = image.relative_to(table.parent if image.is_relative_to(table.parent) else image.parent)
        part = get_name_key(row.get("part", "")) or None
        samples.append(Sample(image, name.as_posix(), row["label"], part, SPLIT_NAMES.get(split), masks))
    if not samples:
        raise DataError(f"{table} lists no images.")
    return samples


def read_parts(root: Path, skipped: dict[Path, str]) -> dict[Path, str]:
    """Map images to part names, from the parts table in `root`. An unrelated one is added to `skipped`."""
    parts: dict[Path, str] = {}
    for table in _list_tables(root):
        if table.stem.lower() == PARTS_TABLE_STEM:
            try:
                records = _read_records(table, "part")
                parts |= {image: get_name_key(row["part"]) for _, image, row in records if row["part"]}
            except MissingHeaderError:
                skipped[table] = "no 'image' and 'part' columns"
    return parts


def find_label_tables(root: Path, skipped: dict[Path, str]) -> list[Path]:
    """Return the label tables in `root`. Unrelated tables are added to `skipped`."""
    tables = []
    for table in _list_tables(root):
        if table.stem.lower() == PARTS_TABLE_STEM:
            continue
        try:
            next(_read_records(table, "label"), None)
        except DataError as error:
            if isinstance(error, MissingHeaderError):
                skipped[table] = "no 'image' and 'label' columns"
                continue
        tables.append(table)  # reading it reports any other error
    return tables


def escape_formula(cell: object) -> object:
    """Prefix a cell with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA_PREFIX.match(cell) else cell


def _list_tables(root: Path) -> list[Path]:
    files = (file for file in root.iterdir() if get_suffix(file) in TABLE_SUFFIXES and file.is_file())
    # Excel keeps a lock file, "~$name.xlsx", next to an open workbook.
    return sorted(file for file in files if not is_ignored_file(file.name) and not file.name.startswith("~$"))


def _read_records(table: Path, required_column: str) -> Iterator[tuple[str, Path, dict[str, str]]]:
    """Yield each row's location, its image path, and its cells by standard column name."""
    if table.stat().st_size > MAX_TABLE_BYTES:
        raise DataError(f"{table} is too large: the limit is {MAX_TABLE_BYTES // 2**20} MiB.")
    read_sheets = _read_workbook if get_suffix(table) == ".xlsx" else _read_csv
    sheets = read_sheets(table, required_column)
    if not sheets:
        raise MissingHeaderError(
            f"{table} needs a header row with the columns 'image' and '{required_column}'."
        )
    for (first_data_row, columns), rows in sheets:
        column_count = len(rows[max(first_data_row - 1, 0)][1])
        for location, cells in rows[first_data_row:]:
            if not any(cell.strip() for cell in cells) or _find_columns(cells) == columns:
                continue
            if any(cell.strip() for cell in cells[column_count:]):
                raise DataError(
                    f"{location} has more cells than the header: quote any that contains the delimiter."
                )
            row = {
                key: _clean_cell(cells[index]) if index < len(cells) else "" for key, index in columns.items()
            }
            if any(map(ERROR_VALUE.fullmatch, row.values())):
                raise DataError(f"{location} contains a spreadsheet error value, such as #N/A.")
            if not row["image"]:
                raise DataError(f"{location} names no image.")
            if any("\n" in cell for cell in row.values()):
                raise DataError(f"{location} has a line break inside a cell: check for an unclosed quote.")
            yield location, _resolve_path(table, row["image"]), row


def _read_csv(table: Path, required_column: str) -> list[tuple[Header, NumberedRows]]:
    try:
        text = read_text(table)
        for delimiter in DELIMITERS:
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            if header := _find_header(reader, required_column):
                reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
                return [(header, [(f"{table}, line {reader.line_num}", cells) for cells in reader])]
    except (csv.Error, ValueError) as error:
        raise DataError(f"{table} is not a readable CSV: {error}.") from error
    return []


def _read_workbook(table: Path, required_column: str) -> list[tuple[Header, NumberedRows]]:
    from python_calamine import CalamineError, CalamineWorkbook

    sheets = []
    headerless_names = []
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(table.read_bytes()))
        for name in workbook.sheet_names:
            values = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False
            )
            rows = [[_format_cell(value) for value in row] for row in values]
            if header := _find_header(rows, required_column):
                locations = (f"{table}, sheet {name!r}, row {index + 1}" for index in range(len(rows)))
                sheets.append((header, list(zip(locations, rows, strict=True))))
            elif any(get_suffix(cell.strip()) in IMAGE_SUFFIXES for row in rows for cell in row):
                headerless_names.append(name)
    except CalamineError as error:
        raise DataError(f"{table} is not a readable workbook: {error}.") from error
    if sheets and headerless_names:
        raise DataError(
            f"{table}, sheet {headerless_names[0]!r} lists images, but has no header row with the columns "
            f"'image' and '{required_column}'. Add one, or delete the sheet."
        )
    return sheets


def _format_cell(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _clean_cell(cell: str) -> str:
    """Strip `cell` and undo `escape_formula`."""
    cell = cell.strip()
    return cell.removeprefix("'") if FORMULA_PREFIX.match(cell, 1) else cell


def _resolve_path(table: Path, cell: str) -> Path:
    return table.parent / cell.replace("\\", "/")


def _find_header(rows: Iterable[list[str]], required_column: str) -> Header | None:
    for index, cells in enumerate(islice(rows, MAX_TITLE_ROWS)):
        columns = _find_columns(cells)
        if "image" in columns and required_column in columns:
            return Header(index + 1, columns)
        if index == 0 and len(cells) == 2 and get_suffix(cells[0].strip()) in IMAGE_SUFFIXES:
            return Header(0, {"image": 0, required_column: 1})
    return None


def _find_columns(cells: list[str]) -> dict[str, int]:
    headings = [re.sub(r"[\W_]", "", get_name_key(cell)) for cell in cells]
    columns: dict[str, int] = {}
    for key, aliases in COLUMN_HEADINGS.items():
        for alias in aliases:
            if alias in headings:
                columns.setdefault(key, headings.index(alias))
    return columns
