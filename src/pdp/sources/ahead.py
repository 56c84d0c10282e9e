"""Runs jobs a little ahead of their consumer."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def run_ahead(jobs: Generator[Callable[[], T]], threads: int) -> Generator[T]:
    """The results of the jobs in order, with at most ``threads`` of them under way.

    Drawing a job reads the file, so that happens off the caller's thread too. Errors arrive in the
    order of the jobs. Closing the generator ends its threads.
    """
    workers = ThreadPoolExecutor(threads, "pdp-decode")
    drawer = ThreadPoolExecutor(1, "pdp-read")

    def draw() -> Future[T] | None:
        job = next(jobs, None)
        return None if job is None else workers.submit(job)

    try:
        pending = deque(drawer.submit(draw) for _ in range(threads))
        while running := pending.popleft().result():
            result = running.result()
            pending.append(drawer.submit(draw))
            yield result
    finally:
        drawer.shutdown(cancel_futures=True)
        workers.shutdown(cancel_futures=True)
        jobs.close()
