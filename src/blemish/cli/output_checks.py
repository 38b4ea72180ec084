"""Checks of output options, which commands run before any work."""

from pathlib import Path
from typing import TYPE_CHECKING

from blemish.errors import BlemishError

if TYPE_CHECKING:
    from blemish.visualization.reports import ReportKind


def check_report_output(path: Path | None, kind: ReportKind) -> None:
    if path is None:
        return
    if path.suffix.lower() not in (".html", ".htm"):
        raise BlemishError(f"--report requires an .html file, not {path}.")
    from blemish.visualization.reports import check_report_path

    check_report_path(path, kind)
