"""Extracts the part id, and optionally the view and the recipe, from the name of a file."""

import re
from pathlib import Path
from typing import NamedTuple

from blemish.errors import BlemishError


class FileIdentity(NamedTuple):
    part_id: str
    recipe: str | None
    view: str | None


class PartPattern:
    """The `part_pattern` of `watch`, with the optional named groups `part`, `view` and `recipe`.

    Without a group `part`, the last matching group is the part id, or else the whole match. With one, a
    pattern that contains "/" is applied to the path below `directory`, and not to the file name.
    """

    def __init__(self, pattern: str, directory: Path) -> None:
        try:
            self._regex = re.compile(pattern)
        except re.error as error:
            raise BlemishError(f"`part_pattern` is not a valid regular expression: {error}.") from None
        self.pattern = pattern
        self.group_names = self._regex.groupindex.keys()
        if self.group_names & {"view", "recipe"} and "part" not in self.group_names:
            raise BlemishError("`part_pattern` has a group `view` or `recipe`, so it needs one named `part`.")
        self._directory = directory if "part" in self.group_names and "/" in pattern else None

    def parse_path(self, path: str) -> FileIdentity | None:
        """Return None if `path` has no part id."""
        name = Path(path).relative_to(self._directory).as_posix() if self._directory else Path(path).name
        match = self._regex.search(name)
        if match is None:
            return None
        groups = match.groupdict()
        part_id = groups.get("part", match[match.lastindex or 0])
        view = (groups["view"] or "") if "view" in groups else None  # an absent view must not take a free one
        return FileIdentity(part_id, groups.get("recipe"), view) if part_id else None
