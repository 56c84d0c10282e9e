"""A preprocessor that remembers each entity's earlier rows."""

import copy
import json
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pdp import file_format
from pdp.backends.cpu import Rows
from pdp.backends.packing import Packer
from pdp.engine import reading
from pdp.engine.history import Changes, History
from pdp.engine.pipeline import Pipeline
from pdp.errors import SavedFileError
from pdp.features.series.order import join_bytes, split_bytes
from pdp.features.series.plan import HistoryNeed, history_need
from pdp.file_format.state import State
from pdp.tensors.batch import Batch
from pdp.writing import FilePath, Input, local_inputs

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

    def __init__(self, pipeline: Pipeline, device: torch.device, inputs: Sequence[Input]) -> None:
        self._history, self._device = History(pipeline), device
        # The local files that it or the fit has read, which saving must leave alone.
        self._inputs = dict.fromkeys(inputs)
        self._past: Changes = [{} for _ in self._history.windows]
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

        def remember(rows: Rows) -> None:
            with self._lock:
                self._remember(self._history.resume(rows, self._past, _REMEDY, outputs=False)[1])

        if self._history.windows:
            reading.on_all_rows(
                remember, self._opened(data, self._history.packer), self._history.packer
            )
        return self

    def _opened(self, data: Any, packer: Packer) -> Any:
        """Returns one row as it is, and anything else as a dataset."""
        if type(data) is dict and packer.is_row(data):
            return self._history.pipeline.flat(data)
        dataset = reading.open_rows(data, packer)
        self._inputs = self._inputs | dict.fromkeys(local_inputs(dataset))
        return dataset

    def _run(self, data: Any, *, remember: bool) -> Batch:
        history, pipeline = self._history, self._history.pipeline
        targets: tuple[str, ...] = ()

        def run(rows: Rows) -> Batch:
            with self._lock:
                matrices, changes = history.resume(rows, self._past, _REMEDY)
                batch = pipeline.run(rows, targets, known=history.known(matrices))
                batch = batch if self._device.type == "cpu" else batch.to(self._device)
                if remember:
                    self._remember(changes)
            return batch

        if reading.is_packed(data):
            return run(pipeline.packer.checked(data))
        data = self._opened(data, pipeline.packer)
        if remember:
            has_column = data.__contains__ if type(data) is dict else data.has_column
            targets = pipeline.targets_in(has_column)
        return reading.on_all_rows(run, data, pipeline.packer_with(targets))

    def _remember(self, changes: Changes) -> None:
        for memory, changed in zip(self._past, changes, strict=True):
            memory.update(changed)

    @property
    def history_needed(self) -> dict[str, HistoryNeed]:
        """Per time series feature, how much of each entity's history to prime with."""
        return {
            own.name: history_need(own) for window in self._history.windows for own in window.series
        }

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
        return [window.signature() for window in self._history.windows]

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
            state = State({name: tensor.cpu().numpy() for name, tensor in tensors.items()})
            if json.loads(state.array("signature", np.uint8, None).tobytes()) != self._signature():
                raise SavedFileError(
                    "it comes from a stream of other time series, lags or windows. Use the "
                    "preprocessor that made it, or prime a new stream"
                )
            for index, window in enumerate(self._history.windows):
                own = f"order{index}"
                count = len(state.array(f"{own}.key_offsets", np.int64, None)) - 1
                parts = []
                for name, ends, dtype in (
                    ("keys", "key_offsets", np.uint8),
                    ("history", "history_offsets", np.int64),
                ):
                    whole = state.array(f"{own}.{name}", dtype, None)
                    offsets = state.offsets(f"{own}.{ends}", count, len(whole))
                    parts.append(
                        split_bytes(torch.from_numpy(whole), torch.from_numpy(offsets[1:]))
                    )
                state.require(window.holds(parts[1]), f"{own}.history")
                past.append(dict(zip(*parts, strict=True)))
        with self._lock:
            self._past = past

    def save(self, path: FilePath) -> None:
        """Writes what it remembers to one file. If that fails, any file there stays whole."""
        file_format.write(
            path, file_format.Saved("Stream", {}, self.state_dict()), list(self._inputs)
        )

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
