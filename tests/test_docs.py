"""Runs each page's examples in order, on the files that the demo writes, and checks its links."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import typer
from PIL import Image
from support import format_voc_xml, generate_surfaces, run_cli, write_class_directories
from typer.testing import CliRunner

from blemish.cli.app import app
from blemish.features.registry import PRESETS
from tests.harness.processes import find_free_port, run_process

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Options appended to the commands that match a pattern, to reduce their run time.
EXTRA_OPTIONS_BY_PATTERN = {
    "teach labelled|transfer|tile-cnn|backbone train": "--epochs 1",
    "compare": "--minutes 0.01 --folds 2",
    "--episodes": "--episodes 2",
    "--folds": "--folds 2",
}
PARSE_ONLY_PATTERN = "reproduce|--ray"  # these commands take minutes, and have their own tests
SETUP_PREFIXES = ("python3 run.py", "pip ", "uv ", "options=", "ray start", "touch ")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The output directory and the standard output of `blemish demo`."""
    directory = tmp_path_factory.mktemp("docs")
    process = run_cli("demo", "--preset", "fast", cwd=directory)
    assert process.returncode == 0, process.stderr
    return directory / "blemish-demo", process.stdout


def test_demo_prints_verdicts_and_writes_report_and_overlays(demo):
    directory, stdout = demo
    for line in ("ok +good .*good.png", "ng +rust .*rust.png", "ng +- .*paint.png", "review +- .*lens.png"):
        assert re.search(f"^{line}", stdout, re.MULTILINE), line
    assert "Escapes against overkill" in (directory / "report.html").read_text(encoding="utf-8")
    assert len(list((directory / "overlays").iterdir())) == len(list((directory / "new").iterdir()))


@pytest.fixture
def working_directory(demo, tmp_path, monkeypatch):
    """The files that the examples name. For speed, images are few and small, and `accurate` is `fast`."""
    demo_directory, _ = demo
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(PRESETS, "accurate", PRESETS["fast"])
    monkeypatch.setattr("blemish.training.episodes.ADAPTING_STEPS", 2)
    shutil.copytree(
        demo_directory / "parts", "parts", ignore=shutil.ignore_patterns("0[6-9].png", "[1-9]?.png")
    )
    shutil.copy(demo_directory / "demo.blemish", "parts.blemish")
    shutil.copy("parts.blemish", "lid.blemish")
    for path in Path("parts").rglob("*.png"):
        Image.open(path).reduce(2).save(path)
    for name in ("new", "camera", "archive"):
        shutil.copytree(demo_directory / "new", name)
    for seed, name in enumerate(("labelled", "held-back")):
        write_class_directories(tmp_path, {name: generate_surfaces("rust", 4, seed)})
        for path in tmp_path.glob(f"{name}/*.png"):
            path.with_suffix(".xml").write_text(format_voc_xml([("rust", (60, 60, 190, 190))], (256, 256)))


def extract_examples(page):
    """Return the language and the source of each shell or Python block."""
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_examples(page)], ids=lambda page: page.name
)
def test_examples_run(page, working_directory):
    for language, source in extract_examples(page):
        if language == "python":
            exec(source, {})
            continue
        for line in source.splitlines():
            if not line.startswith(SETUP_PREFIXES):
                run_command(line.split(" #")[0])


def run_command(line):
    line = re.sub(r"192\.168\.0\.5:502|broker:1883", f"127.0.0.1:{find_free_port()}", line)
    program, *arguments = shlex.split(line)
    if program == "curl":
        with run_process("serve", "parts.blemish", "--port", 0) as server:
            command = shlex.split(line.replace("http://127.0.0.1:8000/", server.url))
            assert b'"part_id": "A17"' in subprocess.run(command, capture_output=True).stdout
    elif arguments[0] in ("serve", "watch", "studio"):
        with run_process(*arguments, "--port", 0) as server:
            assert "Ctrl+C" in server.first_line or "Ctrl+C" in server.stdout.readline(), line
    elif re.search(PARSE_ONLY_PATTERN, line):
        assert typer.main.get_command(app).commands[arguments[0]].make_context(program, arguments[1:]).params
    else:
        matches = (
            options for pattern, options in EXTRA_OPTIONS_BY_PATTERN.items() if re.search(pattern, line)
        )
        result = CliRunner().invoke(app, [*arguments, *next(matches, "").split()], catch_exceptions=False)
        assert result.exit_code == 0, f"{line}\n{result.output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
