import zipfile

import pytest

from blemish.data.zip_names import open_zip


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("偏位/a.png", "gbk"), ("划痕/a.png", "gbk"), ("划痕/a.png", "utf-8"), ("pièce/a.png", "utf-8")],
)
def test_name_flagged_as_utf8_is_decoded_by_content(tmp_path, name, encoding):
    raw_name = name.encode(encoding)
    placeholder = "é" + "x" * (len(raw_name) - 2)  # sets the UTF-8 flag
    path = tmp_path / "parts.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("good/b.png", b"first")
        archive.writestr(placeholder, b"second")
    path.write_bytes(path.read_bytes().replace(placeholder.encode(), raw_name))
    archive, names = open_zip(path)
    with archive:
        assert names == ["good/b.png", name]
        assert [archive.read(member) for member in archive.infolist()] == [b"first", b"second"]


def test_zip64_directory_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    with zipfile.ZipFile(tmp_path / "parts.zip", "w") as archive:
        for name in ("良品/1.png", "良品/2.png"):
            archive.writestr(name, b"pixels")
    archive, names = open_zip(tmp_path / "parts.zip")
    archive.close()
    assert names == ["良品/1.png", "良品/2.png"]
