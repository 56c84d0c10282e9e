"""The actor that runs a trainer's functions, one split at a time."""

import importlib
import os
import pickle
import socket
import traceback
from collections.abc import Callable, Collection
from typing import Any

import ray

import pdp
from pdp.errors import ServiceError
from pdp.sources.storage.retrying import MissingFileError


class Worker:
    def __init__(self) -> None:
        self._functions: dict[str, Callable[[Any], Any]] = {}

    def hello(self) -> dict[str, Any]:
        """Describes this worker. Every version of pdp must keep this method and its ``version``."""
        # A worker that cannot load torch or the native library must fail now, not at its first job.
        importlib.import_module("pdp.ops.library")

        node = ray.get_runtime_context().get_node_id()
        return {
            "version": pdp.__version__,
            "host": socket.gethostname(),
            "node": node,
            "pid": os.getpid(),
        }

    def run(
        self, name: str, code: list[Any], in_use: Collection[str], argument: bytes
    ) -> tuple[tuple[int | None, int], Any]:
        """Returns a note for the dispatcher, and the result or the error for the trainer.

        ``code`` holds a reference, so that the function is fetched only if it is new here. The note
        is the size of the result, or None after an error, and the number of functions fetched.
        """
        self._functions = {key: kept for key, kept in self._functions.items() if key in in_use}
        fetched = int(name not in self._functions)
        try:
            if fetched:
                self._functions[name] = _unpickled(ray.get(code[0]))
            result = self._functions[name](_unpickled(argument))
        except Exception as error:
            return (None, fetched), _portable(error)
        return (getattr(result, "nbytes", 0), fetched), result


def _unpickled(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except (ImportError, AttributeError) as error:
        raise ServiceError(
            f"The worker on {socket.gethostname()} cannot load a filter, postprocessor or custom "
            f"feature: {error}. Install its module on every node, or define it in the main script."
        ) from error


def _portable(error: Exception) -> Exception:
    """Returns the error in a form that can be pickled, with a note on where it happened."""
    host, trace = socket.gethostname(), "".join(traceback.format_exception(error))
    if isinstance(error, MissingFileError):
        return MissingFileError(
            f"The service's worker on {host} cannot see a file. {error} Keep the data where every "
            "node finds it under the same path, or behind a URL."
        )
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"On the service's worker on {host}:\n{trace}")
    return error
