import json
import shutil

import numpy as np
import pytest
from project_fixtures import create_project
from support import generate_surfaces, run_cli, write_class_directories

import blemish
from blemish.teaching import support_set


def test_boxes_determine_and_follow_label(tmp_path):
    project = create_project(tmp_path)
    project.set_boxes(3, [("Crack", (1, 2, 99, 9)), ("=DENT", (0, 0, 3, 3))])
    assert project.get_image(3).boxes == [("Crack", (1, 2, 32, 9)), ("=dent", (0, 0, 3, 3))]
    project.rename_class("crack", "=dent")
    record = project.get_image(3)
    assert {record.label, *(box.label for box in record.boxes)} == {"=dent"}
    project.label(["good/0.png"], name="good")
    assert not project.get_image(3).boxes
    assert len(project.history(3)) == 4
    for boxes in ([("good", (0, 0, 5, 5))], [("a", (40, 0, 50, 5))], [("a", (0, 0, np.nan, 5))]):
        with pytest.raises(blemish.DataError):
            project.set_boxes(3, boxes)


def test_moved_project_keeps_cache_and_version_labels(tmp_path, monkeypatch):
    project = blemish.Project(tmp_path / "p", create=True)
    project.add(
        write_class_directories(
            tmp_path / "in", {kind: generate_surfaces(kind, 4, 0, 96) for kind in ("rust", "pits")}
        )
    )
    first = blemish.teach(project, preset="fast")
    project = blemish.Project(shutil.move(project.folder, tmp_path / "moved"))
    monkeypatch.setattr(support_set, "extract_example", None)
    assert blemish.teach(project, preset="fast").id == first.id
    project.label([1], "rust")
    blemish.teach(project, preset="fast")
    assert [project.labels_of(version.number)[1][0] for version in project.versions()] == ["pits", "rust"]
    assert project.inspector(1).id == first.id


def test_image_is_found_by_file_content(tmp_path):
    project = create_project(tmp_path)
    project.label([(tmp_path / "in" / "good" / "1.png").rename(tmp_path / "renamed.png")], "rust")
    assert project.get_image("good/1.png").label == "rust"


def test_cli_labelling_round(tmp_path):
    def run_command(*arguments):
        result = run_cli(*arguments, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    write_class_directories(
        tmp_path / "pool", {kind: generate_surfaces(kind, 4, 0, 96) for kind in ("rust", "pits")}
    )
    run_command("project", "add", "p", "pool", "--unlabelled")
    output = run_command("suggest", "p", "-n", 3, "--json", "--preset", "fast")
    suggestions = [json.loads(line) for line in output.splitlines()]
    paths = [suggestion["image"] for suggestion in suggestions]
    assert "3 images" in run_command("project", "label", "p", "spot", *paths)
    assert "label spot" in run_command("project", "undo", "p")
    assert "(undone)" in run_command("project", "history", "p", suggestions[0]["name"])
    assert "Redone: step 2, label spot" in run_command("project", "redo", "p")
    assert blemish.Project(tmp_path / "p").classes() == {"spot": 3}


@pytest.mark.parametrize("label", ["good", "=dent", None])
def test_deleting_last_box_restores_previous_label(tmp_path, label):
    project = create_project(tmp_path)
    project.label([3], label)
    project.set_boxes(3, [("crack", (0, 0, 3, 3))])
    project.rename_class("crack", "split")
    project.rename_class("good", "smooth")
    project.set_boxes(3, [])
    assert project.get_image(3).label == {"good": "smooth"}.get(label, label)


def test_deleting_last_box_keeps_later_label(tmp_path):
    project = create_project(tmp_path)
    project.set_boxes(3, [("crack", (0, 0, 3, 3))])
    project.label([3], "=dent")
    project.set_boxes(3, [])
    assert project.get_image(3).label == "=dent"


def test_tolerance_follows_its_class(tmp_path):
    project = create_project(tmp_path)
    project.configure(accept={"=dent": 5})
    project.rename_class("=dent", "ding")
    assert project.get_teaching_options() == {"accept": {"ding": 5}}
    project.label([1, 2], "crack")
    assert (project.get_settings()["accept"], project.get_teaching_options()["accept"]) == ({"ding": 5}, {})
    project.rename_class("ding", "crack")
    assert project.get_settings()["accept"] == {}


def test_real_class_is_refused_as_virtual_label(tmp_path):
    with pytest.raises(blemish.DataError, match="'good' is a real class"):
        create_project(tmp_path).set_virtual({1: "Good"})
