"""No command replaces a file of another kind, or changes an output before all options are validated."""

import zipfile

import pytest
from support import generate_surfaces, run_cli, save_image

import blemish

RESULT_HEADER = "image,verdict,reason,label,confidence,defect_score,model,findings"


def assert_refused(arguments, path, message):
    expected = path.read_bytes()
    run = run_cli(*arguments, cwd=path.parent)
    assert path.read_bytes() == expected
    assert (run.returncode, message in run.stderr) == (2, True), run.stderr


@pytest.mark.parametrize("arguments", [("export", "fast"), ("train", "missing")], ids=["export", "train"])
def test_backbone_does_not_replace_model(model_file, arguments):
    assert_refused(("backbone", *arguments, "-o", model_file), model_file, "not a backbone file")


def test_backbone_replaces_only_backbone(model_file, tmp_path):
    path = tmp_path / "backbone.blemish"
    blemish.load(model_file).model.backbone.save(path)
    assert run_cli("backbone", "export", "fast", "-o", path).returncode == 0
    for command in ("teach", "separate"):
        assert_refused((command, "missing", "-o", path), path, "not a model file")


def test_model_does_not_replace_other_archive_with_manifest(tmp_path):
    path = tmp_path / "extension.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", "{}")
    assert_refused(("teach", "missing", "-o", path), path, "choose another name")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--export", "cocoo", "out"), "cocoo"),
        (("--export", "coco", "."), "empty"),
        (("--export", "coco", "image.png/out"), "cannot be written"),
        (("--draw", "image.png"), "cannot be written"),
        (("--parquet", "."), "other files"),
    ],
)
def test_invalid_option_leaves_csv_unchanged(model_file, tmp_path, arguments, message):
    save_image(generate_surfaces("rust", 1, 1)[0], tmp_path / "image.png")
    path = tmp_path / "results.csv"
    path.write_text(f"{RESULT_HEADER}\nearlier.png,ok\n")
    assert_refused(("inspect", model_file, "image.png", "--csv", path, *arguments), path, message)


def test_csv_replaces_only_results(model_file, tmp_path):
    save_image(generate_surfaces("rust", 1, 1)[0], tmp_path / "image.png")
    path = tmp_path / "results.csv"
    arguments = ("inspect", model_file, "image.png", "--csv", path)
    path.write_text("image,verdict,operator\nearlier.png,ok,Li\n")
    assert_refused(arguments, path, "not a CSV of results")
    path.write_text(f"{RESULT_HEADER}\nearlier.png,ok\n")
    assert run_cli(*arguments, cwd=tmp_path).returncode == 0
    assert [line.split(",")[0] for line in path.read_text("utf-8-sig").splitlines()] == ["image", "image.png"]


@pytest.mark.parametrize("arguments", [("evaluate", "missing", "--folds", 2), ("audit", "missing")])
def test_report_does_not_replace_other_page(tmp_path, arguments):
    path = tmp_path / "index.html"
    path.write_text("<!doctype html><title>Shift plan</title>")
    assert_refused((*arguments, "--report", path), path, "report: choose another name")


def test_report_replaces_only_report_of_same_kind(model_file, tmp_path):
    path = tmp_path / "report.html"
    evaluation = blemish.evaluate(model_file, {"rust": generate_surfaces("rust", 1, 2)})
    evaluation.save_report(path)
    evaluation.save_report(path)
    assert_refused(("audit", "missing", "--report", path), path, "not an audit report")
    with pytest.raises(blemish.BlemishError, match="not an evaluation report"):
        evaluation.save_report(model_file)
