"""A result sink that writes a CSV file."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self, TextIO

from blemish.data.label_table import escape_formula
from blemish.io.output_paths import check_output_file
from blemish.outputs.sink import ResultRecord
from blemish.structures.result import get_csv_header

# The start of the header, which does not depend on the model's classes.
CSV_SIGNATURE = b"image,verdict,reason,label,confidence,defect_score,model,findings"


class CsvSink:
    """A context manager that writes one CSV row for each result.

    The file is opened at the first result, or on a clean exit without results. A run that fails before
    then leaves an earlier file unchanged.

    Parameters
    ----------
    path : Path
        May replace only a CSV of earlier results.
    classes : sequence of str
        One score column is written for each.
    """

    def __init__(self, path: Path, classes: Sequence[str]) -> None:
        check_output_file(path, "a CSV of results", CSV_SIGNATURE)
        self._path = path
        self._classes = classes
        self._file: TextIO | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._file or error_type is None:
            self._ensure_open().close()

    def write(self, record: ResultRecord) -> None:
        _write_row(self._ensure_open(), record.result.to_csv_row(self._classes))

    def _ensure_open(self) -> TextIO:
        if self._file is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            # Excel detects UTF-8 only by a byte order mark.
            self._file = self._path.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace")
            _write_row(self._file, get_csv_header(self._classes))
        return self._file


def _write_row(file: TextIO, cells: Iterable[object]) -> None:
    csv.writer(file).writerow(map(escape_formula, cells))
