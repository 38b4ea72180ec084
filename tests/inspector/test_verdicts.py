"""Verdicts of a model with a good class, for both presets."""

import io
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from support import DEFECT_CLASSES, generate_surfaces, list_steel_images, require_dataset, save_image
from threadpoolctl import threadpool_info

import blemish
from blemish.data.synthetic import add_defect

GOOD = generate_surfaces("good", 20, 1)


def get_verdicts(inspector, images):
    return [result.verdict for result in inspector.inspect_many(images)]


def get_good_image():
    return GOOD[0]


def test_good_parts_pass_at_modest_exposure(inspector):
    for gain in (0.8, 1.2):
        assert (
            get_verdicts(inspector, [cv2.convertScaleAbs(image, alpha=gain) for image in GOOD]).count("ok")
            >= 15
        )


@pytest.mark.parametrize("kind", DEFECT_CLASSES)
def test_taught_defects_are_rejected_with_label(inspector, kind):
    results = list(inspector.inspect_many(generate_surfaces(kind, 6, 1)))
    assert {(result.verdict, result.label) for result in results} == {("ng", kind)}
    assert min(result.defect_score for result in results) > inspector.info().lines.ng


def test_untaught_defect_is_ng_without_label(inspector):
    results = list(inspector.inspect_many(generate_surfaces("paint", 6, 1)))
    assert {(result.verdict, result.label) for result in results} == {("ng", None)}
    assert all(list(result.scores) == inspector.classes for result in results)


def test_matched_filters_do_not_change_map_or_label_elsewhere(inspector):
    detector = inspector.model.anomaly_detector
    region_classifier = replace(detector.region_classifier, matched_filters=None)
    plain = inspector.model.replace_stage(
        type(detector), replace(detector, region_classifier=region_classifier)
    )
    without = blemish.Inspector(plain, "plain", inspector.get_session(batch=False))
    image, rng = get_good_image().astype(float), np.random.default_rng(0)
    for corner, kind, strength in ((np.s_[:128, :128], "paint", 1), (np.s_[128:, 128:], "scratch", 0.12)):
        image[corner] += strength * (add_defect(image[corner].astype(np.uint8), kind, rng) - image[corner])
    results = [item.inspect(image.astype(np.uint8)) for item in (inspector, without)]
    assert np.array_equal(results[0].heat_map, results[1].heat_map)
    assert [(item.verdict, item.label) for item in results] == [("ng", None)] * 2


def test_each_region_has_own_label_and_box(inspector):
    image, rng = get_good_image().copy(), np.random.default_rng(0)
    image[:128, :128] = add_defect(image[:128, :128], "rust", rng)
    image[128:, 128:] = add_defect(image[128:, 128:], "scratch", rng)
    centers = {f.label: (f.box[0] + f.box[2]) / 2 for f in inspector.inspect(image).findings}
    assert centers["rust"] < 128 < centers["scratch"]


@pytest.mark.parametrize(
    "degrade",
    [
        lambda image: 0 * image,
        lambda image: 0 * image + 255,
        lambda image: image // 4,
        lambda image: cv2.GaussianBlur(image, (0, 0), 1.5),
        lambda image: cv2.blur(image, (15, 1)),
        lambda image: (image * (1, 1, 0.8)).astype(np.uint8),
        lambda image: np.vstack([image[:128], 0 * image[128:]]),
        lambda image: image[:100, :100],
        lambda image: cv2.resize(image, None, fx=2, fy=2),
        lambda image: image[:1, :1],
    ],
    ids=[
        "black",
        "white",
        "dim",
        "blurred",
        "moving",
        "tinted",
        "half covered",
        "cropped",
        "other scale",
        "one pixel",
    ],
)
def test_degraded_frame_is_never_ok(inspector, degrade):
    assert set(get_verdicts(inspector, [degrade(image) for image in GOOD[:3]])) <= {"review", "ng"}


def test_reused_buffer_and_missing_frame_get_own_verdicts(inspector):
    def generate_frames(buffer):
        for frame in (generate_surfaces("rust", 1, 1)[0], *[good] * 3):
            buffer[:] = frame
            yield buffer
        yield None

    good = get_good_image()
    assert get_verdicts(inspector, generate_frames(np.empty_like(good))) == ["ng", "ok", "ok", "ok", "error"]


def test_defect_on_any_page_decides_file(inspector):
    buffer, good = io.BytesIO(), get_good_image()
    tifffile.imwrite(buffer, np.stack([good, generate_surfaces("rust", 1, 1)[0], good]), photometric="rgb")
    result = inspector.inspect(buffer.getvalue())
    assert (result.verdict, result.label, result.page) == ("ng", "rust", 1)


def test_all_source_types_give_same_result(inspector, tmp_path):
    pixels = generate_surfaces("crack", 1, 1)[0]
    path = save_image(pixels, tmp_path / "ä 照片.PNG", format="PNG")
    sources = [
        path,
        str(path),
        path.read_bytes(),
        Image.open(path),
        pixels.astype(np.uint16) * 257,
        pixels / 255,
    ]
    before = threadpool_info()
    with ThreadPoolExecutor(3) as threads:
        results = [*threads.map(inspector.inspect, sources), *inspector.inspect_many(sources)]
    assert threadpool_info() == before
    expected = inspector.inspect(pixels)
    assert all(replace(result, image=None) == expected for result in results)
    keys = "image verdict reason reason_code label confidence scores defect_score findings model"
    assert list(json.loads(expected.to_json())) == [*keys.split(), "size", "view", "views"]


@pytest.mark.parametrize("broken", ["classifier", "scorer"])
def test_non_finite_score_is_error(inspector, broken):
    model = inspector.model
    if broken == "classifier":
        estimator = replace(model.classifier.estimator, mean=model.classifier.estimator.mean * np.nan)
        model = replace(model, classifier=replace(model.classifier, estimator=estimator))
    else:
        detector = model.anomaly_detector
        scorer = replace(detector.frame_scorer.scorer, mean=detector.frame_scorer.scorer.mean * np.nan)
        frame_scorer = replace(detector.frame_scorer, scorer=scorer)
        model = model.replace_stage(type(detector), replace(detector, frame_scorer=frame_scorer))
    result = blemish.Inspector(model, "broken", inspector.get_session(batch=False)).inspect(get_good_image())
    assert (result.verdict, result.reason) == ("error", "a score is not finite")


@pytest.mark.parametrize(("preset", "shots"), [("accurate", 2), ("fast", 1), ("fast", 5)])
def test_out_of_distribution_image_goes_to_review(preset, shots):
    inspector = blemish.teach(list_steel_images(range(1, 300, 60)[:shots]), preset=preset)
    noise = np.random.default_rng(0).normal(size=(200, 200))
    blank = [
        (level + spread * noise).clip(0, 255).astype(np.uint8)
        for level, spread in ((0, 0), (12, 4), (130, 0), (255, 0))
    ]
    cats = sorted((require_dataset("cats-dogs") / "validation" / "cats").iterdir())[:20]
    results = list(inspector.inspect_many(blank + cats))
    assert {(result.verdict, result.label, result.defect_score) for result in results} == {
        ("review", None, None)
    }
    assert set(get_verdicts(inspector, list_steel_images([1])["patches"])) == {"ng"}


def test_uncertain_image_goes_to_review_with_candidates():
    images = generate_surfaces("rust", 24, 0)
    results = list(
        blemish.teach({"a": images[:8], "b": images[8:16]}, preset="fast").inspect_many(images[16:])
    )
    assert sum(result.reason in ("unsure: a or b", "unsure: b or a") for result in results) >= 7
