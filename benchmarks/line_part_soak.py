"""100,000 parts of two recipes through `serve`, with the log, kept images, pictures and decisions.

Each distinct image is inspected once by a miniature model, and its result is then copied from a cache. This
measures the memory of everything around the inference, which `line_soak` covers.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import httpx

from benchmarks.datasets import WORK_DIRECTORY
from benchmarks.http_client import post_all
from benchmarks.measurement import Measurement
from tests.harness.miniature_line import GOOD_IMAGE, IMAGE_PATHS, create_recipes, read_view
from tests.harness.processes import run_process

ROUND_COUNT = 100
PARTS_PER_ROUND = {"base": 700, "lid": 300}
VIEW_COUNTS = {"base": 1, "lid": 3}
BASELINE_ROUND = 10
BOUNDARY = "view-boundary"
SERVER_PROGRAM = """
from dataclasses import replace
from blemish.api import inspector
from blemish.cli.app import main

def inspect_cached(model, model_id, session, source, inspect=inspector.inspect_image, results={}):
    if not isinstance(getattr(source, "content", None), bytes):
        return inspect(model, model_id, session, source)
    key = model_id, source.content
    result = results.get(key) or results.setdefault(key, inspect(model, model_id, session, source))
    return replace(result, heat_map=result.heat_map.copy(), findings=list(map(replace, result.findings)))

inspector.inspect_image = inspect_cached
main()
"""


def encode_form(paths: list[Path]) -> bytes:
    header = (
        f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="image"; filename="a.png"\r\n\r\n'.encode()
    )
    fields = (header + read_view(path, view) + b"\r\n" for view, path in enumerate(paths, 1))
    return b"".join(fields) + f"--{BOUNDARY}--\r\n".encode()


def run() -> Iterator[Measurement]:
    directory = WORK_DIRECTORY / "part_soak"
    directory.mkdir()
    recipes, _ = create_recipes(directory)
    log = directory / "results.jsonl"
    last_views = [*IMAGE_PATHS, *[GOOD_IMAGE] * 90]
    memory = []
    with (
        run_process(
            "serve",
            *recipes,
            "--port",
            0,
            "--log",
            log,
            "--keep",
            directory / "kept",
            "--keep-mb",
            5,
            program=("-c", SERVER_PROGRAM),
        ) as server,
        httpx.Client(base_url=server.url, timeout=60) as client,
    ):
        start = time.monotonic()
        for number in range(ROUND_COUNT):
            for recipe, part_count in PARTS_PER_ROUND.items():
                forms = [
                    encode_form([GOOD_IMAGE] * (VIEW_COUNTS[recipe] - 1) + [path]) for path in last_views
                ]
                query = f"recipe={recipe}&part_id={number}"
                post_all(server.url, forms, part_count, query=query, boundary=BOUNDARY)
            state = client.get("live").json()
            client.get(f"parts/{state['last']['id']}/picture?view=1").raise_for_status()
            client.post(f"parts/{state['last']['id']}/decision?verdict=ng&operator=Li").raise_for_status()
            memory.append(server.memory_info().rss / 1e6)
        expected_count = ROUND_COUNT * sum(PARTS_PER_ROUND.values())
        rate = expected_count / (time.monotonic() - start)
    baseline = memory[BASELINE_ROUND - 1]
    note = f"{baseline:.0f} MB after 10,000 parts, then at most {max(memory):.0f}; {rate:.0f} parts/s"
    yield Measurement("Growth of memory", 100 * (max(memory) / baseline - 1), "%", at_most=10, note=note)
    with log.open("rb") as file:
        counts = {"in the log": sum(1 for _ in file), "on the page": sum(state["verdicts"].values())}
    for name, count in counts.items():
        yield Measurement(f"Parts {name}", count, at_least=expected_count, at_most=expected_count)
