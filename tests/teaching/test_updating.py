from concurrent.futures import ThreadPoolExecutor

import cv2
import pytest
from support import STEEL_CLASSES, generate_surfaces, list_steel_images, run_cli, save_image

import blemish


def draw_stamped_part(seed):
    """A harmless mark that the first good images did not show."""
    return cv2.putText(
        generate_surfaces("good", 1, seed)[0], "A7", (150, 220), cv2.FONT_HERSHEY_SIMPLEX, 1, (40, 40, 40), 2
    )


def test_add_equals_teaching_at_once(steel_model):
    numbers = range(1, 300, 60)
    updated = blemish.teach(list_steel_images(numbers, STEEL_CLASSES[:4]), preset="fast")
    for label, files in list_steel_images(numbers, STEEL_CLASSES[4:]).items():
        updated.add(label, files[0])
        updated.add(label, files[1:])
    assert updated.id == blemish.info(steel_model).model


def test_new_class_is_announced_with_closest_name(model_file, caplog):
    assert blemish.add(model_file, "Scratch ", generate_surfaces("scratch", 1, 5)).classes["scratch"] == 6
    assert blemish.add(model_file, "OK", generate_surfaces("good", 1, 5)).classes["good"] == 25
    assert "new class" not in caplog.text
    blemish.add(model_file, "scrach", generate_surfaces("scratch", 1, 6))
    assert "'scrach' is a new class. Did you mean 'scratch'?" in caplog.text


def test_image_path_as_class_name_is_refused(model_file):
    with pytest.raises(blemish.DataError, match="is an image, not a class"):
        blemish.add(model_file, "photos/1.PNG", generate_surfaces("rust", 1, 5))


def test_remove_reverts_add(model_file, tmp_path):
    before = blemish.info(model_file).model
    files = [
        save_image(image, tmp_path / f"{n}.png") for n, image in enumerate(generate_surfaces("rust", 3, 5))
    ]
    blemish.add(model_file, "paint", generate_surfaces("paint", 2, 5))
    last = blemish.add(model_file, "rust", files).examples[-1]
    name = f"{tmp_path.name}/1.png"
    files[1].unlink()
    blemish.remove(model_file, "rust", [files[0], name, last.id])
    assert blemish.remove(model_file, "paint").model == before
    with pytest.raises(blemish.DataError, match="matches none"):
        blemish.remove(model_file, "rust", files[0])


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_added_false_positive_passes_and_defects_do_not(get_synthetic_model, preset):
    inspector = blemish.load(get_synthetic_model(preset))
    assert inspector.inspect(draw_stamped_part(1)).verdict == "ng"
    inspector.add("good", draw_stamped_part(1))
    assert [inspector.inspect(draw_stamped_part(seed)).verdict for seed in (1, 2)] == ["ok", "ok"]
    defects = generate_surfaces("crack", 3, 1) + generate_surfaces("paint", 3, 1)
    assert {result.verdict for result in inspector.inspect_many(defects)} == {"ng"}


@pytest.mark.parametrize("label", ["scratch", "haze"])
def test_added_escape_no_longer_passes(model_file, label):
    inspector = blemish.load(model_file)
    escape = next(
        image for image in generate_surfaces("good", 5, 3) if inspector.inspect(image).verdict == "ok"
    )
    inspector.add(label, escape)
    assert inspector.inspect(escape).verdict != "ok"


@pytest.mark.parametrize("resaved", [False, True])
def test_add_that_passes_taught_defect_needs_force(model_file, tmp_path, resaved):
    before = model_file.read_bytes()
    image = save_image(
        generate_surfaces("crack", 1, 0)[0], tmp_path / ("again.jpg" if resaved else "again.png"), quality=98
    )
    with pytest.raises(blemish.DataError, match=r"(?s)crack/0\.png.*`force`"):
        blemish.add(model_file, "good", image)
    assert model_file.read_bytes() == before
    assert "crack/0.png" not in [
        example.name for example in blemish.add(model_file, "good", image, force=True).examples
    ]
    assert blemish.load(model_file).inspect(image).verdict == "ok"


def test_good_class_can_be_added_and_removed():
    inspector = blemish.teach(
        {kind: generate_surfaces(kind, 4, 0) for kind in ("rust", "crack")}, preset="fast"
    )
    inspector.add("good", generate_surfaces("good", 12, 0))
    results = [inspector.inspect(generate_surfaces(kind, 1, 1)[0]) for kind in ("good", "rust")]
    assert [(result.verdict, result.label) for result in results] == [("ok", "good"), ("ng", "rust")]
    inspector.remove("good")
    assert inspector.inspect(generate_surfaces("good", 1, 1)[0]).verdict != "ok"


def test_concurrent_adds_lose_nothing(model_file, tmp_path):
    files = [
        save_image(image, tmp_path / f"{n}.png") for n, image in enumerate(generate_surfaces("rust", 2, 5))
    ]
    with ThreadPoolExecutor() as threads:
        assert [
            run.returncode for run in threads.map(lambda f: run_cli("add", model_file, "rust", f), files)
        ] == [0, 0]
    assert blemish.info(model_file).classes["rust"] == 7


def test_good_images_added_to_unvalidated_model_calibrate_it():
    good = generate_surfaces("good", 16, 0, 128)
    inspector = blemish.teach({"good": good[:2]}, preset="fast")
    inspector.add("good", good[2:])
    assert inspector.info().outlook.good_parts == 16
    verdicts = [result.verdict for result in inspector.inspect_many(generate_surfaces("good", 10, 1, 128))]
    assert verdicts.count("ok") >= 7
