import pytest
from project_fixtures import create_project, get_labels
from support import generate_surfaces, write_class_directories

import blemish


@pytest.mark.parametrize("good_class", ["good", "smooth"])
def test_merge_into_defect_class_is_refused(good_class, tmp_path):
    project = create_project(tmp_path, ["dent", good_class])
    project.configure(good=None if good_class == "good" else "SMOOTH")
    steps = project.history()
    with pytest.raises(blemish.DataError, match="cannot be merged into the defect class 'dent'"):
        project.rename_class(good_class, "DENT")
    assert get_labels(project) == ["dent", "dent", good_class, good_class]
    assert project.history() == steps


def test_two_names_for_good_can_be_merged(tmp_path):
    project = create_project(tmp_path, ["good", "ok"])
    project.rename_class("ok", "good")
    assert project.classes() == {"good": 4}


def test_good_class_follows_rename_and_undo(tmp_path):
    project = blemish.Project(tmp_path / "project", create=True)
    project.add(
        write_class_directories(
            tmp_path / "in", {kind: generate_surfaces(kind, 6, 0, 96) for kind in ("good", "rust")}
        )
    )
    project.rename_class("good", "smooth")
    assert blemish.teach(project, preset="fast").info().good == "smooth"
    project.undo()
    assert list(project.classes()) == ["good", "rust"]
    assert blemish.teach(project, preset="fast").info().good == "good"


def test_merge_into_good_class_keeps_other_defects(tmp_path):
    project = create_project(tmp_path)
    project.set_boxes(1, [("=dent", (0, 0, 20, 20)), ("crack", (0, 0, 3, 3))])
    project.rename_class("=dent", "good")
    assert get_labels(project) == ["crack", "good", "good", "good"]


def test_undo_cannot_move_defects_into_renamed_good_class(tmp_path):
    project = create_project(tmp_path, ["dent", "good"])
    first_rename = project.rename_class("dent", "crack")
    project.rename_class("good", "dent")
    with pytest.raises(blemish.DataError, match="undo step 3 first"):
        project.undo(first_rename.id)
    assert get_labels(project) == ["crack", "crack", "dent", "dent"]


def test_good_class_detected_by_its_opposite_is_preserved(tmp_path):
    project = create_project(tmp_path, ["IO", "NIO"])
    with pytest.raises(blemish.DataError, match="cannot be merged"):
        project.rename_class("IO", "NIO")
    project.rename_class("NIO", "crack")
    assert project.get_settings() == {"good": "IO"}


def test_defects_can_be_imported_after_good_class_rename(tmp_path):
    project = create_project(tmp_path)
    project.rename_class("good", "smooth")
    project.add(write_class_directories(tmp_path / "more", {"crack": generate_surfaces("crack", 1, 0, 64)}))
    assert project.classes() == {"=dent": 2, "smooth": 2, "crack": 1}
