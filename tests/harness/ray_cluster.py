"""A two-node Ray cluster on loopback."""

import os
import subprocess
import sys
from contextlib import contextmanager

import psutil

from tests.harness.processes import kill_process_tree

RAY_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "disabled",
    "RAY_worker_niceness": "0",  # otherwise, other processes starve the workers
}
# The head's API server is disabled: it queries cloud metadata addresses, even with usage statistics off.
CLUSTER_SCRIPT = """
import sys
from ray._private.node import Node
from ray.cluster_utils import Cluster
Node.start_api_server = lambda *_, **__: None
checks = {"health_check_period_ms": 500, "health_check_failure_threshold": 3}
cluster = Cluster(enable_token_auth=False)
cluster.add_node(include_dashboard=False, no_monitor=True, _system_config=checks)
second = cluster.add_node()
print(cluster.address, second.all_processes["raylet"][0].process.pid, flush=True)
sys.stdin.read()
"""


@contextmanager
def run_ray_cluster():
    """Start two nodes of one core each. Yield the address and the second node's process."""
    os.environ.update(RAY_ENVIRONMENT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with psutil.Popen([sys.executable, "-c", CLUSTER_SCRIPT], text=True, **pipes) as cluster:
        try:
            address, second_node_pid = cluster.stdout.readline().split()
            yield address, psutil.Process(int(second_node_pid))
        finally:
            kill_process_tree(cluster)
