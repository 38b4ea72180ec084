import shutil
from pathlib import Path

import blemish
from blemish.io.images import Frame
from blemish.outputs.sink import ResultRecord
from blemish.serving.monitoring.alarms import Alarms
from blemish.serving.sinks.image_retention import DISK_BLOCK_BYTES, ImageRetentionSink
from tests.harness.processes import wait_until


def test_images_stay_within_limit_and_reach_project(start_station, encode_image, directory, tmp_path):
    (directory / "notes.ng.png").write_bytes(b"not written by Blemish")
    max_bytes = 2.5 * len(encode_image("crack"))
    client = start_station(
        blemish.serve, keep=directory, keep_mb=max_bytes / 1e6, project=tmp_path / "project"
    )
    labels = "crack", "rust", "pits", "good"
    ids = [client.post("inspect", content=encode_image(label)).json()["id"] for label in labels]
    *files, notes = sorted(directory.iterdir())
    assert [file.name.split("-")[1] for file in files] == [f"{record_id}.ng.png" for record_id in ids[1:3]]
    assert (files[1].read_bytes(), notes.name) == (encode_image("pits"), "notes.ng.png")
    project = blemish.Project(tmp_path / "project")
    wait_until(lambda: len(project.photos()) == 2)
    project.label([image.id for image in project.photos()], "rust")
    client.post("inspect", content=encode_image("scratch"))
    wait_until(lambda: len(project.photos("label IS NULL")) == 1)
    shutil.rmtree(directory)
    directory.touch()
    assert client.post("inspect", content=encode_image("crack")).json()["verdict"] == "ng"
    assert client.get("health").status_code == 503


def test_file_held_open_is_evicted_later(directory, monkeypatch):
    alarms = Alarms()
    sink = ImageRetentionSink(directory, 2 * DISK_BLOCK_BYTES, alarms)
    locked_contents = {b"first"}
    original_unlink = Path.unlink

    def unlink_as_on_windows(path, missing_ok=False):
        if path.exists() and path.read_bytes() in locked_contents:
            raise PermissionError(13, "The file is being used by another process")
        original_unlink(path, missing_ok)

    def retain_image(name):
        result = blemish.Result(image=None, verdict=blemish.Verdict.NG, model="model")
        sink.write(ResultRecord(result, frame=Frame(None, name)))
        return sorted(path.read_bytes() for path in directory.iterdir()), alarms.status

    monkeypatch.setattr(Path, "unlink", unlink_as_on_windows)
    retain_image(b"first")
    retain_image(b"second")
    assert retain_image(b"third") == ([b"first", b"third"], "ok")
    locked_contents.add(b"third")
    assert retain_image(b"fourth") == ([b"first", b"third"], "fault")
    locked_contents.clear()
    assert retain_image(b"fifth") == ([b"fifth", b"third"], "ok")
