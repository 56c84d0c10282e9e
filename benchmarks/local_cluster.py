"""A Ray cluster of several nodes on this machine, for the service's benchmark and tests."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

ROOT = Path(__file__).parents[1]
_STAY_ON_LOOPBACK = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "GLOO_SOCKET_IFNAME": "lo",
    "NO_GCE_CHECK": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    # Otherwise Ray swaps 127.0.0.1 for a routable address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@contextmanager
def on_loopback() -> Iterator[None]:
    """Keeps what is started meanwhile from calling out, in a home folder of its own."""
    # Not a longer path: Ray's sockets lie in it.
    with tempfile.TemporaryDirectory("", "ray", "/tmp", ignore_cleanup_errors=True) as home:
        # Without this file a head asks cloud metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
        paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        own = {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": paths}
        with mock.patch.dict(os.environ, _STAY_ON_LOOPBACK | own):
            os.environ.pop("RAY_ADDRESS", None)
            yield


@contextmanager
def local_cluster(*cpus: int, store_bytes: int = 100 << 20, **head: Any) -> Iterator[Any]:
    """Starts a head without CPUs and a node for each number, and ends just those processes."""
    with on_loopback(), ExitStack() as stack:
        import ray
        from ray.cluster_utils import Cluster

        # In case Ray was imported, and read its variables, before.
        stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        cluster = Cluster()
        stack.callback(cluster.shutdown)
        stack.callback(ray.shutdown)
        quick_to_notice_death = {
            "health_check_initial_delay_ms": 0,
            "health_check_period_ms": 500,
            "health_check_failure_threshold": 3,
        }
        cluster.add_node(
            num_cpus=0,
            node_ip_address="127.0.0.1",
            include_dashboard=False,
            object_store_memory=store_bytes,
            _system_config=quick_to_notice_death,
            **head,
        )
        for count in cpus:
            add_node(cluster, count, store_bytes)
        yield cluster


def add_node(cluster: Any, cpus: int, store_bytes: int = 100 << 20, **options: Any) -> Any:
    return cluster.add_node(
        num_cpus=cpus, node_ip_address="127.0.0.1", object_store_memory=store_bytes, **options
    )
