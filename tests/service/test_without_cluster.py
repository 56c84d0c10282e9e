import pickle
import socket
import threading
import time

import pytest
from torch.utils.data import DataLoader

from pdp import DataService, Loader, PdpError
from tests.loading.helpers import free_port, table


@pytest.mark.parametrize(
    ("address", "options", "message"),
    [
        ("local", {}, "never starts a cluster"),
        (None, {}, "never starts a cluster"),
        ("head:port", {}, "address must be"),
        ("auto", {"job_name": ""}, "job_name must be"),
        ("auto", {"workers": 0}, "workers must be at least 1"),
        ("auto", {"resources": {"CPU": 1.5}}, "resources must"),
        ("auto", {"resources": 2}, "resources must"),
        ("auto", {"worker": 1}, "Did you mean 'workers'"),
        ("auto", {"timeout": 0}, "timeout must"),
    ],
)
def test_bad_options_are_refused(address, options, message):
    with pytest.raises(PdpError, match=message):
        DataService(address, **options)


def test_an_unreachable_cluster_is_an_error_in_time(pre):
    import ray

    service, started = DataService(f"127.0.0.1:{free_port()}", timeout=0.5), time.monotonic()
    with pytest.raises(PdpError, match=r"Cannot reach a Ray cluster at 127\.0\.0\.1.*ray start"):
        list(Loader(table(4), pre, 2, service=service))
    assert time.monotonic() - started < 20
    assert not ray.is_initialized()


def test_a_server_that_is_silent_or_is_not_ray():
    def answer():
        with server.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        threading.Thread(target=answer, daemon=True).start()
        with pytest.raises(PdpError, match="something other than Ray"):
            DataService(address, timeout=20).status()
        with pytest.raises(PdpError, match=r"no answer within 0\.2 s"):
            DataService(address, timeout=0.2).status()


def test_auto_never_starts_a_cluster(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(PdpError, match="RAY_ADDRESS is 'local'"):
        DataService("auto").status()


def test_a_service_pickles_but_is_refused_in_dataloader_workers(pre):
    service = pickle.loads(pickle.dumps(DataService("127.0.0.1:9", job_name="a")))
    assert repr(service) == "DataService('127.0.0.1:9', job_name='a')"
    loader = Loader(table(4), pre, 2, service=service)
    with pytest.raises(PdpError, match="service cannot be used inside DataLoader workers"):
        list(DataLoader(loader, None, num_workers=1, multiprocessing_context="fork"))
