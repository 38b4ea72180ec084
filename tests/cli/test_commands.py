import csv
import json
import re

import cv2
import pytest
from support import generate_surfaces, run_cli, save_image, write_class_directories
from typer.testing import CliRunner

import blemish
from blemish.cli.app import app
from blemish.teaching.registry import get_methods_by_option


def parse_results(run):
    return [json.loads(line) for line in run.stdout.splitlines()]


def test_demo_refuses_non_empty_directory(synthetic_dataset):
    run = run_cli("demo", synthetic_dataset)
    assert (run.returncode, "holds other files" in run.stderr) == (2, True)


def test_unreadable_images_give_error_results_in_order(model_file, tmp_path):
    rusty = save_image(generate_surfaces("rust", 1, 1)[0], tmp_path / "in" / "c.jpg")
    (tmp_path / "in" / "a.png").touch()
    (tmp_path / "in" / "b.jpg").write_bytes(rusty.read_bytes()[:2000])
    (tmp_path / "in" / "d.heic").write_bytes(b"\0\0\0 ftypheic")
    (tmp_path / "in" / "e.dat").write_bytes(rusty.read_bytes())
    (tmp_path / "in" / "notes.txt").write_text("BMW line, week 12")
    (tmp_path / "nothing").mkdir()
    run = run_cli("inspect", model_file, "in", "missing.png", "nothing", rusty, "--json", cwd=tmp_path)
    expected = ["empty", "cut off", None, "not a JPEG", None, "No such file", "no images", None]
    assert run.returncode == 1
    for result, cause in zip(parse_results(run), expected, strict=True):
        assert result["verdict"] == ("error" if cause else "ng")
        assert (cause or "None") in str(result["reason"])
    assert parse_results(run)[-1] == json.loads(blemish.load(model_file).inspect(rusty).to_json())


def test_exit_codes(model_file, tmp_path):
    rusty, dark = (
        save_image(generate_surfaces("rust", 1, 1)[0], tmp_path / "r.png"),
        save_image(0 * generate_surfaces("good", 1, 1)[0], tmp_path / "d.png"),
    )
    (tmp_path / "labels.csv").write_text("image,label")
    for arguments, status in (
        ((model_file, rusty), 0),
        ((model_file, rusty, "--fail-on", "ng"), 3),
        ((model_file, dark, "--fail-on", "ng"), 0),
        ((model_file, dark, "--fail-on", "review"), 3),
        ((rusty, rusty), 2),
        ((model_file,), 2),
        ((model_file, rusty, "--csv", tmp_path / "labels.csv"), 2),
        ((model_file, "--csv", rusty, dark), 2),
    ):
        run = run_cli("inspect", *arguments)
        assert (run.returncode, "Traceback" in run.stderr) == (status, False), arguments


def test_min_confidence_changes_findings_but_not_verdict(model_file, tmp_path):
    image = save_image(generate_surfaces("pits", 1, 1)[0], tmp_path / "p.png")
    (all_found,), (none_found,) = (
        parse_results(
            run_cli("inspect", model_file, image, "--json", "--min-confidence", c, "--draw", tmp_path / c)
        )
        for c in "01"
    )
    assert all_found["findings"]
    assert none_found == all_found | {"findings": []}
    assert len({file.read_bytes() for file in tmp_path.glob("[01]/*.overlay.jpg")}) == 2


def test_names_are_escaped_in_csv_and_terminal(model_file, tmp_path):
    names = ["=1+1.png", "划痕\x1b[2J.png"]
    for name in names:
        save_image(generate_surfaces("rust", 1, 1)[0], tmp_path / name)
    run = run_cli("inspect", model_file, *names, "--csv", "out.csv", cwd=tmp_path)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [(row["image"], row["label"]) for row in csv.DictReader(file)] == [
            ("'=1+1.png", "rust"),
            (names[1], "rust"),
        ]
    assert "划痕\\x1b[2J.png" in run.stdout


def test_overlays_mirror_subdirectories_and_never_overwrite(model_file, tmp_path):
    directory = write_class_directories(
        tmp_path / "in", {"a": generate_surfaces("rust", 1, 1), "b": generate_surfaces("pits", 1, 1)}
    )
    assert (
        run_cli("inspect", model_file, directory, directory / "a/0.png", "--draw", directory).returncode == 0
    )
    assert sorted(file.relative_to(directory).as_posix() for file in directory.rglob("*.jpg")) == [
        "a/0.png-2.ng.overlay.jpg",
        "a/0.png.ng.overlay.jpg",
        "b/0.png.ng.overlay.jpg",
    ]
    assert len(list(blemish.inspect(model_file, directory))) == 2


def test_video_gives_result_per_frame_and_error_if_truncated(model_file, tmp_path):
    path = tmp_path / "line.AVI"
    writer = cv2.VideoWriter(str(tmp_path / "line.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 10, (256, 256))
    for kind in ("rust", "crack", "pits", "rust"):
        writer.write(generate_surfaces(kind, 1, 1)[0][..., ::-1])
    writer.release()
    (tmp_path / "line.avi").rename(path)
    results = [(result.image, result.label) for result in blemish.inspect(model_file, path)]
    assert results == [(f"{path}#{n}", kind) for n, kind in enumerate(("rust", "crack", "pits", "rust"), 1)]
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "cut off" in list(blemish.inspect(model_file, path))[-1].reason


def test_teach_prints_options_and_unknown_escape_rate(synthetic_dataset, tmp_path):
    arguments = "teach", synthetic_dataset / "good", "-o", tmp_path / "m.blemish", "--preset", "fast"
    stdout = run_cli(*arguments, "--overkill", "2%", "--smallest-defect", "3").stdout
    for expected_text in (
        "the class 'good'",
        "synthetic defects detected: 4/4 at 3 px",
        "at most 2% overkill",
        "Escape rate  unknown",
    ):
        assert expected_text in stdout
    info = json.loads(run_cli("info", tmp_path / "m.blemish", "--json").stdout)
    assert (info["classes"], info["overkill"]) == ({"good": 24}, 0.02)


@pytest.mark.parametrize(
    ("text", "expected"), [("5", 0.05), ("0.05", 0.05), ("0,5 %", 0.005), ("1", 0.01), ("0.5", None)]
)
def test_overkill_parses_as_fraction_or_percentage(text, expected):
    from blemish.cli.options import parse_fraction

    if expected is None:
        with pytest.raises(blemish.BlemishError, match="% sign"):
            parse_fraction(text, "--overkill")
    else:
        assert parse_fraction(text, "--overkill") == pytest.approx(expected)


@pytest.mark.parametrize("command", ["teach", "evaluate", "separate"])
def test_help_lists_each_method_option_once(command):
    result = CliRunner().invoke(app, [command, "--help"])
    assert result.exit_code == 0, result.output
    flags = re.findall(r"^  (--[\w-]+)", result.output, re.MULTILINE)
    for name in ("help", "preset", *get_methods_by_option()):
        assert flags.count(f"--{name.replace('_', '-')}") == 1, name


def test_help_avoids_heavy_imports():
    run = run_cli(
        "teach", "--help", before="import sys; sys.modules.update(numpy=None, cv2=None, openvino=None)"
    )
    assert (run.returncode, "--preset" in run.stdout) == (0, True)


def test_teach_add_and_inspect_avoid_heavy_imports(synthetic_dataset, model_file):
    before = "import sys; sys.modules.update(matplotlib=None, fastapi=None)"
    image = next((synthetic_dataset / "rust").iterdir())
    for arguments in (
        ("teach", synthetic_dataset / "good", "-o", model_file, "--preset", "fast"),
        ("add", model_file, "rust", image),
    ):
        assert run_cli(*arguments, before=before).returncode == 0, arguments
    before += "; sys.modules.update(sklearn=None)"
    assert run_cli("inspect", model_file, image, before=before).returncode == 0
    before += "; sys.modules.update(scipy=None)"  # only outlines need it
    good_image = synthetic_dataset / "good" / "0.png"
    assert run_cli("inspect", model_file, good_image, before=before).returncode == 0
