import json
import re

import cv2
import pytest
from sklearn.metrics import confusion_matrix, precision_score, roc_auc_score
from support import STEEL_CLASSES, generate_surfaces, list_steel_images, save_image, write_class_directories

import blemish


def test_classification_metrics_match_sklearn(steel_model):
    test_set = list_steel_images(range(20, 300, 20))
    test_set["crazing"].append(test_set["patches"].pop())  # a wrong label, so that there is a mistake
    truth = [label for label, files in test_set.items() for _ in files]
    predicted = [
        result.best_class for files in test_set.values() for result in blemish.inspect(steel_model, files)
    ]
    evaluation = blemish.evaluate(steel_model, test_set)
    assert not evaluation.training_overlap
    assert [list(row.values()) for row in evaluation.confusion.values()] == confusion_matrix(
        truth, predicted
    ).tolist()
    precisions = [evaluation.classes[name].precision.value for name in STEEL_CLASSES]
    assert precisions == pytest.approx(precision_score(truth, predicted, average=None))
    assert evaluation.worst_results[0].sample.source == test_set["crazing"][-1]


def test_detection_metrics_match_verdicts(inspector):
    good = [*generate_surfaces("good", 8, 2), *generate_surfaces("paint", 1, 2)]
    defective = [*generate_surfaces("rust", 4, 2), *generate_surfaces("good", 2, 3)]
    results = list(inspector.inspect_many(good + defective))
    detection = blemish.evaluate(inspector, {"OK": good, "rust": defective}).detection
    assert detection.overkill.count == sum(result.verdict != "ok" for result in results[:9]) > 0
    assert detection.escapes.count == sum(result.verdict == "ok" for result in results[9:]) > 0
    assert detection.auroc == pytest.approx(
        roc_auc_score([0] * 9 + [1] * 6, [r.defect_score for r in results])
    )
    assert [
        (point.overkill, point.escapes)
        for point in detection.operating_points[:: len(detection.operating_points) - 1]
    ] == [
        (0, 1),
        (1, 0),
    ]


def test_taught_images_are_excluded_after_renaming_or_reencoding(model_file, tmp_path):
    taught = generate_surfaces("rust", 3, 0)
    test_set = write_class_directories(tmp_path / "tests", {"rust": generate_surfaces("rust", 2, 8)})
    save_image(taught[0], test_set / "rust" / "renamed.bmp")
    save_image(cv2.resize(taught[1], (240, 240)), test_set / "rust" / "resaved.jpg")
    save_image(taught[2], test_set / "pits" / "relabelled.png")
    (test_set / "rust" / "empty.png").touch()
    evaluation = blemish.evaluate(model_file, test_set)
    assert evaluation.images == 2
    assert evaluation.errors == {"rust/empty.png": "the file is empty"}
    assert evaluation.training_overlap == {
        "rust/renamed.bmp": "rust/0.png",
        "rust/resaved.jpg": "rust/1.png",
        "pits/relabelled.png": "rust/2.png",
    }


def test_near_duplicates_do_not_leak_between_folds():
    """The labels are arbitrary, so only leakage between folds could give above-chance accuracy."""
    variants = [
        [cv2.convertScaleAbs(part, alpha=gain) for gain in (0.9, 1, 1.1)]
        for part in generate_surfaces("rust", 24, 0)
    ]
    classes = {
        name: [image for part in variants[start::2] for image in part] for start, name in enumerate("ab")
    }
    evaluation = blemish.evaluate(classes, folds=4, preset="fast")
    assert evaluation.images == 72
    assert evaluation.accuracy.value < 0.75


def test_part_column_defines_groups(tmp_path):
    write_class_directories(
        tmp_path, {"rust": generate_surfaces("rust", 4, 0), "pits": generate_surfaces("pits", 4, 0)}
    )
    rows = [
        f"{kind}/{n}.png,{kind},{kind}{n // 2 * (kind == 'rust')}"
        for kind in ("rust", "pits")
        for n in range(4)
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["image,label,part", *rows]))
    assert blemish.teach(tmp_path / "labels.csv", preset="fast").info().parts == 3
    with pytest.raises(blemish.DataError, match="'pits' shows only one part"):
        blemish.evaluate(tmp_path / "labels.csv", folds=2, preset="fast")


def test_episodes_are_seeded_with_ten_queries_per_class():
    data = list_steel_images(range(1, 300, 12))
    first, repeated, other = (
        blemish.evaluate(data, episodes=8, shots=1, preset="fast", seed=s) for s in (1, 1, 2)
    )
    assert first.images == 8 * 6 * 10
    assert first.to_json() == repeated.to_json() != other.to_json()
    assert first.accuracy.low < first.accuracy.value < first.accuracy.high
    with pytest.raises(blemish.DataError, match="lower `shots`"):
        blemish.evaluate(data, episodes=2, shots=25, preset="fast")


def test_report_is_self_contained_and_escapes_names(inspector, tmp_path):
    name = '<img src=x onerror="alert(1)">'
    evaluation = blemish.evaluate(
        inspector, {name: generate_surfaces("rust", 2, 2), "good": generate_surfaces("good", 2, 2)}
    )
    evaluation.save_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert name not in page
    assert "&lt;img src=x" in page
    assert [source[:23] for source in re.findall(r'(?:src|href)="(.*?)"', page)][:2] == [
        "data:image/jpeg;base64,"
    ] * 2
    assert "http" not in re.sub(r'base64,[^"]*|http-equiv', "", page)
    assert json.loads(evaluation.to_json())["worst"][-1]["truth"] == name


def test_json_keys_are_stable(model_file):
    evaluation = blemish.evaluate(
        model_file, {"good": generate_surfaces("good", 2, 2), "rust": generate_surfaces("rust", 2, 2)}
    )
    document = json.loads(evaluation.to_json())
    assert " ".join(document) == (
        "method images accuracy review_share accuracy_outside_review detection boxes classes confusion "
        "confidence also_taught errors curves worst acceptance"
    )
    assert " ".join(document["accuracy"]) == "value low high count total"
    assert " ".join(document["detection"]) == "escapes overkill rejected_good auroc trade_off rates"
    rates = document["detection"]["rates"]
    assert " ".join(rates) == "pass_rate review_rate reject_rate escape_rate"
    assert rates["escape_rate"] == document["detection"]["escapes"]
    assert (
        rates["review_rate"]["count"] + rates["reject_rate"]["count"]
        == document["detection"]["overkill"]["count"]
    )
    assert " ".join(document["detection"]["trade_off"][0]) == "line overkill escapes"
    assert " ".join(document["confidence"][0]) == "low high claimed right"
