import shutil
import threading

import httpx
import pytest
from playwright.sync_api import expect

import blemish
from blemish.serving import decided_images, review
from tests.harness.processes import read_log, wait_until

GREEN = "rgb(23, 120, 74)"
COUNT_GREEN_ELEMENTS = f"""() => [...document.querySelectorAll("*")]
    .filter((element) => getComputedStyle(element).backgroundColor === "{GREEN}").length"""


def decide_part(client, record, verdict, **parameters):
    parameters = {"verdict": verdict, "operator": "王 Li"} | parameters
    return client.post(f"parts/{record['id']}/decision", params=parameters)


def test_decisions_label_project_and_leave_log_unchanged(start_station, capture_image, log, tmp_path):
    client = start_station(blemish.serve, log=log, keep=tmp_path / "kept", project=tmp_path / "project")
    project = blemish.Project(tmp_path / "project")

    def post_part(part_id, *labels):
        files = [("image", ("a.png", capture_image(label))) for label in labels]
        return client.post("inspect", files=files, data={"part_id": part_id}).json()

    def get_labels():
        with project.begin_changes() as changes:
            query = "SELECT part_id, recipe, view, label, operator FROM images ORDER BY part_id, view"
            return list(map(tuple, changes.database.execute(query)))

    confirmed = post_part("A", "good", "crack", "rust")
    overruled, escaped = post_part("B", "rust"), post_part("C", "good")
    post_part("D", "pits")
    logged = log.read_bytes()
    assert decide_part(client, confirmed, "ng", view=3).json()["decision"]["label"] == "rust"
    decide_part(client, overruled, "ng")
    decide_part(client, overruled, "ok")
    decide_part(client, escaped, "ng", label="dent")
    expected = [
        ("A", "parts", "2", None, "王 Li"),
        ("A", "parts", "3", "rust", "王 Li"),
        ("B", "parts", None, "good", "王 Li"),
        ("C", "parts", None, "dent", "王 Li"),
        ("D", "parts", None, None, None),
    ]
    wait_until(lambda: get_labels() == expected)
    assert sorted(image.part for image in project.photos()) == [f"parts/{name}" for name in "AABCD"]
    assert [part["part_id"] for part in client.get("live").json()["queue"]] == ["D"]
    (part,) = client.get("parts", params={"part_id": "B"}).json()
    assert (part["verdict"], part["decision"]["verdict"], log.read_bytes()) == ("ng", "ok", logged)


def test_invalid_or_unauthorized_decision_is_not_stored(start_station, encode_image, log):
    client = start_station(blemish.serve, log=log, token="t" * 16)
    client.headers["Authorization"] = f"Bearer {'t' * 16}"
    record, unreadable = (
        client.post("inspect", content=body).json() for body in (encode_image("crack"), b"")
    )
    for target, verdict, parameters, status in (
        (record, "ok", {"operator": " "}, 400),
        (record, "ok", {"operator": "a\0"}, 400),
        (record, "ok", {"view": 2}, 400),
        (record, "ok", {"recipe": "other"}, 400),
        (record, "ng", {"label": "x" * 300}, 400),
        (record, "review", {}, 422),
        (unreadable, "ok", {}, 400),
        ({"id": "0" * 32}, "ok", {}, 404),
    ):
        assert decide_part(client, target, verdict, **parameters).status_code == status
    for path in (f"parts/{record['id']}/decision?verdict=ok&operator=Li", "shift", "rollback"):
        for headers, status in (
            ({"Authorization": ""}, 401),
            ({"Origin": "http://other.example"}, 403),
            ({"Host": "other.example"}, 403),
        ):
            assert client.post(path, headers=headers).status_code == status
    assert [part["decision"] for part in client.get("live").json()["queue"]] == [None]
    assert client.post("shift").status_code == 204
    state = client.get("live").json()
    assert (state["queue"], sum(state["verdicts"].values()), len(state["parts"])) == ([], 0, 2)


def test_refusal_and_rollback_survive_restart(model_file, model_variants, encode_image, log):
    ids = {name: blemish.load(path).id for name, path in model_variants.items()}

    def run_station(action):
        stop = threading.Event()

        def run_action(url):
            with httpx.Client(base_url=url, timeout=60) as client:
                action(client)
            stop.set()

        blemish.serve(model_file, port=0, log=log, stop=stop, started=run_action)

    def install_model(client, name):
        shutil.copy(model_variants[name], model_file)
        return client.post("reload")

    def confirm_defect(client):
        assert "no previous model" in client.post("rollback").json()["detail"]
        decide_part(client, client.post("inspect?part_id=A7", content=encode_image("crack")).json(), "ng")
        assert "passes 1 of 1 confirmed defects: A7" in install_model(client, "lenient").json()["detail"]

    def check_refusal_and_roll_back(client):
        health = client.get("health").json()
        assert (health["model"], list(health["alarms"])) == (ids["original"], ["model"])
        assert install_model(client, "updated").json()["model"] == ids["updated"]
        assert client.post("rollback").json()["model"] == ids["original"]
        assert client.post("rollback").status_code == 400
        assert client.post("reload").json()["model"] == ids["original"]
        assert install_model(client, "updated").json()["model"] == ids["updated"]
        assert client.post("rollback").json()["model"] == ids["original"]

    def check_rollback_and_overrule(client):
        assert client.post("reload").json()["model"] == ids["original"]
        assert client.post("inspect", content=encode_image("good")).json()["model"] == ids["original"]
        decide_part(client, read_log(log)[0], "ok")
        assert install_model(client, "lenient").json()["model"] == ids["lenient"]

    for action in (confirm_defect, check_refusal_and_roll_back, check_rollback_and_overrule):
        run_station(action)
    assert len(list(log.parent.glob(".*.history/models-parts/1/*"))) == 2


def test_images_are_bounded_and_outlive_memory(start_station, encode_image, log, tmp_path, monkeypatch):
    monkeypatch.setattr(review, "MAX_RECENT_COUNT", 1)
    monkeypatch.setattr(decided_images, "MAX_DEFECT_COUNT", 2)
    client = start_station(blemish.serve, log=log, keep=tmp_path / "kept")
    labels = "good", "crack", "rust", "pits", "good"
    records = [client.post("inspect", content=encode_image(label)).json() for label in labels]

    def get_picture_statuses():
        return [client.get(f"parts/{record['id']}/picture?view=1").status_code for record in records]

    assert get_picture_statuses() == [404, 200, 200, 200, 200]
    for record in records[1:4]:
        decide_part(client, record, "ng").raise_for_status()
    for path in (tmp_path / "kept").iterdir():
        path.unlink()
    assert get_picture_statuses() == [404, 404, 200, 200, 200]


@pytest.mark.parametrize("cause", ["hanging", "failing"])
def test_stale_page_shows_nothing_green(start_station, encode_image, open_page, cause):
    client = start_station(blemish.serve)
    record = client.post("inspect", content=encode_image("good")).json()
    assert "require `log`" in decide_part(client, record, "ng").json()["detail"]
    page = open_page(str(client.base_url), unreachable=True)
    expect(page.locator("main header")).to_have_css("background-color", GREEN)
    expect(page.locator("article.ok img")).to_be_visible()
    page.route("**/live?*", lambda route: cause == "failing" and route.fulfill(body="not JSON"))
    expect(page.locator("#alarms")).to_contain_text("does not answer")
    assert page.evaluate(COUNT_GREEN_ELEMENTS) == 0
    page.unroute_all(behavior="ignoreErrors")
    expect(page.locator("main header")).to_have_css("background-color", GREEN)
