"""A preprocessor or an exported model that remembers each entity's earlier rows."""

import copy
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Self, TypeVar

from torch import Tensor

from pdp import file_format
from pdp.backends.cpu import Rows
from pdp.backends.packing import Packer
from pdp.engine import reading
from pdp.engine.context import in_context
from pdp.engine.stores import ALWAYS, Outputs, Role, Stores
from pdp.engine.streamed import Streamed, is_empty
from pdp.errors import SavedFileError
from pdp.features.series.order import time_before
from pdp.features.series.window import HistoryNeed
from pdp.writing import FilePath, Input, local_inputs

T = TypeVar("T")


class Stream:
    """Feeding it rows one by one, or in any chunks, gives what one call on all of them gives.

    ``Preprocessor.stream()`` and ``ExportedModel.stream()`` make one, and it takes and returns
    what they do. The rows of one call may be in any order, but none may be earlier than a row of
    its entity from an earlier call. A row that is sent again counts once. A call that fails changes
    nothing. Threads may share a stream, and then take turns.
    """

    def __init__(self, streamed: Streamed, inputs: Sequence[Input], history: Any = None) -> None:
        forgotten = [ALWAYS] * len(streamed.layouts) * (history is not None)
        self._streamed, self._stores = (
            streamed,
            Stores(streamed.layouts, Role.STREAM, None, forgotten),
        )
        # The local files that it or the fit has read, which saving must leave alone.
        self._inputs = dict.fromkeys(inputs)
        self._lock = threading.Lock()
        if history is not None:
            self.prime(history)

    def __call__(self, data: Any, *packed: Tensor, context: Mapping[str, Any] | None = None) -> Any:
        """The outputs of these rows, which are then remembered."""
        if type(data) is dict and context is None:
            with self._lock:
                outputs = self._streamed.event(self._stores, data, True)
            if outputs is not None:
                return outputs
        return self._run((data, *packed) if isinstance(data, Tensor) else data, context, True)

    def peek(self, data: Any, *, context: Mapping[str, Any] | None = None) -> Any:
        """The outputs, without labels, that these rows would give. They are not remembered.

        This is how to score candidates. To forecast, peek at a row whose value is None, and prime
        with it once the value is known.
        """
        if type(data) is dict and context is None:
            with self._lock:
                outputs = self._streamed.event(self._stores, data, False)
            if outputs is not None:
                return outputs
        return self._run(data, context, False)

    def prime(self, data: Any) -> Self:
        """Remembers rows, and computes no outputs.

        For a preprocessor they need only the columns of the time series and the histories.
        """
        own = self._streamed
        if own.layouts and not is_empty(data):
            reading.on_all_rows(
                lambda rows: self._follow(own.advance, rows, True, own.priming),
                self._opened(data, own.prime_packer),
                own.prime_packer,
            )
        return self

    def _opened(self, data: Any, packer: Packer) -> Any:
        """Returns one row as it is, and anything else as a dataset."""
        if type(data) is dict and packer.is_row(data):
            return self._streamed.flat(data)
        dataset = reading.open_rows(data, packer)
        self._inputs = self._inputs | dict.fromkeys(local_inputs(dataset))
        return dataset

    def _run(self, data: Any, context: Mapping[str, Any] | None, remember: bool) -> Any:
        if context is not None:
            data = in_context(data, context, self._streamed.packer)
        if reading.is_packed(data):
            packer, run = self._streamed.runner(None)
            return self._follow(run, packer.checked(data), remember)
        data = self._opened(data, self._streamed.packer)
        has_column = data.__contains__ if type(data) is dict else data.has_column
        packer, run = self._streamed.runner(has_column if remember else None)
        return reading.on_all_rows(lambda rows: self._follow(run, rows, remember), data, packer)

    def _follow(
        self, work: Callable[[Rows], T], rows: Rows, remember: bool, outputs: Outputs = Outputs.ALL
    ) -> T:
        wanted = remember and self._streamed.layouts
        identities = self._streamed.identities(rows)[0] if wanted else None
        with self._lock:
            return self._stores.run(
                work, rows, remember=remember, outputs=outputs, identities=identities
            )

    def forget(self, idle: str | timedelta | float) -> int:
        """Forgets the entities that have had no row for longer than ``idle``, the fit's too.

        It returns by how much ``entities`` fell. A forgotten entity starts again without history.

        Args:
            idle: A duration such as ``"30d"``, or a number if ``sort_by`` holds numbers. It counts
                back from the newest row that the stream has had.
        """
        with self._lock:
            stores, before = self._stores, len(self._stores)
            times = [
                time_before(newest, idle, layout.format)
                for layout, newest in zip(stores.layouts, stores.newest(), strict=True)
            ]
            stores.forget(times)
            return before - len(stores)

    @property
    def history_needed(self) -> dict[str, HistoryNeed]:
        """Per time series and history, how much of each entity's past to prime with."""
        return {
            name: HistoryNeed(rows, timedelta(microseconds=-(-duration // 1000)), exact)
            for layout in self._streamed.layouts
            for name, (rows, duration, exact) in layout.needs.items()
        }

    @property
    def entities(self) -> int:
        """How many entities it has had events of, added up over the features' different orders."""
        with self._lock:
            return len(self._stores)

    def copy(self) -> "Stream":
        """A stream that goes on from here on its own, as a forecast of several steps needs."""
        return copy.copy(self)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return self.__dict__ | {"_stores": copy.copy(self._stores), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_lock": threading.Lock()}

    def __repr__(self) -> str:
        return f"Stream({self.entities:,} entities)"

    def state_dict(self) -> dict[str, Tensor]:
        """What it remembers beyond the fit, as plain tensors."""
        with self._lock:
            return self._stores.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Replaces what it remembers with the ``state_dict`` of a stream of the same features."""
        with file_format.loading("this stream's state"):
            self._restore(state_dict)

    def _restore(self, tensors: Mapping[str, Tensor]) -> None:
        stores = self._stores.restored(tensors)
        with self._lock:
            self._stores = stores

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
