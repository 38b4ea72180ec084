"""Decoding of label tables, annotation files and zip member names."""

import locale
import logging
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from blemish.data.class_names import GENERIC_DEFECT_NAMES, GOOD_NAMES
from blemish.errors import DataError

logger = logging.getLogger(__name__)

MAX_TEXT_BYTES = 2**29
EAST_ASIAN_ENCODINGS = ("gb18030", "cp950", "cp932", "cp949")
FILE_ENCODINGS = ("utf_8", "utf_16", *EAST_ASIAN_ENCODINGS, "cp1251", "cp1252")
# Explorer writes OEM code pages. Short names in them can be valid UTF-8, at which a group's search stops.
ZIP_NAME_ENCODINGS = (("utf_8",), (*EAST_ASIAN_ENCODINGS, "cp866", "cp850"))
DEFECT_TERMS = """
    划痕 划伤 刮痕 擦伤 碰伤 压痕 裂纹 裂痕 凹坑 凹陷 脏污 污渍 异物 毛刺 气泡 气孔 缺陷 缺件 缺料 偏位 偏移
    破损 变形 生锈 色差 短路 虚焊 刮傷 裂紋 髒污 異物 氣泡 破損 變形 キズ 汚れ 打痕 割れ 欠け バリ サビ 変形
    불량 긁힘 찍힘 균열 오염 이물 파손 스크래치 брак царапин трещин вмятин скол
"""
INSPECTION_TERMS = re.compile(
    "|".join(
        term for term in (*GOOD_NAMES, *GENERIC_DEFECT_NAMES, *DEFECT_TERMS.split()) if not term.isascii()
    )
)


def detect_encoding(content: bytes, groups: Sequence[Sequence[str]] = (FILE_ENCODINGS,)) -> str:
    """Return the encoding in `groups` that `content` is in. Raise ValueError if it is in none.

    A few class names are valid in several code pages, and too short for letter statistics. Among the
    library's candidates, one that spells inspection terms therefore ranks first, then UTF-8, then the
    system's code page.
    """
    from charset_normalizer import from_bytes  # slow to import

    candidates = [
        match
        for group in groups
        for match in from_bytes(content, cp_isolation=list(group), threshold=float("inf"))
    ]
    if not candidates:
        raise ValueError("it is not text in UTF-8, UTF-16 or a supported Windows code page")
    system_encoding = locale.getencoding().replace("cp936", "gb18030")
    return max(
        candidates,
        key=lambda match: (
            bool(INSPECTION_TERMS.search(str(match))),
            match.encoding == "utf_8",
            match.encoding == system_encoding,
        ),
    ).encoding


def read_text(file: Path) -> str:
    """Return the text of `file`, without a byte order mark and with "\\n" line endings."""
    if file.stat().st_size > MAX_TEXT_BYTES:
        raise DataError(f"{file} is too large: the limit is {MAX_TEXT_BYTES // 2**20} MiB.")
    content = file.read_bytes() if file.is_file() else b""
    encoding = detect_encoding(content)
    if not encoding.startswith("utf"):
        _warn_about_code_page(file.parent, encoding)
    return re.sub("\r\n?", "\n", content.decode(encoding).removeprefix("\ufeff"))


@cache
def _warn_about_code_page(directory: Path, encoding: str) -> None:
    logger.warning(
        "Reading text in %s as %s. If class names look wrong, save it as UTF-8.", directory, encoding
    )
