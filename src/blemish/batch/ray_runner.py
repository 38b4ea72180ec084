"""Runs the inspection pipeline on the nodes of a Ray cluster."""

import logging
import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import chdir, nullcontext
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any

import numpy as np

import blemish.api.stored_components  # noqa: F401
from blemish.api.inspector import Inspector
from blemish.errors import BlemishError, require_extra
from blemish.inspector.model_file import deserialize_model, serialize_model
from blemish.io.images import ImageSource
from blemish.structures.result import Result

FILES_PER_CORE = 128  # per task
TASKS_PER_DATASET = 1024  # bounds the memory used by the file listing

_inspector_cache: dict[tuple[str, str], Inspector] = {}  # by model id and device, across a worker's tasks


@dataclass(frozen=True)
class InspectionJob:
    model_reference: Any  # the serialized model in Ray's object store
    model_id: str
    device: str
    root_directories: Sequence[str]
    working_directory: str  # the base of relative paths

    def run(self, batch: dict[str, np.ndarray]) -> dict[str, list[bytes]]:
        """Map pickled lists of image sources to pickled lists of results. Runs in a worker."""
        for directory in self.root_directories:
            if not os.path.exists(directory):
                raise BlemishError(f"A node cannot access {directory}: mount it at that path on every node.")
        inspector = self._load_inspector()
        outputs = []
        with chdir(self.working_directory) if os.path.isdir(self.working_directory) else nullcontext():
            for sources in batch["sources"]:
                results = inspector.inspect_many(pickle.loads(sources))
                outputs.append(pickle.dumps([_remove_heat_maps(result) for result in results]))
        return {"results": outputs}

    def _load_inspector(self) -> Inspector:
        import ray

        key = self.model_id, self.device
        if key not in _inspector_cache:
            _inspector_cache.clear()
            _inspector_cache[key] = Inspector(
                deserialize_model(ray.get(self.model_reference)), self.model_id, device=self.device
            )
        return _inspector_cache[key]


def inspect_on_ray(
    address: str, inspector: Inspector, files: Iterable[ImageSource], root_directories: Iterable[str]
) -> Iterator[Result]:
    """Yield the results of `files` in order.

    Each task reserves a whole node, because the inference runtime uses all of its cores. Ray retries the
    tasks of a lost node. Every node must be able to access `root_directories`.
    """
    ray = _connect_to_cluster(address)
    try:
        core_counts = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        cores_per_task = min(filter(None, core_counts), default=0)
        if not cores_per_task:
            raise BlemishError(f"The Ray cluster at {address} has no CPU resources.")
        job = InspectionJob(
            model_reference=ray.put(serialize_model(inspector.model)),
            model_id=inspector.id,
            device=inspector.device,
            root_directories=[os.path.abspath(directory) for directory in root_directories],
            working_directory=os.getcwd(),
        )
        file_batches = batched(files, FILES_PER_CORE * cores_per_task, strict=False)
        all_tasks = ({"sources": pickle.dumps(list(file_batch))} for file_batch in file_batches)
        for tasks in batched(all_tasks, TASKS_PER_DATASET, strict=False):
            dataset = ray.data.from_items(list(tasks), override_num_blocks=len(tasks))
            for row in dataset.map_batches(job.run, batch_size=1, num_cpus=cores_per_task).iter_rows():
                yield from pickle.loads(row["results"])
    except ray.exceptions.RayError as error:
        raise BlemishError(f"The run on Ray failed: {str(error).strip().splitlines()[-1]}") from error
    finally:
        ray.shutdown()


def _remove_heat_maps(result: Result) -> Result:
    return replace(result, heat_map=None, views=[_remove_heat_maps(view) for view in result.views])


def _connect_to_cluster(address: str) -> Any:
    """Return the `ray` module, connected to an existing cluster."""
    if address == "local" or address.startswith("ray://"):
        raise BlemishError(
            f'`ray` must be "auto" or the HOST:PORT of a cluster that includes this node, not {address!r}.'
        )
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Ray Data reserves resources for a run. By default, a killed run's reservation lasts three minutes.
    os.environ.setdefault("RAY_DATA_MIN_GAP_BETWEEN_AUTOSCALING_REQUESTS", "2")
    os.environ.setdefault("RAY_DATA_AUTOSCALING_REQUEST_EXPIRE_TIME_S", "10")
    with require_extra("ray", "`ray`"):
        import ray.data
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise BlemishError(f"No Ray cluster responds at {address}: {error}") from error
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    return ray
