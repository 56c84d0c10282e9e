"""The actor through which the trainers of one job share its workers.

It knows nothing of epochs or order. Each trainer follows its own plan and asks for one split at a
time, and doing a split twice gives the same result. So whatever dies, the trainer asks again.
"""

import asyncio
import hashlib
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError

import pdp
from pdp.errors import ServiceError
from pdp.loading.remote.pool import Pool, last_line

ATTEMPTS = 4
_TICK_SECONDS = 0.25
_EXPECTED = "expected"


@dataclass
class _Trainer:
    seen: float = field(default_factory=time.monotonic)
    functions: set[str] = field(default_factory=set)


class _Outcome(NamedTuple):
    """A reference to what a worker returned, and its size unless it is an error."""

    reference: Any
    size: int | None


@dataclass
class _Request:
    """A split that is under way or done."""

    task: asyncio.Task[_Outcome]
    taken_by: set[str] = field(default_factory=set)


class Dispatcher:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._pool = Pool(settings["workers"], settings["resources"], settings["timeout"])
        # A placeholder keeps the actor alive until the first hello, or until the timeout.
        self._trainers = {_EXPECTED: _Trainer()}
        self._code: dict[str, Any] = {}
        self._results: dict[tuple[str, bytes], _Request] = {}
        self._reused = 0
        self._closed = False
        self._maintenance = asyncio.get_running_loop().create_task(self._maintain())

    async def hello(self, trainer: str) -> dict[str, Any] | None:
        """Registers a trainer, or returns None if closing. All versions of pdp must have it."""
        if self._closed:
            return None
        self._seen(trainer)
        self._trainers.pop(_EXPECTED, None)
        self._pool.problem = None  # The user may have fixed it since.
        return {"version": pdp.__version__, "settings": self._settings}

    def _seen(self, trainer: str) -> _Trainer:
        found = self._trainers.setdefault(trainer, _Trainer())
        found.seen = time.monotonic()
        return found

    async def heartbeat(self, trainer: str, dropped: list[str]) -> None:
        """Notes that the trainer is alive, and forgets the functions that it no longer needs."""
        self._seen(trainer).functions.difference_update(dropped)

    async def leave(self, trainer: str) -> None:
        self._trainers.pop(trainer, None)

    async def knows(self, function: str) -> bool:
        return function in self._code

    async def upload(self, trainer: str, function: str, code: bytes) -> None:
        self._seen(trainer).functions.add(function)
        # This actor owns the code, so that it outlives the trainer that sent it.
        self._code.setdefault(function, ray.put(code))

    async def run(
        self, trainer: str, function: str, argument: bytes, again: bool
    ) -> list[Any] | ServiceError | None:
        """Returns a list of the result's reference, or None if the function is not uploaded."""
        self._seen(trainer).functions.add(function)
        if function not in self._code:
            return None
        key = (function, hashlib.sha256(argument).digest())
        result = self._results.get(key)
        if result is None or (again and result.task.done()):
            work = self._process(function, self._code[function], argument)
            result = self._results[key] = _Request(asyncio.create_task(work))
        elif trainer not in result.taken_by:
            self._reused += 1
        result.taken_by.add(trainer)
        try:
            reference, _ = await result.task
        except ServiceError as error:
            return error
        finally:
            self._trim()
        return [reference]

    async def _process(self, function: str, code: Any, argument: bytes) -> _Outcome:
        for _ in range(ATTEMPTS):
            while True:
                member = await self._pool.borrow()
                try:  # A worker that died while idle does not count as an attempt.
                    await member.actor.__ray_ready__.remote()
                    break
                except RayError:
                    self._pool.discard(member)
            call = member.actor.run.options(num_returns=2)
            note, reference = call.remote(function, [code], [function, *self._code], argument)
            try:
                size, fetched = await note
            except RayError as error:
                self._pool.discard(member)
                cause = last_line(error)
                continue
            member.splits += 1
            member.programs_fetched += fetched
            self._pool.give_back(member)
            return _Outcome(reference, size)
        raise ServiceError(
            f"{ATTEMPTS} workers in a row died on one split, the last with: {cause}. If they ran "
            "out of memory, use fewer workers or smaller row groups."
        )

    def _trim(self) -> None:
        """Keeps the newest results that another trainer of the same function may still ask for."""
        room = self._settings["reuse_bytes"]
        for key, result in reversed(list(self._results.items())):
            if not result.task.done():
                continue
            function, _ = key
            size = None if result.task.exception() else result.task.result().size
            others = self._trainers.keys() - result.taken_by
            wanted = any(function in self._trainers[name].functions for name in others)
            # Even a result of no size costs something to keep.
            if size is not None and wanted and (size := size + 65_536) <= room:
                room -= size
            else:
                del self._results[key]

    async def status(self) -> dict[str, Any]:
        started = (member for member in self._pool.members if member.about)
        workers = [
            {name: member.about[name] for name in ("host", "node", "pid")}
            | {"splits": member.splits, "programs_fetched": member.programs_fetched}
            for member in started
        ]
        return {"trainers": len(self._trainers), "workers": workers, "reused": self._reused}

    async def _maintain(self) -> None:
        while self._trainers:
            self._pool.maintain()
            await asyncio.sleep(_TICK_SECONDS)
            oldest = time.monotonic() - self._settings["timeout"]
            self._trainers = {name: t for name, t in self._trainers.items() if t.seen > oldest}
            in_use = {name for trainer in self._trainers.values() for name in trainer.functions}
            self._code = {name: code for name, code in self._code.items() if name in in_use}
            self._trim()
        self._closed = True
        for member in self._pool.members:
            ray.kill(member.actor)
        ray.kill(ray.get_runtime_context().current_actor)
