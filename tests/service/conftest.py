import importlib.util
import time

import pytest

import pdp
from benchmarks.local_cluster import local_cluster
from tests.loading.conftest import files, pre, raw_buffer, small_windows  # noqa: F401


@pytest.fixture(autouse=True, scope="module")
def needs_ray():
    if importlib.util.find_spec("ray") is None:
        pytest.skip("needs the ray extra")


@pytest.fixture(scope="module")
def cluster(needs_ray):
    with local_cluster(1, 1) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def service(cluster):
    """One pool for all tests, since each new worker has to import torch."""
    with pdp.DataService(cluster.address, job_name="shared", timeout=120) as service:
        yield service


@pytest.fixture
def eventually():
    def wait(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "it never came true"
            time.sleep(0.05)

    return wait
