"""Two recipes of stored miniature models, which inspect a 96-pixel image in a few milliseconds."""

import shutil
import zlib
from pathlib import Path

STORED_METHODS = Path(__file__).parents[1] / "stored" / "methods"
IMAGE_PATHS = sorted(STORED_METHODS.glob("images/*/?.png"))
GOOD_IMAGE = STORED_METHODS / "images" / "good" / "1.png"
PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk


def read_view(path, view):
    """Return the PNG at `path` with a text chunk for `view`, because a part's views must differ in bytes."""
    content = path.read_bytes()
    text = b"view\0%d" % view
    chunk = len(text).to_bytes(4) + b"tEXt" + text + zlib.crc32(b"tEXt" + text).to_bytes(4)
    return content[:PNG_HEADER_BYTES] + chunk + content[PNG_HEADER_BYTES:]


def create_recipes(directory):
    """Return the paths of `base` (two views) and `lid` (three), and the model of each view by recipe."""
    base = shutil.copy(STORED_METHODS / "models" / "features.blemish", directory / "base.blemish")
    (directory / "lid").mkdir()
    lid_models = [
        shutil.copy(STORED_METHODS / "models" / f"{name}.blemish", directory / "lid" / f"{view}.blemish")
        for view, name in enumerate(("features", "accept-rule", "features"), 1)
    ]
    return (base, directory / "lid"), {"base": [base, base], "lid": lid_models}
