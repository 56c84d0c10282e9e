"""Integers that a process shares with its DataLoader workers, and with no other child."""

import os
import weakref
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import get_worker_info


class SharedInts:
    """DataLoader workers share these. Any other child process gets a copy when it starts."""

    def __init__(self, count: int, value: int) -> None:
        self._share(np.full(count, value, np.int64))

    def _share(self, values: NDArray[np.int64]) -> None:
        self._tensor = torch.from_numpy(values).share_memory_()
        self._process, self._snapshot = os.getpid(), self._tensor.numpy().copy()
        _instances.add(self)

    @property
    def values(self) -> NDArray[np.int64]:
        if self._process != os.getpid() and get_worker_info() is None:
            self._share(self._snapshot)
        return self._tensor.numpy()

    def _take_snapshot(self) -> None:
        self._snapshot = self.values.copy()

    def __getstate__(self) -> dict[str, Any]:
        self._take_snapshot()
        return self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ |= state
        # A plain copy is private, and must be shared with workers of its own.
        self._tensor.share_memory_()
        _instances.add(self)


_instances: weakref.WeakSet[SharedInts] = weakref.WeakSet()


def _before_fork() -> None:
    for instance in list(_instances):
        instance._take_snapshot()


os.register_at_fork(before=_before_fork)
