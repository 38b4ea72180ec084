import subprocess
import sys

import numpy as np
import pytest
from project_fixtures import create_project, get_labels
from support import generate_surfaces, run_cli, write_class_directories

import blemish

MASK = np.eye(24, 32, dtype=bool)


def list_files(project, pattern):
    return {path.name for path in project.folder.glob(pattern)}


def test_removal_deletes_file_features_and_name(tmp_path):
    images = {kind: generate_surfaces(kind, 3, 0, 64) for kind in ("rust", "pits")}
    source = write_class_directories(tmp_path / "in", images)
    (source / "rust" / "2.png").rename(source / "rust" / "private-photo.png")
    project = blemish.Project(tmp_path / "p", create=True)
    project.add(source)
    record = project.get_image("private-photo.png")
    project.set_boxes(record.id, [("rust", (0, 0, 9, 9))], np.eye(64, dtype=bool))
    blemish.teach(project, preset="fast")
    cached = list_files(project, "cache/*/*/*.npz")
    assert (project.remove([record.id], dry_run=True).versions, project.count_images()) == ([1], 6)

    assert project.remove([record.id]).versions == [1]
    assert list_files(project, "images/*/*") == {kept.path.name for kept in project.photos()}
    remaining = list_files(project, "cache/*/*/*.npz")
    assert [name[:16] for name in cached - remaining] == [record.hash[:16]]
    database = (project.folder / "project.sqlite").read_bytes()
    assert (b"private-photo" in database, record.hash.encode() in database) == (False, False)
    assert blemish.teach(project, preset="fast").info().classes == {"pits": 3, "rust": 2}
    project.remove_version(1)
    assert list_files(project, "models/*") == {"2.blemish"}
    assert project.add(source).new_count == 1
    assert project.get_image("private-photo.png").id != record.id


def test_undo_stops_at_removal(tmp_path):
    project = create_project(tmp_path)
    step = project.label([1, 2], "crack")
    project.remove([1])
    with pytest.raises(blemish.DataError, match="cannot be undone"):
        project.undo()
    assert get_labels(project) == ["crack", "good", "good"]
    project.undo(step.id)
    assert get_labels(project) == ["=dent", "good", "good"]


def test_shared_mask_outlives_one_of_its_images(tmp_path):
    project = create_project(tmp_path)
    for image_id in (1, 2):
        project.set_boxes(image_id, [("=dent", (0, 0, 24, 24))], MASK)
    (mask_path,) = project.get_image(1).masks
    project.set_boxes(2, [])  # only its history refers to the mask
    project.remove([1])
    assert mask_path.exists()
    project.remove([2])
    assert not mask_path.exists()


def test_image_of_undone_import_can_be_removed(tmp_path):
    project = create_project(tmp_path)
    project.undo()
    project.remove(["good/0.png"])
    assert (len(list_files(project, "images/*/*")), project.get_hidden_ids()) == (3, [1, 2, 4])


def test_cli_asks_before_removal_and_sets_good_class(tmp_path):
    project = create_project(tmp_path, ["dent", "smooth"])
    command = [sys.executable, "-m", "blemish", "project", "remove", project.folder, "dent/0.png"]
    for answer, expected_count in (("n\n", 4), ("y\n", 3)):
        result = subprocess.run(command, input=answer, capture_output=True, text=True)
        assert "Delete 1 image? This cannot be undone." in result.stdout
        assert (project.count_images(), "Traceback" in result.stderr) == (expected_count, False)
    result = run_cli("project", "remove", project.folder, "dent/1.png", "--class", "dent", "--yes")
    assert (result.returncode, project.classes()) == (0, {"smooth": 2})
    assert run_cli("project", "good", project.folder, "SMOOTH").returncode == 0
    assert project.get_settings() == {"good": "smooth"}
