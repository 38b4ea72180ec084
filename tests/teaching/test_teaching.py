import cv2
import numpy as np
import pytest
from support import (
    DEFECT_CLASSES,
    draw_spot,
    generate_surfaces,
    list_steel_images,
    require_dataset,
    save_image,
    teach_fast,
    write_class_directories,
)

import blemish
from blemish.data.synthetic import add_defect


def test_one_image_teaches_class():
    inspector = teach_fast({"good": generate_surfaces("good", 1, 0), "rust": generate_surfaces("rust", 1, 0)})
    assert inspector.inspect(generate_surfaces("rust", 1, 1)[0]).label == "rust"
    assert inspector.inspect(generate_surfaces("good", 1, 0)[0]).reason_code == "not_validated"
    assert inspector.inspect(generate_surfaces("crack", 1, 1)[0]).verdict == "ng"


def test_duplicate_with_two_labels_is_refused(tmp_path):
    (image,) = generate_surfaces("rust", 1, 0)
    save_image(image, tmp_path / "rust" / "a.png")
    save_image(image, tmp_path / "stain" / "b.bmp")
    with pytest.raises(blemish.DataError, match=r"stain/b.bmp \(stain\) is the same image as rust/a.png"):
        teach_fast(tmp_path)


def test_unreadable_image_is_refused(tmp_path):
    write_class_directories(tmp_path, {"rust": generate_surfaces("rust", 2, 0)})
    (tmp_path / "rust" / "empty.jpg").touch()
    with pytest.raises(blemish.DataError, match=r"rust/empty\.jpg: the file is empty"):
        teach_fast(tmp_path)


def test_twelve_bit_images_match_eight_bit():
    eight = {kind: generate_surfaces(kind, 3, 0) for kind in DEFECT_CLASSES}
    twelve = teach_fast(
        {kind: [image.astype(np.uint16) << 4 for image in images] for kind, images in eight.items()}
    )
    (image,) = generate_surfaces("pits", 1, 1)
    assert twelve.info().bit_depth == 12
    assert twelve.inspect(image.astype(np.uint16) << 4).scores == teach_fast(eight).inspect(image).scores
    assert twelve.inspect(image.astype(np.uint16)).verdict == "review"  # a sixteenth of the light


def test_orientation_separates_classes():
    def draw_line(seed, is_vertical):
        rng = np.random.default_rng(seed)
        image, row = rng.normal(128, 12, (192, 192)).astype(np.uint8), rng.integers(30, 160)
        image[row : row + 3, 20:170] = 30
        return image.T if is_vertical else image

    inspector = teach_fast(
        {"warp": [draw_line(s, True) for s in range(5)], "weft": [draw_line(s, False) for s in range(5, 10)]}
    )
    results = inspector.inspect_many([draw_line(seed, seed % 2) for seed in range(10, 20)])
    assert [(result.verdict, result.label) for result in results] == [("ng", "weft"), ("ng", "warp")] * 5


@pytest.mark.parametrize("name", ["neu-det", "leather-6class"])
def test_confidence_is_calibrated(name):
    directories = [
        directory
        for directory in require_dataset(name).iterdir()
        if directory.is_dir() and "non" not in directory.name
    ]
    data = (
        list_steel_images(range(1, 300, 6))
        if name == "neu-det"
        else {f.name: sorted(f.iterdir())[::12] for f in directories}
    )
    evaluation = blemish.evaluate(data, episodes=30, shots=5, preset="fast")
    gaps = [
        abs(band.mean_confidence - band.accuracy.value) * band.accuracy.total
        for band in evaluation.confidence
    ]
    assert sum(gaps) / evaluation.images < 0.07
    assert 1 - evaluation.accuracy_outside_review.value < 0.7 * (1 - evaluation.accuracy.value)


def test_low_contrast_defect_is_stopped_and_reported(tmp_path):
    faint = cv2.addWeighted(draw_spot(3), 0.03, generate_surfaces("good", 1, 3)[0], 0.97, 0)
    write_class_directories(
        tmp_path, {"good": generate_surfaces("good", 20, 0), "spot": [draw_spot(1), draw_spot(2), faint]}
    )
    inspector = teach_fast(tmp_path)
    info = inspector.info()
    assert info.outlook.forcing == ["spot/2.png"]
    assert info.lines.ok < info.lines.ng
    assert info.outlook.review_share > 0
    assert inspector.inspect(faint).verdict != "ok"


def test_defective_good_image_is_excluded(tmp_path):
    inspector = teach_fast(
        write_class_directories(
            tmp_path, {"good": generate_surfaces("good", 15, 0) + generate_surfaces("crack", 1, 0)}
        )
    )
    assert inspector.info().outlook.suspects == ["good/15.png"]
    assert {result.verdict for result in inspector.inspect_many(generate_surfaces("crack", 5, 1))} == {"ng"}


def test_black_good_image_is_excluded():
    black = np.zeros((256, 256), np.uint8)
    inspector = teach_fast({"good": [*generate_surfaces("good", 4, 0), black]})
    assert inspector.info().outlook.suspects == ["good #5"]
    assert inspector.inspect(black).verdict == "review"
    with pytest.raises(blemish.DataError, match="`force`"):
        inspector.add("good", black + 1)


def test_higher_overkill_lowers_threshold():
    good = generate_surfaces("good", 30, 0)
    low, high = (teach_fast({"good": good}, overkill=overkill) for overkill in (0.02, 0.4))
    rejected = [
        sum(r.verdict == "ng" for r in model.inspect_many(generate_surfaces("good", 50, 1)))
        for model in (low, high)
    ]
    assert rejected[0] <= 4
    assert rejected[1] <= 30  # a ceiling, which a gap before the self-test's defects leaves unused
    low_lines, high_lines = low.info().lines, high.info().lines
    assert high_lines.ng * high_lines.find < 0.98 * low_lines.ng * low_lines.find


def test_defect_outside_roi_is_ignored():
    roi = np.zeros((128, 128), bool)
    roi[:, :64] = True
    inspector = teach_fast({"good": generate_surfaces("good", 15, 0)}, roi=roi)
    assert inspector.inspect(draw_spot(1, (200, 128), radius=40)).verdict == "ok"
    assert inspector.inspect(draw_spot(1, (60, 128))).verdict == "ng"


def test_mask_selects_defect_patches(tmp_path):
    """Each image also has a salient blue mark, which would otherwise be learned as the defect."""
    write_class_directories(tmp_path, {"good": generate_surfaces("good", 12, 0)})
    mask = np.zeros((256, 256), np.uint8)
    mask[:128, :128] = 255
    for kind in ("scratch", "pits"):
        for number, image in enumerate(generate_surfaces("good", 4, len(kind))):
            image[:128, :128] = add_defect(image[:128, :128], kind, np.random.default_rng(number))
            save_image(cv2.circle(image, (210, 210), 14, (0, 60, 255), -1), tmp_path / kind / f"{number}.png")
            save_image(mask, tmp_path / kind / f"{number}_mask.png")
    inspector = teach_fast(tmp_path)
    assert inspector.inspect(draw_spot(9, (210, 210), (0, 60, 255), 14)).label is None
    for kind in ("scratch", "pits"):
        image = generate_surfaces("good", 1, 9)[0]
        image[:128, :128] = add_defect(image[:128, :128], kind, np.random.default_rng(9))
        assert inspector.inspect(image).label == kind


def test_masks_of_invisible_defects_keep_thresholds(tmp_path):
    """The few patches under a mask score far lower than any whole frame does."""
    classes = {
        "good": generate_surfaces("good", 20, 0),
        "rust": generate_surfaces("rust", 5, 0),
        "haze": generate_surfaces("good", 3, 7),
    }
    plain = teach_fast(write_class_directories(tmp_path, classes)).info().lines
    mask = np.zeros((256, 256), np.uint8)
    mask[120:124, 120:124] = 255
    for number in range(3):
        save_image(mask, tmp_path / "haze" / f"{number}_mask.png")
    teach_fast(tmp_path).save(file := tmp_path / "masked.blemish")
    assert blemish.info(file).lines.ok == pytest.approx(plain.ok, abs=0.08)
    assert blemish.add(file, "rust", generate_surfaces("rust", 1, 3)).lines.ok == pytest.approx(
        plain.ok, abs=0.08
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"overkill": 5}, "`overkill` must be"),
        ({"overkill": 0.1}, "needs a class of good parts"),
        ({"good": "fine"}, "'fine' is none of the classes"),
        ({"review": ["rsut"]}, "'rsut' is none of the defect classes"),
        ({"roi": np.zeros((9, 9), np.uint8)}, "all black"),
        ({"roi": generate_surfaces("rust", 1, 0)[0]}, "looks like a photo"),
        ({"overkill": "5%"}, "wrong type"),
        ({"split": "test"}, "no test images"),
        ({"backbone": "resnet-18"}, "give one of"),
    ],
)
def test_invalid_option_is_refused(options, cause):
    with pytest.raises(blemish.BlemishError, match=cause):
        teach_fast({"rust": generate_surfaces("rust", 1, 0)}, **options)


def test_blur_is_detected_in_off_center_roi():
    def draw_frame(seed):
        return np.hstack([generate_surfaces("good", 1, seed)[0], np.zeros((256, 1280, 3), np.uint8)])

    roi = np.zeros((256, 1536), bool)
    roi[20:230, 20:230] = True
    inspector = teach_fast({"good": [draw_frame(seed) for seed in range(8)]}, roi=roi)
    sharp = inspector.inspect(draw_frame(20))
    blurred = inspector.inspect(cv2.GaussianBlur(draw_frame(20), (0, 0), 1.5))
    gate = inspector.model.quality_gate
    assert gate.describe_deviation("sharpness_x", sharp.measures["sharpness_x"]) is None
    assert gate.describe_deviation("sharpness_x", blurred.measures["sharpness_x"]) == "more blurred"
    assert blurred.verdict != "ok"
