from dataclasses import replace

import numpy as np
import pytest
from support import generate_ambiguous_classes, generate_surfaces, run_cli, write_class_directories

import blemish
from blemish.curation.virtual_classes import refit_with_virtual_labels


@pytest.fixture(scope="module")
def separation():
    return blemish.separate(generate_ambiguous_classes(30, 0), preset="fast")


def test_ambiguous_images_go_to_review_and_lower_the_error_rate(separation):
    tests = [
        (label, image) for label, images in generate_ambiguous_classes(30, 1).items() for image in images
    ]
    before, after = (list(separation.inspector(n).inspect_many(image for _, image in tests)) for n in (0, -1))
    is_rerouted = np.array([(result.reason or "").startswith("look-alike") for result in after])
    is_misclassified = np.array(
        [result.best_class != label for result, (label, _) in zip(before, tests, strict=True)]
    )
    assert 0 < is_rerouted.mean() <= 0.25
    assert is_misclassified[~is_rerouted].mean() < is_misclassified.mean()
    for result in np.array(after)[is_rerouted]:
        assert result.verdict == "review"
        assert result.reason.split(": ")[1] in ("dirt or glue", "glue or dirt")
        assert list(result.scores) == ["crack", "dirt", "glue"]
    assert separation.rounds[0].pairs[0][:2] == ("dirt", "glue")
    assert separation.rounds[-1].measures.made_virtual <= 0.2


def test_virtual_classes_survive_save_and_add(separation, tmp_path):
    separation.inspector().save(tmp_path / "m.blemish")
    info = blemish.add(tmp_path / "m.blemish", "crack", generate_surfaces("crack", 1, 7, 96))
    assert info.virtual == separation.inspector().info().virtual != {}
    assert set(info.classes) == {"crack", "dirt", "glue"}


def test_virtual_class_never_turns_a_verdict_into_ok(inspector):
    model = refit_with_virtual_labels(
        inspector.model, [*["v"] * 12, *[None] * (len(inspector.model.support_set) - 12)]
    )
    images = [image for kind in ("good", "crack", "paint") for image in generate_surfaces(kind, 3, 1)]
    separated = blemish.Inspector(model, inspector.id, inspector.get_session(True))
    for before, after in zip(inspector.inspect_many(images), separated.inspect_many(images), strict=True):
        assert after == before or after == replace(
            before, verdict="review", reason=after.reason, reason_code="virtual_class"
        )


@pytest.mark.parametrize("options", [{"method": "dn4"}, {"method": "tile-cnn", "epochs": 3}])
def test_separation_supports_other_methods(options):
    result = blemish.separate(generate_ambiguous_classes(10, 0), preset="fast", rounds=1, **options)
    assert result.inspector().info().virtual


def test_project_stores_and_undoes_rounds(tmp_path):
    project = blemish.Project(tmp_path / "p", create=True)
    project.add(write_class_directories(tmp_path / "in", generate_ambiguous_classes(15, 0)))
    result = run_cli(
        "separate",
        project.folder,
        "-o",
        tmp_path / "m.blemish",
        "--preset",
        "fast",
        "--review",
        "10%",
        "--rounds",
        1,
    )
    assert "dirt and glue" in result.stdout, result.stderr
    assert 0 < sum(bool(record.virtual) for record in project.photos()) <= 4
    assert blemish.teach(project, preset="fast").id == blemish.info(tmp_path / "m.blemish").model
    project.undo()
    assert blemish.teach(project, preset="fast").info().virtual == {}
