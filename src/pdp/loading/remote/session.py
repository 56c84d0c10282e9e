"""A trainer's side of the service: it joins the dispatcher, sends heartbeats and retries."""

import atexit
import contextlib
import os
import threading
import time
import uuid
from collections.abc import Callable, Collection
from typing import Any

import ray
from ray.exceptions import ObjectLostError, RayActorError, RayError

import pdp
from pdp import background
from pdp.errors import OptionError, ServiceError
from pdp.loading.remote.cluster import connect, current_job
from pdp.loading.remote.dispatcher import ATTEMPTS, Dispatcher
from pdp.loading.remote.pool import last_line, version_error

NAMESPACE = "pdp"
_Actor: Any = ray.remote(Dispatcher)
_POLL_SECONDS = 0.25
_MOST_SECONDS_BETWEEN_BEATS = 2.0


class Session:
    """One trainer's membership of a job.

    Args:
        functions: Returns the names of the functions that the trainer still holds.
    """

    def __init__(
        self,
        address: str,
        job_name: str | None,
        settings: dict[str, Any],
        functions: Callable[[], Collection[str]],
    ) -> None:
        self._address, self._settings, self._functions = address, settings, functions
        self._timeout = settings["timeout"]
        self._trainer = uuid.uuid4().hex
        self._name = f"private/{self._trainer}" if job_name is None else f"job/{job_name}"
        self._process, self._job = os.getpid(), connect(address, self._timeout)
        self._closed, self._lock = threading.Event(), threading.Lock()
        self._announced: set[str] = set()
        self._silent_seconds = 0.0
        self._dispatcher = self._join()
        self._heartbeats = threading.Thread(
            target=self._send_heartbeats, name="pdp-service", daemon=True
        )
        self._heartbeats.start()
        # Registered after Ray's own handler, so it runs while Ray still does.
        atexit.register(self.close)

    @property
    def alive(self) -> bool:
        mine = self._process == os.getpid() and not self._closed.is_set()
        return mine and current_job() == self._job

    def close(self) -> None:
        atexit.unregister(self.close)
        alive = self.alive
        self._closed.set()
        if self._process == os.getpid() and threading.current_thread() is not self._heartbeats:
            self._heartbeats.join()
        if alive:
            with contextlib.suppress(RayError):
                ray.wait([self._dispatcher.leave.remote(self._trainer)], timeout=2)

    def _join(self) -> Any:
        """The job's dispatcher, which is started if there is none."""
        deadline, cause = time.monotonic() + self._timeout, "no answer"
        while (left := deadline - time.monotonic()) > 0:
            try:
                dispatcher = self._find_or_start()
                answer = ray.get(dispatcher.hello.remote(self._trainer), timeout=left)
            except (RayError, ValueError) as error:
                # Another trainer was starting it, or its last trainer had just left.
                answer, cause = None, last_line(error)
                if "ImportError" in str(error) or "ModuleNotFoundError" in str(error):
                    raise ServiceError(
                        f"The head node of {self._address} cannot import pdp: {cause}. Install pdp "
                        f"{pdp.__version__} on every node."
                    ) from error
            if answer is not None:
                try:
                    self._check(answer)
                except Exception:
                    dispatcher.leave.remote(self._trainer)
                    raise
                return dispatcher
            time.sleep(_POLL_SECONDS)
        raise ServiceError(
            f"The service did not start on the head node of {self._address} within "
            f"{self._timeout:g} s: {cause}. Check the cluster with `ray status`, or raise timeout."
        )

    def _find_or_start(self) -> Any:
        return _Actor.options(
            name=self._name,
            namespace=NAMESPACE,
            get_if_exists=True,
            lifetime="detached",
            num_cpus=0,
            # It runs on the head, because the cluster ends anyway if that node dies.
            resources={"node:__internal_head__": 0.001},
            max_concurrency=100_000,
        ).remote(self._settings)

    def _check(self, answer: dict[str, Any]) -> None:
        if answer["version"] != pdp.__version__:
            raise version_error(f"the cluster at {self._address}", answer["version"])
        for name, value in self._settings.items():
            if (running := answer["settings"][name]) != value:
                raise OptionError(
                    f"DataService: the job is already running with {name}={running!r}, not "
                    f"{value!r}. Give its trainers the same settings, or use another job_name."
                )

    def _rejoin(self, dead: Any) -> None:
        with self._lock:
            if self._dispatcher is dead:
                self._dispatcher = self._join()

    def _send_heartbeats(self) -> None:
        while not self._closed.wait(min(self._timeout / 6, _MOST_SECONDS_BETWEEN_BEATS)):
            if not self.alive:
                return
            dropped = self._announced.difference(self._functions())
            self._announced.difference_update(dropped)
            # A dead dispatcher answers with an error, and the next request starts another.
            with contextlib.suppress(RayError):
                answer = self._dispatcher.heartbeat.remote(self._trainer, list(dropped))
                # Counted in polls, so that a process that was paused does not blame the cluster.
                while self.alive and not ray.wait([answer], timeout=_POLL_SECONDS)[0]:
                    self._silent_seconds += _POLL_SECONDS
            self._silent_seconds = 0.0

    def _get(self, reference: Any) -> Any:
        while not ray.wait([reference], timeout=_POLL_SECONDS)[0]:
            background.pause()
            if not self.alive:
                raise ServiceError("The service was closed while a loader was using it.")
            if self._silent_seconds > self._timeout:
                raise ServiceError(
                    f"The Ray cluster at {self._address} has not answered for {self._timeout:g} s. "
                    "Check it with `ray status`, and resume from the loader's state_dict()."
                )
        return ray.get(reference)

    def _with_retries(self, request: Callable[[Any, bool], Any]) -> Any:
        """Repeats a request when the dispatcher, or the node that held its result, has died."""
        for attempt in range(ATTEMPTS):
            dispatcher = self._dispatcher
            try:
                return request(dispatcher, attempt > 0)
            except RayActorError as error:
                cause: RayError = error
                self._rejoin(dispatcher)
            except ObjectLostError as error:
                cause = error
        raise ServiceError(
            f"The service failed {ATTEMPTS} times in a row, last with: {last_line(cause)}. Check "
            "the cluster with `ray status`."
        ) from cause

    def run(self, function: str, code: Callable[[], bytes], argument: bytes) -> Any:
        """Calls the function on some worker and returns its result, which may be read-only."""

        def request(dispatcher: Any, again: bool) -> Any:
            def ask() -> Any:
                self._announced.add(function)
                return self._get(dispatcher.run.remote(self._trainer, function, argument, again))

            while (answer := ask()) is None:
                with self._lock:  # One thread uploads, and the others then find it there.
                    if not self._get(dispatcher.knows.remote(function)):
                        self._get(dispatcher.upload.remote(self._trainer, function, code()))
            return answer if isinstance(answer, Exception) else self._get(answer[0])

        result = self._with_retries(request)
        if isinstance(result, Exception):
            raise result
        return result

    def status(self) -> dict[str, Any]:
        return self._with_retries(lambda dispatcher, _: self._get(dispatcher.status.remote()))

    def cpus(self) -> int:
        return int(ray.cluster_resources().get("CPU", 0))
