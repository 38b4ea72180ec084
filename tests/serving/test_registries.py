"""A frame source and a result sink are each added with one definition and one registry line."""

from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from zipfile import ZipFile

import blemish
from blemish.io.images import Frame
from blemish.outputs.registry import RESULT_SINKS
from blemish.serving.request import InspectionRequest
from blemish.serving.sources.base import FrameSource
from blemish.serving.sources.registry import FRAME_SOURCES
from tests.harness.processes import read_log, wait_for_verdicts


class ZipSource(FrameSource):
    def __init__(self, config):
        self.path = config.location

    @staticmethod
    def accepts_location(location):
        return location.endswith(".zip")

    def run(self, station, stop):
        with ZipFile(self.path) as archive:
            for name in archive.namelist():
                if stop.is_set():
                    return
                request = InspectionRequest.from_frame(Frame(name, archive.read(name)))
                station.submit_request(request).result()


class RejectListSink:
    def __init__(self, file):
        self.file = file

    def write(self, record):
        if record.result.verdict != "ok":
            print(record.result.image, file=self.file, flush=True)


@contextmanager
def open_reject_list(target):
    with Path(target).open("a", encoding="utf-8") as file:
        yield RejectListSink(file)


def test_registered_source_is_used(model_file, encode_image, log, tmp_path, monkeypatch):
    monkeypatch.setitem(FRAME_SOURCES, "zip archive", ZipSource)
    with ZipFile(tmp_path / "parts.zip", "w") as archive:
        for label in ("good", "crack"):
            archive.writestr(f"{label}.png", encode_image(label))
    blemish.watch(model_file, tmp_path / "parts.zip", log=log)
    assert wait_for_verdicts(log, 2) == [("good.png", "ok"), ("crack.png", "ng")]


def test_registered_sink_is_used_by_batch_and_line(model_file, encode_image, directory, log, monkeypatch):
    monkeypatch.setitem(RESULT_SINKS, "rejects", open_reject_list)
    for label in ("good", "crack"):
        (directory / f"{label}.png").write_bytes(encode_image(label))
    sinks = {"rejects": log.with_name("rejects.txt"), "jsonl": log.with_name("copy.jsonl")}
    list(blemish.inspect(model_file, directory, sinks=sinks))
    blemish.watch(model_file, directory, log=log, once=True, sinks=sinks)
    assert sinks["rejects"].read_text().splitlines() == [str(directory / "crack.png")] * 2
    assert read_log(sinks["jsonl"])[2:] == read_log(log)


def test_failing_sink_raises_alarm_and_keeps_verdict(start_station, encode_image, log, monkeypatch):
    def write(record):
        raise OSError("unavailable")

    monkeypatch.setitem(RESULT_SINKS, "failing", lambda _: nullcontext(SimpleNamespace(write=write)))
    client = start_station(blemish.serve, log=log, sinks={"failing": "target"})
    record = client.post("inspect", content=encode_image("crack")).json()
    assert (record["verdict"], read_log(log)) == ("ng", [record])
    assert "unavailable" in client.get("health").json()["alarms"]["sink"]
