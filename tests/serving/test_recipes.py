import io
import json
import time

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import generate_surfaces, run_cli

import blemish
from blemish.errors import ImageError
from blemish.io.camera import CameraFrame
from blemish.serving.recipes import Recipe
from blemish.serving.sources.camera import CameraSource
from blemish.serving.sources.registry import FRAME_SOURCES
from tests.harness.part_fault_injection import run_part_fault_injection
from tests.harness.plc import Plc
from tests.harness.processes import read_log, wait_until

PATTERN = r"(?P<recipe>[a-z]+)_(?P<part>\d+)_(?P<view>[\w-]+)"


def get_view_verdicts(record):
    return [view["verdict"] for view in record["views"]]


def test_http_selects_recipe_and_requires_all_views(start_station, recipe_paths, capture_image, log):
    client = start_station(blemish.serve, model=recipe_paths, views=2, log=log)
    base, lid = client.get("health").json()["recipes"]
    lid_ids = [model["id"] for model in lid["models"]]
    assert (base["views"], lid["views"], lid["number"], len(set(lid_ids))) == (2, 3, 2, 2)

    def post_part(recipe, labels, fields=None):
        names = fields or ["image"] * len(labels)
        files = [(name, ("a.png", capture_image(label))) for name, label in zip(names, labels, strict=True)]
        return client.post("inspect", files=files, data={"recipe": recipe})

    record = post_part("lid", ["good", "crack", "rust"]).json()
    assert (record["verdict"], record["recipe"], get_view_verdicts(record)) == (
        "ng",
        "lid",
        ["ok", "ng", "ng"],
    )
    assert [view["model"] for view in record["views"]] == lid_ids
    assert [view["findings"][0]["label"] for view in record["views"][1:]] == ["crack", "rust"]
    assert record["findings"] == record["views"][record["view"] - 1]["findings"]
    record = post_part("lid", ["crack", "good", "good"], ["c-bottom", "1", "b-side"]).json()
    assert (record["view"], get_view_verdicts(record)) == (3, ["ok", "ok", "ng"])
    assert post_part("base", ["good"] * 2).json()["verdict"] == "ok"
    for recipe, count, fields, status, code in (
        ("base", 1, None, 200, "missing_view"),
        ("base", 3, None, 200, "unexpected_view"),
        ("lid", 3, ["a-top", "a-top", "b-side"], 200, "missing_view"),
        ("other", 2, None, 400, "unknown_recipe"),
        ("", 2, None, 400, "unknown_recipe"),
    ):
        response = post_part(recipe, ["good"] * count, fields)
        record = response.json()
        assert (response.status_code, record["verdict"], record["reason_code"]) == (status, "error", code)
        assert read_log(log)[-1] == record
    assert client.post("inspect?recipe=lid&recipe=base", content=capture_image("good")).status_code == 400
    counts = client.get("live").json()["recipe_verdicts"]
    assert counts == {
        "base": {"ok": 1, "review": 0, "ng": 0, "error": 2},
        "lid": {"ok": 0, "review": 0, "ng": 2, "error": 1},
    }
    assert 'blemish_recipe_results_total{recipe="lid",verdict="ng"} 2.0' in client.get("metrics").text


def test_one_image_cannot_be_two_views(start_station, capture_image, log):
    client = start_station(blemish.serve, views=3, log=log)
    top, side = capture_image("good"), capture_image("good")
    for contents, number, original in (([top, top, side], 2, 1), ([top, side, side], 3, 2)):
        record = client.post("inspect", files=[("image", ("a.png", item)) for item in contents]).json()
        assert (record["verdict"], record["reason_code"]) == ("error", "duplicate_image")
        assert record["reason"] == f"view {number}: the image is identical to that of view {original}"


def test_duplicate_file_is_never_logged_as_triggers_ok(start_station, capture_image, directory, log):
    plc = Plc()
    options = {"views": 2, "part_pattern": r"(?P<part>\d+)_(?P<view>\d)", "modbus_timeout": 60}
    start_station(blemish.watch, directory, log=log, **options, **plc.options)
    first, second = capture_image("good"), capture_image("good")

    def write_views(part_id, *contents):
        for view, content in enumerate(contents, 1):
            (directory / f"{part_id}_{view}.png").write_bytes(content)

    assert plc.run_cycle(1, lambda: write_views(1, first, first)) == (0, 4)
    plc.start_part(2)
    write_views(2, second, first)
    wait_until(lambda: read_log(log)[1:])
    assert [(record["reason_code"], get_view_verdicts(record)) for record in read_log(log)] == [
        ("duplicate_image", ["ok", "error"])
    ] * 2
    assert plc.read()["busy"]


def test_drift_is_tracked_per_recipe(start_station, model_file, recipe_paths, encode_image):
    client = start_station(blemish.serve, model=[model_file, recipe_paths[0]])
    dark = cv2.imencode(".png", (generate_surfaces("good", 1, 5)[0][..., ::-1] * 0.6).astype(np.uint8))[1]
    for _ in range(10):
        client.post("inspect?recipe=base", content=dark.tobytes())
    for recipe, expected in (("parts", "passed"), ("base", "drift"), ("parts", "passed")):
        record = client.post("inspect", params={"recipe": recipe}, content=encode_image("good")).json()
        assert record["reason_code"] == expected
    health = client.get("health").json()
    assert [recipe["drift"] for recipe in health["recipes"]] == [False, True]
    assert health["alarms"]["drift"].startswith("base: drift")


def test_multi_page_file_keeps_every_page(start_station, model_file, encode_image, log, tmp_path):
    first, *others = (Image.fromarray(generate_surfaces(kind, 1, 5)[0]) for kind in ("crack", "good", "rust"))
    first.save(tmp_path / "pages.tif", save_all=True, append_images=others)
    copy = tmp_path / "copy.jsonl"
    process = run_cli("inspect", model_file, tmp_path / "pages.tif", "--json", "--sink", f"jsonl={copy}")
    result = json.loads(process.stdout)
    assert [(view["view"], view["label"]) for view in result["views"]] == [
        (1, "crack"),
        (2, "good"),
        (3, "rust"),
    ]
    assert read_log(copy)[0]["views"][2]["findings"] == result["views"][2]["findings"] != []
    client = start_station(blemish.serve, log=log)
    contents = encode_image("good"), (tmp_path / "pages.tif").read_bytes()
    record = client.post("inspect", files=[("image", ("a", content)) for content in contents]).json()
    assert [view["view"] for view in record["views"]] == [1, 2, 2, 2]
    assert (record["view"], get_view_verdicts(record)) == (2, ["ok", "ng", "ok", "ng"])
    picture = client.get(f"parts/{record['id']}/picture", params={"view": 2, "side": 64})
    assert Image.open(io.BytesIO(picture.content)).size == (64, 64)


def test_files_are_grouped_into_parts_once(recipe_paths, capture_image, directory, log):
    labels_by_name = {
        **{f"lid_1_{view}": "good" for view in ("a-top", "2", "c-bottom")},
        **{f"base_1_{view}": label for view, label in (("01", "good"), ("02", "crack"))},
        "base_2_2": "good",
        **{f"base_3_{view}": "good" for view in (1, 2, 3)},
        **{f"other_4_{view}": "good" for view in (1, 2)},
        **{f"base_5_{view}": "good" for view in (1, 2)},
    }
    for name, label in labels_by_name.items():
        (directory / f"{name}.png").write_bytes(capture_image(label))
    (directory / "base_5_2.png").write_bytes(capture_image("good")[:-50])
    (directory / "lid_1_notes.txt").write_text("not a view")
    options = {"recipes": recipe_paths[1:], "views": 2, "part_pattern": PATTERN, "once": True, "wait": 0.3}
    assert blemish.watch(recipe_paths[0], directory, log=log, **options) == {
        "ok": 1,
        "review": 0,
        "ng": 1,
        "error": 4,
    }
    log.with_name(f".{log.name}.index").unlink()
    assert not any(blemish.watch(recipe_paths[0], directory, log=log, **options).values())
    assert {(record["recipe"], record["part_id"]): get_view_verdicts(record) for record in read_log(log)} == {
        ("lid", "1"): ["ok", "ok", "ok"],
        ("base", "1"): ["ok", "ng"],
        ("base", "2"): ["error", "ok"],
        ("base", "3"): ["ok", "ok", "error"],
        (None, "4"): ["error", "error"],
        ("base", "5"): ["ok", "error"],
    }


def test_part_waits_for_slowly_written_view(start_station, encode_image, directory, log):
    start_station(
        blemish.watch, directory, log=log, views=2, wait=3600, part_pattern=r"(?P<view>\d)/(?P<part>\w+)"
    )
    for view, content in (("1", encode_image("good")), ("2", encode_image("crack")[:5000])):
        (directory / view).mkdir()
        (directory / view / "A7.png").write_bytes(content)
    time.sleep(1)
    assert not read_log(log)
    (directory / "2" / "A7.png").write_bytes(encode_image("crack"))
    (record,) = wait_until(lambda: read_log(log))
    assert (record["part_id"], get_view_verdicts(record)) == ("A7", ["ok", "ng"])


def test_plc_recipe_is_echoed_and_never_replaced(start_station, model_file, recipe_paths, encode_image, log):
    plc = Plc()
    client = start_station(blemish.serve, model=[model_file, recipe_paths[0]], log=log, **plc.options)

    def post_image(label, **parameters):
        return client.post("inspect", content=encode_image(label), params=parameters).json()

    def post_other_recipe_first():
        assert post_image("good", recipe="parts")["verdict"] == "ok"
        assert post_image("good", part_id="9")["reason_code"] == "unknown_recipe"
        assert post_image("crack")["recipe"] == "base"

    assert plc.run_cycle(1, post_other_recipe_first, recipe=2) == (0, 2)
    assert plc.last_result["recipe"] == 2
    for number in (0, 3):
        assert (plc.run_cycle(2, lambda: post_image("good"), number), plc.last_result["recipe"]) == (
            (0, 4),
            0,
        )
    assert (plc.run_cycle(3, lambda: post_image("good"), 1), plc.last_result["recipe"]) == ((1, 1), 1)
    records = wait_until(lambda: [record for record in read_log(log) if record["part_id"] == "2"][1:])
    assert (records[0]["reason_code"], records[0]["recipe"]) == ("unknown_recipe", None)


def test_each_camera_gives_one_view(start_station, log, monkeypatch):
    images = {kind: generate_surfaces(kind, 1, 5)[0] for kind in ("good", "crack")}
    images["top"] = images["good"].copy()
    images["top"][0, 0, 0] ^= 1
    scenes = {"emulated:top": "top", "emulated:side": "good"}

    class EmulatedSource(CameraSource):
        @staticmethod
        def accepts_location(location):
            return location in scenes

        def open_camera(self):
            self.name = self._config.location
            return self

        def read_frames(self, stop):
            while not stop.wait(0.02):
                scene = scenes[self.name]
                if scene == "broken":
                    yield CameraFrame(ImageError("no frames"), time.monotonic(), fault="The camera is gone.")
                elif scene:
                    yield CameraFrame(images[scene], time.monotonic())

    monkeypatch.setitem(FRAME_SOURCES, "emulator", EmulatedSource)
    plc = Plc()
    client = start_station(blemish.watch, list(scenes), log=log, modbus_timeout=6, **plc.options)
    for part_id, (scene, expected) in enumerate({"good": (1, 1), "crack": (0, 2), None: (0, 4)}.items()):
        scenes["emulated:side"] = scene
        time.sleep(0.1)
        assert plc.run_cycle(part_id, lambda: None) == expected
    records = read_log(log)
    assert [get_view_verdicts(record) for record in records] == [["ok", "ok"], ["ok", "ng"], ["ok", "error"]]
    assert [view["image"].partition("#")[0] for view in records[0]["views"]] == list(scenes)
    scenes["emulated:side"] = "broken"
    wait_until(lambda: plc.read()["fault"])
    assert {client.get("health").status_code for _ in range(20)} == {503}


def test_ambiguous_configuration_is_rejected(model_file, recipe_paths, directory, log):
    base, lid = recipe_paths
    for model, source, options, message in (
        (base, directory, {"recipes": [base]}, "Two recipes"),
        (base, directory, {"recipes": [model_file]}, "need a PLC"),
        (base, directory, {"views": 2}, "pass `part_pattern`"),
        (base, directory, {"views": 0}, "`views` must be"),
        (lid, directory, {"part_pattern": r"(\d+)"}, "needs a group `view`"),
        (base, directory, {"part_pattern": r"(?P<view>\d)"}, "named `part`"),
        (base, 0, {"views": 2}, "a camera for each"),
        (base, [0, 0], {}, "different cameras"),
        (base, [0, directory], {}, "different cameras"),
        (directory, directory, {}, "no model file"),
    ):
        with pytest.raises(blemish.BlemishError, match=message):
            blemish.watch(model, source, log=log, **options)
    assert not log.exists()


def test_unknown_sink_error_names_the_flag(model_file, directory):
    assert "--sink names" in run_cli("serve", model_file, "--sink", "missing=target").stderr


@given(
    st.integers(1, 4), st.lists(st.sampled_from([None, "", "0", "1", "01", "2", "3", "9", "x"]), max_size=6)
)
def test_views_are_assigned_at_most_once(view_count, views):
    numbers = Recipe("lid", [], view_count).assign_views(views)
    assigned = [number for number in numbers if number is not None]
    assert len(assigned) == len(set(assigned))
    assert set(assigned) <= set(range(1, view_count + 1))
    for view, number in zip(views, numbers, strict=True):
        assert view is None or number is None or number == int(view)
        assert view is not None or number is not None or len(assigned) == view_count


def test_kills_lose_and_double_no_part(tmp_path):
    failure_counts, verdict_counts = run_part_fault_injection(tmp_path, kill_count=3, part_count=120)
    assert not any(failure_counts.values()), failure_counts
    assert min(verdict_counts[verdict] for verdict in ("ok", "ng", "error")) >= 20
