"""Runs `watch` through kills, a broker restart, a full disk and corrupt files, and counts wrong results."""

import random
import resource
import threading
import time
from collections import Counter

import blemish
from tests.harness.broker import Broker
from tests.harness.processes import read_log, run_process, wait_until

NO_LIMIT = resource.RLIM_INFINITY


def corrupt_content(content, rng):
    length = rng.randrange(1, len(content) - 100)
    prefix = content[:length]
    return rng.choice([b"", prefix, prefix.ljust(len(content), b"\0"), rng.randbytes(length)])


def run_fault_injection(model, image_paths, work_directory, kill_count, file_count):
    """Return the count of each type of failure. Every fourth file is corrupt; each is written in halves."""
    rng = random.Random(0)
    camera_directory = work_directory / "camera"
    camera_directory.mkdir()
    log = work_directory / "results.jsonl"
    verdicts = [result.verdict for result in blemish.inspect(model, image_paths)]
    expected = {}
    write_permits = threading.Semaphore(0)

    def write_files():
        for number in range(file_count):
            write_permits.acquire()
            index = rng.randrange(len(image_paths))
            is_corrupt = number % 4 == 0
            content = image_paths[index].read_bytes()
            if is_corrupt:
                content = corrupt_content(content, rng)
            path = camera_directory / f"{number}{image_paths[index].suffix}"
            expected[str(path)] = "error" if is_corrupt else verdicts[index]
            with path.open("wb", buffering=0) as file:
                file.write(content[: len(content) // 2])
                time.sleep(0.002)
                file.write(content[len(content) // 2 :])

    writer = threading.Thread(target=write_files, daemon=True)
    writer.start()
    delay_rng = random.Random(1)
    with Broker(work_directory) as broker:

        def get_published_ids():
            return {record["id"] for record in broker.messages["results"]}

        command = "watch", model, camera_directory, "--log", log, "--mqtt", broker.url, "--wait", 0.5
        for kill_index in range(kill_count):
            if kill_index == kill_count // 3:
                broker.stop()
            if kill_index == 2 * kill_count // 3:
                broker.start()
            with run_process(*command):
                write_permits.release(file_count // (kill_count + 1))
                time.sleep(delay_rng.uniform(0, 1))
        with run_process(*command) as process:
            process.rlimit(resource.RLIMIT_FSIZE, (log.stat().st_size + 100, NO_LIMIT))  # cuts the next line
            write_permits.release(file_count)
            next(line for line in process.stdout if line.startswith("FAULT (log)"))
            process.rlimit(resource.RLIMIT_FSIZE, (NO_LIMIT, NO_LIMIT))
            writer.join()
            wait_until(lambda: {record["image"] for record in read_log(log)} >= expected.keys(), 300)
            time.sleep(1)
            records = read_log(log)
            logged_ids = {record["id"] for record in records}
            wait_until(lambda: get_published_ids() >= logged_ids)
    counts = Counter(record["image"] for record in records)
    wrong_verdicts = [
        record["verdict"] for record in records if record["verdict"] != expected[record["image"]]
    ]
    return {
        "lost": len(expected.keys() - counts.keys()),
        "doubled in the log": counts.total() - len(counts),
        "wrongly ok": wrong_verdicts.count("ok"),
        "with another verdict": len(wrong_verdicts),
        "only in the log, or only at the broker": len(get_published_ids() ^ logged_ids),
    }
