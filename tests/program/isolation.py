"""Runs a function in a process of its own, under a cap on memory and time."""

import functools
import importlib
import multiprocessing
import resource
import signal
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

MOST_BYTES = 1_500_000_000

# The server imports these once. It starts no threads, so each child begins as a new process would.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["pdp.preprocessor", "pandas", "pytest"])


def _capped(module, name, arguments):
    # This counts address space too, so it only stops a runaway. The peak below is the real test.
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
    signal.alarm(120)
    getattr(importlib.import_module(module), name).__wrapped__(**arguments)
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def isolated(test):
    """Makes a test run in its own process, and fail if that ever holds more than MOST_BYTES."""

    @functools.wraps(test)
    def run(**arguments):
        with ProcessPoolExecutor(1, _context) as pool:
            peak = pool.submit(_capped, test.__module__, test.__name__, arguments).result()
        assert peak < MOST_BYTES

    return run
