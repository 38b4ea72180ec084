import json

import pytest
from PIL import Image
from typer.testing import CliRunner

import blemish
from blemish.cli.app import app
from blemish.evaluation.comparison import CandidateResult, Comparison
from blemish.model_selection.intervals import Rate


@pytest.fixture(autouse=True)
def comparison(monkeypatch):
    rate = Rate(0.5, 0.2, 0.8, 4, 8)
    candidate = CandidateResult(
        options="--preset fast",
        accuracy=rate,
        review_share=rate,
        escapes=rate,
        overkill=None,
        map50=None,
        ms_a_frame=12.0,
        seconds=3.0,
    )
    comparison = Comparison(8, 10, 2, [candidate], {"--method dn4": "raise `minutes`"})
    monkeypatch.setitem(vars(blemish), "compare", lambda *_, **__: comparison)


def test_table_lists_candidates_and_skip_reasons(tmp_path):
    stdout = CliRunner().invoke(app, ["compare", "data", "--plot", str(tmp_path / "plot.png")]).stdout
    assert "2-fold cross-validation on 8 of 10 images" in stdout
    assert "--preset fast 50.0% (20.0 to 80.0) 50.0 4 of 8 12.0 3" in " ".join(stdout.split())
    assert "Skipped --method dn4: raise --minutes" in stdout
    with Image.open(tmp_path / "plot.png") as plot:
        assert plot.format == "PNG"


def test_json_keys_are_stable():
    document = json.loads(CliRunner().invoke(app, ["compare", "data", "--json"]).stdout)
    assert " ".join(document) == "images of_images folds contenders left_out best"
    expected = "options accuracy review_share escapes overkill map50 ms_a_frame seconds"
    assert " ".join(document["contenders"][0]) == expected
