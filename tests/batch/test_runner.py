import os
from contextlib import suppress

import psutil
import pyarrow.parquet as pq
import pytest
from support import list_steel_images, run_cli

import blemish
from tests.harness.processes import kill_process_tree, run_process, wait_until
from tests.harness.ray_cluster import run_ray_cluster


def read_rows(directory):
    return [(row["image"], row["verdict"], row["label"]) for row in pq.read_table(directory).to_pylist()]


def test_parquet_resumes(model_file, synthetic_dataset, tmp_path):
    output = tmp_path / "results"
    results = list(blemish.inspect(model_file, synthetic_dataset / "crack", parquet=output))
    assert len(results) == 5
    assert pq.read_table(output).column_names == [*results[0].to_dict(), "file", "file_time"]
    empty_file = tmp_path / os.fsdecode(b"caf\xe9.png")
    empty_file.touch()
    process = run_cli("inspect", model_file, ".", empty_file, "--parquet", output, cwd=synthetic_dataset)
    assert (process.returncode, process.stdout) == (1, "")
    assert not list(blemish.inspect(model_file, [synthetic_dataset, empty_file], parquet=output))
    assert len(read_rows(output)) == len(list(synthetic_dataset.rglob("*.png"))) + 1
    empty_file.write_bytes((synthetic_dataset / "rust" / "0.png").read_bytes())
    results = blemish.inspect(model_file, [synthetic_dataset, empty_file], parquet=output)
    assert [result.label for result in results] == ["rust"]
    blemish.remove(model_file, "crack")
    with pytest.raises(blemish.BlemishError, match="results of the model"):
        list(blemish.inspect(model_file, synthetic_dataset, parquet=output))


def test_ray_survives_killed_node_and_killed_driver(steel_model, tmp_path):
    directory = tmp_path / "archive"
    directory.mkdir()
    files = [file for class_files in list_steel_images(range(1, 151)).values() for file in class_files]
    for number, file in enumerate(files):
        (directory / f"{number:05}.jpg").symlink_to(file)
    expected = [(result.verdict, result.label) for result in blemish.inspect(steel_model, files)]
    output = tmp_path / "results"
    relative_path = os.path.relpath(directory)

    def is_running_task(node):
        with suppress(psutil.Error):
            return any("ray::MapBatches" in str(child.cmdline()) for child in node.children())

    with run_ray_cluster() as (address, second_node):
        command = "inspect", steel_model, relative_path, "--ray", address, "--parquet", output
        with run_process(*command, "--json") as first_run:
            assert first_run.first_line.startswith("{")
            wait_until(lambda: first_run.stdout.readline() and any(output.glob("*.parquet")))
        completed_count = len(read_rows(output))
        wait_until(lambda: not is_running_task(second_node))
        with run_process(*command) as second_run:
            assert f"already holds {completed_count} results" in second_run.first_line
            wait_until(lambda: is_running_task(second_node))
            kill_process_tree(second_node)
            stdout = second_run.communicate(timeout=240)[0]
            assert second_run.wait() == 0, stdout[-2000:]
    assert 0 < completed_count < len(expected) - 256
    assert read_rows(output) == [(f"{relative_path}/{n:05}.jpg", *row) for n, row in enumerate(expected)]
