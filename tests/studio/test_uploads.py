import io
import zipfile
from types import SimpleNamespace

import pytest
from project_fixtures import make_noise
from support import generate_surfaces, save_image

from blemish import Project
from blemish.studio.uploads import confirm_import, preview_batch


@pytest.fixture
def workspace(tmp_path):
    jobs = SimpleNamespace(submit_job=lambda job: job.function())
    return SimpleNamespace(project=Project(tmp_path / "project", create=True), pending_imports={}, jobs=jobs)


def preview_upload(workspace, directory):
    preview_batch(workspace, directory / "batch", labelled=True)
    return workspace.pending_imports["batch"].preview


def create_legacy_zip(files, encoding):
    """Return a zip as Windows Explorer writes it: names in a code page, without the UTF-8 flag."""

    class LegacyZipInfo(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), 0

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(LegacyZipInfo(name), data)
    return content.getvalue()


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("gbk", ["良品", "划痕"]),
        ("gbk", ["OK", "偏位"]),
        ("cp950", ["良品", "刮傷"]),
        ("cp932", ["良品", "表面キズ"]),
        ("cp949", ["양품", "긁힘"]),
        ("cp866", ["годные", "царапина"]),
        ("cp850", ["gut", "Löcher"]),
        ("utf-8", ["良品", "Löcher"]),
    ],
)
def test_zip_name_encodings(tmp_path, workspace, encoding, labels):
    images = [
        save_image(pixels, tmp_path / "a.png").read_bytes() for pixels in generate_surfaces("good", 2, 0, 32)
    ]
    files = {f"{label}/a.png": image for label, image in zip(labels, images, strict=True)}
    (tmp_path / "batch").mkdir()
    (tmp_path / "batch" / "parts.zip").write_bytes(create_legacy_zip(files, encoding))
    assert set(preview_upload(workspace, tmp_path)["new_classes"]) == set(labels)
    confirm_import(workspace, "batch")
    assert set(workspace.project.classes()) == set(labels)


def test_unrelated_table_and_empty_directory_are_reported(tmp_path, workspace):
    save_image(generate_surfaces("good", 1, 0, 32)[0], tmp_path / "batch" / "dent" / "a.png")
    (tmp_path / "batch" / "rust").mkdir()
    (tmp_path / "batch" / "orders.csv").write_text("order,quantity\n7,100")
    preview = preview_upload(workspace, tmp_path)
    assert preview["new_classes"] == ["dent"]
    assert dict(preview["skipped"]).keys() == {"orders.csv", "rust"}
    confirm_import(workspace, "batch")
    assert list(workspace.project.classes()) == ["dent"]
    assert dict(workspace.last_import["skipped"]).keys() == {"orders.csv", "rust"}


@pytest.mark.parametrize(
    ("paths", "expected_counts"),
    [
        ("mon.zip/good/a mon.zip/dent/b tue.zip/dent/c tue.zip/rust/d", {"good": 1, "dent": 2, "rust": 1}),
        ("mon.zip/mon/dent/a mon.zip/mon/rust/b tue.zip/set/dent/c", {"dent": 2, "rust": 1}),
        ("mon.zip/a tue.zip/tue/b", {}),
        ("mon.zip/a", {}),
        ("mon.zip/mon/a", {}),
        ("mon.zip/dent/a", {"dent": 1}),
        ("good.zip/a dent.zip/b", {"good": 1, "dent": 1}),
        ("good.zip/a mon.zip/dent/b mon.zip/rust/c", {"good": 1, "dent": 1, "rust": 1}),
        ("train.zip/good/a train.zip/dent/b test.zip/dent/c", {"good": 1, "dent": 2}),
        ("mon/good/a mon/dent/b tue/good/c", {"good": 2, "dent": 1}),
        ("good/mon/a dent/mon/b dent/tue/c", {"good": 1, "dent": 2}),
        ("dent/a dent/b", {"dent": 2}),
        ("photos/a photos/b", {}),
        ("a b", {}),
    ],
)
def test_classes_of_upload_layouts(tmp_path, workspace, paths, expected_counts):
    batch = tmp_path / "batch"
    batch.mkdir()
    for seed, path in enumerate(paths.split()):
        archive_name, is_archived, member = f"{path}.png".partition(".zip/")
        file = save_image(make_noise(seed), tmp_path / "member.png" if is_archived else batch / archive_name)
        if is_archived:
            with zipfile.ZipFile(batch / f"{archive_name}.zip", "a") as archive:
                archive.write(file, member)
    preview = preview_upload(workspace, tmp_path)
    assert (preview["class_counts"], preview["new_count"]) == (expected_counts, len(paths.split()))
    assert preview["skipped"] == []
    assert (workspace.project.history(), list(workspace.project.folder.glob("images/*/*"))) == ([], [])
