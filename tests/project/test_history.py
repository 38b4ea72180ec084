import random
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from project_fixtures import create_project, get_labels, make_noise
from support import save_image, write_class_directories

import blemish
from blemish.project.history import LINE_FIELDS
from blemish.project.importing import import_samples
from blemish.structures.sample import Sample

LABELLING_SCRIPT = """
import sys, blemish.project.store as store
project = store.Store(sys.argv[1])
for number in range(int(sys.argv[3])):
    print(project.label([int(sys.argv[2])], f"{sys.argv[2]}-{number % 7}").id, flush=True)
"""
CLASS_NAMES = ("good", "=dent", "ok", "crack", "Crack", "划痕")


def take_snapshot(project):
    return (
        project.photos(),
        list(project.classes().items()),
        project.get_settings(),
        project.list_round_steps(),
    )


def apply_random_action(project, rng, directory):
    image_ids = [record.id for record in project.photos()]
    selection = rng.sample(image_ids, rng.randint(1, 2))
    name = rng.choice(CLASS_NAMES)
    existing = rng.choice(list(project.classes()))

    def import_images():
        source = directory / f"import-{rng.random()}"
        images = [make_noise(rng.randrange(10)) for _ in range(2)]
        project.add(
            write_class_directories(source, {name: images}),
            labelled=rng.random() < 0.7,
            overwrite=rng.random() < 0.5,
        )

    def undo_and_replace():
        first = project.add_class("temporary")
        project.undo(first.id)
        project.skip_images(selection)

    actions = [
        import_images,
        undo_and_replace,
        lambda: project.label(selection, rng.choice([name, None])),
        lambda: project.set_boxes(selection[0], [(name, (1, 2, 9, 9)), (existing, (0, 0, 4, 4))]),
        lambda: project.set_boxes(selection[0], [(name, (0, 0, 9, 9))], np.eye(24, 32, dtype=bool)),
        lambda: project.set_boxes(selection[0], []),
        lambda: project.skip_images(selection),
        lambda: project.set_split(selection, rng.choice(["test", None])),
        lambda: project.set_good_class(existing),
        lambda: project.configure(thresholds=[rng.random(), 1.5], pixel_size=0.1, accept={existing: "2mm"}),
        lambda: project.configure(roi_polygons=[[[0, 0], [1, 0], [rng.random(), 1]]]),
        lambda: project.roll_back_rounds(rng.choice(project.list_round_steps() or [0])),
        lambda: project.add_class(name),
        lambda: project.remove_class(existing),
        lambda: project.rename_class(existing, name),
        lambda: project.configure(good=rng.choice([existing, None]), overkill=rng.choice([0.01, 0.1, None])),
        lambda: project.set_virtual(dict.fromkeys(selection, rng.choice(["similar", None]))),
    ]
    with suppress(blemish.DataError):  # a refused action must leave the snapshot unchanged
        rng.choice(actions)()


@pytest.mark.parametrize("seed", range(12))
def test_undo_and_redo_retrace_every_state(seed, tmp_path):
    rng = random.Random(seed)
    project = create_project(tmp_path)
    snapshots = [([], [], {}, []), take_snapshot(project)]
    for _ in range(40):
        apply_random_action(project, rng, tmp_path)
        active_count = sum(not step.undone for step in project.history())
        if active_count == len(snapshots):
            snapshots.append(take_snapshot(project))
        assert (active_count + 1, take_snapshot(project)) == (len(snapshots), snapshots[-1])
    for expected in reversed(snapshots[:-1]):
        project.undo()
        assert take_snapshot(project) == expected
    with pytest.raises(blemish.DataError, match="nothing to undo"):
        project.undo()
    for expected in snapshots[1:]:
        project.redo()
        assert take_snapshot(project) == expected


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(st.sampled_from(["label", "rename", "undo"]), st.integers(0, 3), st.sampled_from("abc")),
        max_size=8,
    )
)
def test_any_step_can_be_undone(tmp_path_factory, actions):
    directory = tmp_path_factory.mktemp("undo")
    project = blemish.Project(directory / "p", create=True)
    project.add(write_class_directories(directory / "in", {"x": map(make_noise, range(4))}), labelled=False)
    active_steps = {}
    for action, index, name in actions:
        before = get_labels(project)
        if action == "undo" and active_steps:
            active_steps.pop(project.undo(list(active_steps)[index % len(active_steps)]).id)
        elif action == "rename" and before[index]:
            if step := project.rename_class(before[index], name):
                active_steps[step.id] = {row: name for row, old in enumerate(before) if old == before[index]}
        elif step := project.label([index + 1], name):
            active_steps[step.id] = {index: name}
        expected = {row: label for changes in active_steps.values() for row, label in changes.items()}
        assert get_labels(project) == [expected.get(row) for row in range(4)]
        assert set(expected.values()) <= project.classes().keys()


def test_new_step_clears_redo_stack(tmp_path):
    project = create_project(tmp_path)
    project.label([1], "crack")
    project.undo()
    project.configure(preset="fast")
    with pytest.raises(blemish.DataError, match="nothing to redo"):
        project.redo()


def test_undone_import_keeps_images_of_later_steps(tmp_path):
    project = create_project(tmp_path)
    project.label([3], "crack")
    project.undo(1)
    assert (get_labels(project), project.classes()) == (["crack"], {"crack": 1})
    revision = project.get_revision()
    project.undo()
    assert project.count_images() == 0
    assert project.get_revision().images > revision.images
    assert project.add(tmp_path / "in").new_count == 4


def test_background_import_affects_neither_undo_nor_teaching(tmp_path):
    project = create_project(tmp_path)
    step = project.label([1], "crack")
    project.undo()
    revision = project.get_revision()
    sample = Sample(save_image(make_noise(9), tmp_path / "line.png"), "line.png", "")
    import_samples(project, [sample], "the line", undoable=False)
    with project.begin_changes() as changes:
        changes.update_image({"id": 5, "part": None}, part="0042")
        changes.record_baseline()
    assert project.get_revision().teaching == revision.teaching
    assert project.redo().id == project.undo().id == step.id
    project.undo()
    assert [record.name for record in project.photos()] == ["line.png"]


def test_line_fields_are_undone_with_their_label(tmp_path):
    project = create_project(tmp_path)
    with project.begin_changes() as changes:
        row = changes.database.execute("SELECT * FROM images WHERE id = 1").fetchone()
        changes.update_image(row, label="good", **dict.fromkeys(LINE_FIELDS, "0042"))
        changes.record_step("label", {"label": "good"})
    condition = " AND ".join(f"{field} = '0042'" for field in LINE_FIELDS)
    assert [record.label for record in project.photos(condition)] == ["good"]
    project.undo()
    assert not project.photos(condition.replace("AND", "OR"))


def test_only_unused_classes_can_be_removed(tmp_path):
    project = create_project(tmp_path)
    project.set_boxes(1, [("=dent", (0, 0, 20, 20)), ("crack", (0, 0, 3, 3))])
    with pytest.raises(blemish.DataError, match="in use"):
        project.remove_class("crack")
    project.set_boxes(1, [])
    assert project.remove_class("CRACK").description == "remove class crack"
    assert list(project.classes()) == ["=dent", "good"]


def test_killed_writers_lose_no_confirmed_label(tmp_path):
    project = create_project(tmp_path)
    confirmed_steps = set()
    for delay in (0.02, 0.05, 0.11):
        processes = [
            subprocess.Popen(
                [sys.executable, "-c", LABELLING_SCRIPT, project.folder, image_id, "9999"],
                stdout=subprocess.PIPE,
            )
            for image_id in "12"
        ]
        confirmed_steps |= {int(process.stdout.readline()) for process in processes}
        time.sleep(delay)
        for process in processes:
            process.kill()
            confirmed_steps |= set(map(int, process.stdout.read().split()))
        assert confirmed_steps <= {step.id for step in project.history()}
        logged_labels = [project.history(image_id)[-1].parameters["label"] for image_id in (1, 2)]
        assert logged_labels == get_labels(project)[:2]
        project.label([1, 2], "reset")
