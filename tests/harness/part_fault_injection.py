"""Kills `watch` while the views of two products arrive, and counts the parts with a wrong result."""

import multiprocessing
import random
import threading
import time
from collections import Counter
from contextlib import contextmanager

import blemish
from blemish.serving.history import open_history
from tests.harness.fault_injection import corrupt_content
from tests.harness.miniature_line import GOOD_IMAGE, IMAGE_PATHS, create_recipes, read_view
from tests.harness.processes import read_log, wait_until

WAIT_SECONDS = 2
MIN_LINE_BYTES = 800
PATTERN = r"(?P<recipe>[a-z]+)_(?P<part>\d+)_(?P<view>\d)"


@contextmanager
def run_watch(*arguments, **options):
    """Run `watch` in a new process, and send it SIGKILL on exit. A fork server saves the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["blemish.serving.service", "blemish.runtime.backend"])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=blemish.watch, args=arguments, kwargs=options | {"started": sender.send})
    process.start()
    sender.close()
    try:
        with receiver:
            receiver.recv()
        yield
    finally:
        process.kill()
        process.join()


def plan_parts(models_by_recipe, part_count):
    """Return each part's recipe, files (None if missing) and verdict. Every fifth has a faulty view."""
    rng = random.Random(0)
    verdicts = {
        model: {
            path: result.verdict
            for path, result in zip(IMAGE_PATHS, blemish.inspect(model, IMAGE_PATHS), strict=True)
        }
        for models in models_by_recipe.values()
        for model in models
    }
    parts = []
    for number in range(part_count):
        recipe = rng.choice(list(models_by_recipe))
        models = models_by_recipe[recipe]
        paths = [GOOD_IMAGE if rng.random() < 0.8 else rng.choice(IMAGE_PATHS) for _ in models]
        contents = [read_view(path, view) for view, path in enumerate(paths, 1)]
        view_verdicts = (verdicts[model][path] for model, path in zip(models, paths, strict=True))
        verdict = max(view_verdicts, key=lambda verdict: verdict.severity)
        if number % 5 == 0:
            index = rng.randrange(len(contents))
            contents[index] = rng.choice([None, corrupt_content(contents[index], rng)])
            verdict = blemish.Verdict.ERROR
        parts.append((recipe, contents, verdict))
    return parts


def run_part_fault_injection(work_directory, kill_count, part_count):
    """Return the count of each type of failure, and the count of each logged verdict."""
    camera_directory = work_directory / "camera"
    camera_directory.mkdir()
    log = work_directory / "results.jsonl"
    (base, lid), models_by_recipe = create_recipes(work_directory)
    parts = plan_parts(models_by_recipe, part_count)
    write_permits = threading.Semaphore(0)

    def write_files():
        for number, (recipe, contents, _) in enumerate(parts):
            write_permits.acquire()
            for view, content in enumerate(contents, 1):
                if content is not None:
                    with (camera_directory / f"{recipe}_{number}_{view}.png").open("wb", buffering=0) as file:
                        file.write(content[: len(content) // 2])
                        time.sleep(0.005)
                        file.write(content[len(content) // 2 :])

    threading.Thread(target=write_files, daemon=True).start()
    options = {
        "recipes": [lid],
        "views": len(models_by_recipe["base"]),
        "log": log,
        "keep": work_directory / "kept",
        "part_pattern": PATTERN,
        "wait": WAIT_SECONDS,
    }
    rng = random.Random(1)
    parts_per_run = part_count // (kill_count + 1)
    for _ in range(kill_count):
        with run_watch(base, camera_directory, **options):
            # The kill follows the log's growth, so that it interrupts work at any machine speed.
            kill_size = log.stat().st_size + rng.randint(1, parts_per_run * MIN_LINE_BYTES)
            write_permits.release(parts_per_run)
            wait_until(lambda size=kill_size: log.stat().st_size >= size)
            time.sleep(rng.uniform(0, 0.02))
    with run_watch(base, camera_directory, **options):
        write_permits.release(part_count)
        wait_until(lambda: log.read_bytes().count(b"\n") >= part_count, 300)
        time.sleep(WAIT_SECONDS + 1)
    records = read_log(log)
    with open_history(log) as history:
        history_ids = {part.id for part in history.iter_parts()}
        shift_count = sum(row.part_count for row in history.get_shift_counts()[1])
    counts = Counter(record["part_id"] for record in records)
    expected = {str(number): (recipe, verdict) for number, (recipe, _, verdict) in enumerate(parts)}
    wrong = [
        record for record in records if (record["recipe"], record["verdict"]) != expected[record["part_id"]]
    ]
    failure_counts = {
        "lost": len(expected.keys() - counts.keys()),
        "doubled in the log": counts.total() - len(counts),
        "wrongly ok": sum(record["verdict"] == "ok" for record in wrong),
        "with another verdict or recipe": len(wrong),
        "only in the log, or only in the history": len(history_ids ^ {record["id"] for record in records}),
        "miscounted on the page": abs(shift_count - len(records)),
    }
    return failure_counts, Counter(record["verdict"] for record in records)
