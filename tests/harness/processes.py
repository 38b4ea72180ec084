"""Starts, observes and kills Blemish processes."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout=60):
    """Poll `condition` and return its first truthy value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was not true within {timeout} s")
        time.sleep(0.02)
    return value


def read_log(path):
    """Return the complete lines of a result log, as dictionaries."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


@contextmanager
def run_process(*arguments, program=("-m", "blemish")):
    """Yield the process once it has printed a line, with `first_line` and its `url`. Kill it on exit."""
    command = [sys.executable, *program, *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            process.first_line = process.stdout.readline()
            process.url = next(iter(re.findall(r"http://\S+", process.first_line)), None)
            yield process
        finally:
            kill_process_tree(process)


def kill_process_tree(root):
    with suppress(psutil.NoSuchProcess):
        for process in (*root.children(recursive=True), root):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def wait_for_verdicts(log, count):
    """Return the file name and verdict of each result, once `log` has at least `count`."""
    wait_until(lambda: len(read_log(log)) >= count)
    return [(os.path.basename(record["image"]), record["verdict"]) for record in read_log(log)]
