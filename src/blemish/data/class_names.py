"""Normalization of class names, and recognition of the good class."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from blemish.errors import DataError

MAX_NAME_LENGTH = 200
# Labels for data that does not name these classes.
DEFAULT_GOOD_LABEL = "good"
DEFAULT_DEFECT_LABEL = "defect"
GOOD_NAMES = frozenset(
    {
        *("good", "ok", "okay", "normal", "pass", "passed", "flawless", "good parts"),
        *("non defective", "nondefective", "not defective", "defect free", "no defect", "no defects"),
        *("nodefect", "nodefect images", "non defect"),
        *("gut", "bon", "bueno", "buono", "conforme"),
        *("良品", "合格", "合格品", "正常", "无缺陷", "無缺陷", "양품", "정상", "годные"),
    }
)
GERMAN_GOOD_NAME = re.compile(r"i\. ?o\.?")  # "in Ordnung"
GENERIC_DEFECT_NAMES = frozenset(
    {"bad", "ng", "nok", "nio", "defect", "defects", "defective", "abnormal", "不良品", "不良"}
)


def normalize_class_name(name: str) -> str:
    """Return `name` as it is stored: in Unicode NFC, with single spaces."""
    normalized = " ".join(unicodedata.normalize("NFC", name).split())
    if not normalized or len(normalized) > MAX_NAME_LENGTH:
        raise DataError(f"A class needs a name of 1 to {MAX_NAME_LENGTH} characters: {name[:50]!r}.")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in normalized):
        raise DataError(f"The class name {name!r} contains control characters or is not UTF-8: rename it.")
    return normalized


def get_name_key(name: str) -> str:
    """Return a key that is equal for names that differ only in letter case, width or spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_class(name: str, classes: Iterable[str]) -> str | None:
    """Return the element of `classes` with the same key as `name`, if any."""
    return next((candidate for candidate in classes if get_name_key(candidate) == get_name_key(name)), None)


def require_class(name: str, classes: Sequence[str], description: str = "classes") -> str:
    """Like `find_class`, but raise DataError if there is no match. `description` names `classes`."""
    match = find_class(name, classes)
    if match is None:
        raise DataError(f"{name!r} is none of the {description}: {', '.join(classes) or 'there are none'}.")
    return match


def is_good_name(name: str, good: str | None = None) -> bool:
    """Return whether `name` is the class `good` or, if that is None, a synonym of "good"."""
    key = get_name_key(name)
    if good:
        return key == get_name_key(good)
    return re.sub(r"[ _.-]+", " ", key).strip() in GOOD_NAMES or bool(GERMAN_GOOD_NAME.fullmatch(key))


def find_good_class(classes: Iterable[str], chosen: str | None = None) -> str | None:
    """Return the class of good parts: `chosen`, or else the only synonym of "good" in `classes`."""
    classes = sorted(set(classes))
    if chosen is not None:
        return require_class(chosen, classes)
    # "IO" is also a defect code, so it means "in Ordnung" only next to its opposite, "NIO".
    letters = {name: re.sub(r"[ _.-]", "", get_name_key(name)) for name in classes}
    has_nio = "nio" in letters.values()
    matches = [name for name in classes if is_good_name(name) or (has_nio and letters[name] == "io")]
    if len(matches) > 1:
        raise DataError(
            f"{' and '.join(map(repr, matches))} could each mean good parts. "
            "Merge them, or choose one with `good`."
        )
    return matches[0] if matches else None
