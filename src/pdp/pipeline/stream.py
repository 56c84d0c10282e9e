"""A preprocessor that remembers each entity's earlier rows."""

import copy
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pdp import file_format
from pdp.errors import SavedFileError
from pdp.features.series_order import join_bytes, split_bytes
from pdp.features.series_plan import HistoryNeed, history_need
from pdp.features.state import State
from pdp.packing.packer import Packer
from pdp.pipeline import reading
from pdp.pipeline.history import Changes, History
from pdp.pipeline.pipeline import Pipeline
from pdp.sources.dataset import Chunk
from pdp.tensors.batch import Batch
from pdp.writing import FilePath

_REMEDY = (
    "A stream takes each entity's rows in order of time, and has kept none of this call. Drop the "
    "late row, or start a new stream and prime it with all rows."
)


class Stream:
    """Feeding it rows one by one, or in any chunks, gives what one call on all of them gives.

    ``Preprocessor.stream()`` makes one. It takes whatever the preprocessor takes. The rows of one
    call may be in any order, but none may be earlier than a row of its entity from an earlier call.
    A call that fails changes nothing. Threads may share a stream, and then take turns.
    """

    def __init__(self, pipeline: Pipeline, device: torch.device) -> None:
        self._history, self._device = History(pipeline), device
        self._orders = self._history.stage.orders if self._history.stage else []
        self._past: Changes = [{} for _ in self._orders]
        self._lock = threading.Lock()

    def __call__(self, data: Any, *packed: Tensor) -> Batch:
        """The batch of these rows, which are then remembered."""
        return self._run((data, *packed) if isinstance(data, Tensor) else data, remember=True)

    def peek(self, data: Any) -> Batch:
        """The batch, without labels, that these rows would give. They are not remembered.

        To forecast, peek at a row whose value is None, and prime with it once the value is known.
        """
        return self._run(data, remember=False)

    def prime(self, data: Any) -> Self:
        """Remembers rows without making a batch. They need only the time series' columns."""
        if self._orders:
            tensors, chunk = _packed(data, self._history.packer)
            with self._lock:
                self._remember(
                    self._history.resume(tensors, chunk, self._past, _REMEDY, outputs=False)[1]
                )
        return self

    def _run(self, data: Any, *, remember: bool) -> Batch:
        history = self._history
        runner = history.unlabelled
        tensors: Sequence[Tensor]
        if isinstance(data, tuple) and data and isinstance(data[0], Tensor):
            runner.packer.check(data)
            tensors, chunk = data, None
        else:
            data = data if _is_row(data, runner.packer) else reading.open_rows(data, runner.packer)
            if remember:
                runner = history.runner(
                    data.__contains__ if type(data) is dict else data.has_column
                )
            tensors, chunk = _packed(data, runner.packer)
        with self._lock:
            batch, changes = history.run(runner, tensors, chunk, self._past, _REMEDY)
            batch = batch if self._device.type == "cpu" else batch.to(self._device)
            if remember:
                self._remember(changes)
        return batch

    def _remember(self, changes: Changes) -> None:
        for memory, changed in zip(self._past, changes, strict=True):
            memory.update(changed)

    @property
    def history_needed(self) -> dict[str, HistoryNeed]:
        """Per time series feature, how much of each entity's history to prime with."""
        stage = self._history.stage
        return {name: history_need(stage.series(name)) for name in stage.features} if stage else {}

    @property
    def entities(self) -> int:
        """How many entities it remembers, added up over the features' different orders."""
        return sum(map(len, self._past))

    def copy(self) -> "Stream":
        """A stream that goes on from here on its own, as a forecast of several steps needs."""
        return copy.copy(self)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return self.__dict__ | {"_past": list(map(dict, self._past)), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_lock": threading.Lock()}

    def __repr__(self) -> str:
        return f"Stream({self.entities:,} entities)"

    def _signature(self) -> list[Any]:
        """All that decides what is remembered. Scales do not, so a state outlives a partial fit."""
        return [
            [
                [column.name for block in order.inputs for column in block.columns],
                *(tensor.tolist() for tensor in order.program[:2]),
                order.program.steps[:, :7].tolist(),
            ]
            for order in self._orders
        ]

    def state_dict(self) -> dict[str, Tensor]:
        """What it remembers, as plain tensors."""
        state = {"signature": file_format.json_tensor(self._signature())}
        for index, memory in enumerate(self.copy()._past):
            keys = join_bytes([b"", *memory], np.uint8)
            words = join_bytes([b"", *memory.values()], np.int64)
            names = ("keys", "key_offsets", "history", "history_offsets")
            state |= {f"order{index}.{n}": t for n, t in zip(names, keys + words, strict=True)}
        return state

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Replaces what it remembers with the ``state_dict`` of a stream of the same features."""
        with file_format.loading("this stream's state"):
            self._restore(state_dict)

    def _restore(self, tensors: Mapping[str, Tensor]) -> None:
        past = []
        with file_format.refusing_damage():
            state = State({name: tensor.cpu() for name, tensor in tensors.items()})
            if (
                file_format.tensor_json(state.tensor("signature", torch.uint8, None))
                != self._signature()
            ):
                raise SavedFileError(
                    "it comes from a stream of other time series, lags or windows. Use the "
                    "preprocessor that made it, or prime a new stream"
                )
            for index, order in enumerate(self._orders):
                own = state.within(f"order{index}")
                keys, words = (
                    own.tensor("keys", torch.uint8, None),
                    own.tensor("history", torch.int64, None),
                )
                count = len(own.tensor("key_offsets", torch.int64, None)) - 1
                names = split_bytes(keys, own.offsets("key_offsets", count, len(keys))[1:])
                runs = split_bytes(words, own.offsets("history_offsets", count, len(words))[1:])
                own.require(order.holds(runs), "history")
                past.append(dict(zip(names, runs, strict=True)))
        with self._lock:
            self._past = past

    def save(self, path: FilePath) -> None:
        """Writes what it remembers to one file. If that fails, any file there stays whole."""
        file_format.write(path, file_format.Saved("Stream", {}, self.state_dict()))

    def load(self, path: FilePath) -> Self:
        """Replaces what it remembers with what ``save`` wrote."""
        with file_format.loading(os.fspath(path)):
            saved = file_format.read(path)
            if saved.kind != "Stream":
                raise SavedFileError(
                    f"it holds a {saved.kind}, not a stream. Open it with pdp.load"
                )
            self._restore(saved.tensors)
        return self


def _is_row(data: Any, packer: Packer) -> bool:
    return type(data) is dict and packer.is_row(data)


def _packed(data: Any, packer: Packer) -> tuple[Sequence[Tensor], Chunk | None]:
    if _is_row(data, packer) and (tensors := packer.pack_row(data)):
        return tensors, None
    dataset = reading.open_rows(data, packer)
    chunk = reading.whole_chunk(dataset, packer.columns(dataset))
    return packer.pack(chunk), chunk
