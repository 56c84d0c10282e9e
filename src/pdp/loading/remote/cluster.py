"""Joins a running Ray cluster, or fails quickly with the reason."""

import logging
import os
import socket
import time
from urllib.parse import urlsplit

import ray

from pdp import background
from pdp.errors import ServiceError

_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_HTTP2_SETTINGS = b"\x04"
_REFUSED_SECONDS = 3.0

_lock = background.Lock()
_joined: dict[str, str] = {}
_processes: dict[str, int] = {}


def current_job() -> str | None:
    """Returns an id that is new for each connection to Ray, or None if there is no connection.

    Most of Ray's functions start a cluster when there is no connection, so ask this first.
    """
    return ray.get_runtime_context().get_job_id() if ray.is_initialized() else None


def endpoint(address: str) -> tuple[str, int] | None:
    """The host and port in ``host:port`` or ``ray://host:port``."""
    try:
        parts = urlsplit(address if address.startswith("ray://") else f"//{address}")
        return (parts.hostname, parts.port) if parts.hostname and parts.port else None
    except ValueError:
        return None


def connect(address: str, timeout: float) -> str:
    """Joins the cluster unless this process has, and returns ``current_job()``."""
    with _lock:
        if (job := current_job()) is not None:
            if _processes.setdefault(job, os.getpid()) != os.getpid():
                raise ServiceError(
                    "This process was forked from one that is connected to Ray, and a connection "
                    'does not survive a fork. Start the process with "spawn", or fork before the '
                    "first use of a DataService."
                )
            _check_same_cluster(address, _joined.get(job))
            return job
        if address == "auto":
            address = os.environ.get("RAY_ADDRESS") or address
        if address != "auto":
            _probe(address, timeout)
        try:
            ray.init(address, logging_level=logging.WARNING)
        except Exception as error:
            ray.shutdown()
            raise ServiceError(
                f"Cannot join the Ray cluster at {address}: {str(error).strip()}\nThe trainer "
                "needs the cluster's token and its versions of Ray and Python, and must run on one "
                "of its nodes unless the address starts with ray://."
            ) from error
        job = current_job()
        assert job is not None
        _joined[job], _processes[job] = address, os.getpid()
        return job


def _check_same_cluster(address: str, joined: str | None) -> None:
    if address in ("auto", joined):
        return
    if address.startswith("ray://"):
        if joined is None and ray.util.client.ray.is_connected():
            return  # The user made this connection, and Ray does not tell where it leads.
        actual = joined or ray.get_runtime_context().gcs_address
    else:
        actual = ray.get_runtime_context().gcs_address
        ours, theirs = endpoint(address), endpoint(actual)
        # A host has many names, and Ray turns localhost into a routable address.
        if ours and theirs and ours[1] == theirs[1] and _may_be_same_host(ours[0], theirs[0]):
            return
    raise ServiceError(
        f"This process is connected to the Ray cluster at {actual}, so it cannot use the one at "
        f'{address}. Use DataService("auto") for the former, or call ray.shutdown() first.'
    )


def _may_be_same_host(given: str, actual: str) -> bool:
    try:
        one, other = ({row[4][0] for row in socket.getaddrinfo(h, None)} for h in (given, actual))
    except OSError:
        return False
    return bool(one & other or one & {"127.0.0.1", "::1"})


def _probe(address: str, timeout: float) -> None:
    """Checks that Ray answers there. ``ray.init`` would retry for minutes, and may then exit."""
    where = endpoint(address)
    if where is None:
        raise ServiceError(f"RAY_ADDRESS is {address!r}, but must be the host:port of a cluster.")
    started = time.monotonic()
    while True:
        try:
            with socket.create_connection(where, timeout) as connection:
                if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
                    return
                connection.sendall(_HTTP2_PREFACE)
                if connection.recv(4, socket.MSG_WAITALL)[3:] == _HTTP2_SETTINGS:
                    return
            problem = "something other than Ray answers there"
            break
        except OSError as error:
            problem = error.strerror or f"no answer within {timeout:g} s"
            if time.monotonic() - started >= min(timeout, _REFUSED_SECONDS):
                break
            time.sleep(0.25)
    raise ServiceError(
        f"Cannot reach a Ray cluster at {address}: {problem}. pdp never starts one: run `ray start "
        "--head`, and pass the address that it prints."
    )
