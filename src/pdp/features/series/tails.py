"""The last events of each entity, which a fit keeps so that later rows can continue from them.

They are kept as they were read, before any lookup, so they outlast a change of vocabulary.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from pdp.analyzers.base import Analyzer, Floats, Integers
from pdp.analyzers.counts import key_array, offsets_of
from pdp.features.series import kernel
from pdp.features.series.kernel import WindowPlan
from pdp.file_format.state import State
from pdp.program import nodes
from pdp.program.layout import Form
from pdp.program.nodes import Node

_LEAST_COMPACTED_ROWS = 1 << 19


class Keys(NamedTuple):
    """A column of text as its distinct values, and an index for each row: -1 if it is missing."""

    values: pa.Array
    indexes: NDArray[np.int32]

    @classmethod
    def of(cls, data: NDArray[np.uint8], lengths: NDArray[np.int32]) -> "Keys":
        """Of a packed column."""
        coded = key_array(data, offsets_of(lengths.clip(0))).dictionary_encode()
        return cls(coded.dictionary, np.where(lengths < 0, np.int32(-1), coded.indices.to_numpy()))

    @classmethod
    def joined(cls, parts: Sequence["Keys"]) -> "Keys":
        coded = pa.concat_arrays([part.values for part in parts]).dictionary_encode()
        ends = np.cumsum([len(part.values) for part in parts])
        moves = np.split(coded.indices.to_numpy(), ends[:-1])
        moved = (
            np.append(move, np.int32(-1))[part.indexes]
            for move, part in zip(moves, parts, strict=True)
        )
        return cls(coded.dictionary, np.concatenate(list(moved)))

    def take(self, rows: Integers) -> "Keys":
        indexes, used = self.indexes[rows], np.zeros(len(self.values) + 1, np.bool_)
        used[indexes] = True
        moves = np.append(used[:-1].cumsum() - 1, -1).astype(np.int32)
        return Keys(self.values.filter(pa.array(used[:-1])), moves[indexes])

    def packed(self) -> tuple[NDArray[np.uint8], Integers]:
        """The bytes of the distinct values, and their offsets."""
        if not len(self.values):
            return np.empty(0, np.uint8), np.zeros(1, np.int64)
        _, offsets, data = self.values.buffers()
        own = np.frombuffer(offsets, np.int64)[self.values.offset :][: len(self.values) + 1]
        return np.frombuffer(data or b"", np.uint8)[own[0] : own[-1]].copy(), own - own[0]


@dataclass(frozen=True)
class Tails:
    """Some events.

    Attributes:
        keys: Their entities, and then each column of text.
        numbers: ``[columns, events]``.
        before: After a partial fit, what its entities' tails were before it. Its own rows continue
            from these, so that training on them gives what serving them gave.
    """

    keys: tuple[Keys, ...]
    times: Integers
    numbers: Floats
    before: "Tails | None" = None

    @classmethod
    def joined(cls, parts: Sequence["Tails"]) -> "Tails":
        keys = tuple(map(Keys.joined, zip(*(part.keys for part in parts), strict=True)))
        times = np.concatenate([part.times for part in parts])
        return cls(keys, times, np.concatenate([part.numbers for part in parts], 1))

    def placed(self, texts: Sequence[NDArray[Any]]) -> tuple[torch.Tensor, ...]:
        """Returns the entities, times and values, given a number for each cell of text."""
        values = np.concatenate([*(text[None] for text in texts), self.numbers], dtype=np.float64)
        arrays = (self.keys[0].indexes, self.times, values)
        return tuple(torch.from_numpy(np.require(array, None, ["C", "W"])) for array in arrays)

    def trimmed(self, plan: WindowPlan, earlier: int = 0) -> "Tails":
        """Returns what later rows can read. The first ``earlier`` events are an earlier fit's."""
        placed = self.placed([own.indexes for own in self.keys[1:]])
        return self.take(kernel.last_events(placed, plan, earlier).numpy())

    def take(self, rows: Integers) -> "Tails":
        keys = tuple(own.take(rows) for own in self.keys)
        return Tails(keys, self.times[rows], self.numbers.take(rows, 1))

    def of_columns(self, texts: list[int], numbers: list[int]) -> "Tails":
        """The same events with only these columns."""
        keys = (self.keys[0], *(self.keys[1 + at] for at in texts))
        before = self.before and self.before.of_columns(texts, numbers)
        return Tails(keys, self.times, self.numbers[numbers], before)

    def state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"times": self.times, "numbers": self.numbers}
        for at, own in enumerate(self.keys):
            data, offsets = own.packed()
            state |= {f"data{at}": data, f"offsets{at}": offsets, f"indexes{at}": own.indexes}
        before = self.before.state() if self.before else {}
        return state | {f"before.{name}": value for name, value in before.items()}


@dataclass(frozen=True)
class _Pieces:
    """Tails of chunks. They are trimmed together only once they outgrow the first."""

    plan: WindowPlan
    parts: tuple[Tails, ...]

    def merge(self, other: "_Pieces") -> "_Pieces":
        parts = self.parts + other.parts
        first, *rest = (len(part.times) for part in parts)
        if sum(rest) > max(first, _LEAST_COMPACTED_ROWS):
            parts = (Tails.joined(parts).trimmed(self.plan),)
        return _Pieces(self.plan, parts)


class FindTails(Analyzer[Tails]):
    """Keeps the events that a window's later rows can read, whatever order the chunks come in.

    Args:
        order: The text of the time and of the entity's key.
        keys: The columns whose ids the window takes.
        numbers: The numbers that it takes, and last any condition.
    """

    def __init__(
        self, plan: WindowPlan, order: Sequence[Node], keys: Sequence[Node], numbers: Sequence[Node]
    ) -> None:
        self._plan, self._keys = plan, len(keys)
        self._numbers = len(numbers) - plan.rules.filtered
        self.results = [
            *(own for group in (order, *zip(keys)) for own in nodes.packed(Form.TEXT, group)),
            *nodes.packed(Form.NUMBER, numbers),
        ]

    def summarize(self, *arrays: NDArray[Any]) -> _Pieces:
        text, clock, numbers = list(map(torch.from_numpy, arrays[:2])), self._plan.clock, arrays[-1]
        numbered, times = kernel.place_rows(text[0], text[1], clock)
        data, ends = kernel.series_keys(text[0], text[1], clock, numbered)
        entities = numbered.numpy()
        if self._plan.rules.filtered:
            entities, numbers = np.where(abs(numbers[-1]) > 0, entities, np.int32(-1)), numbers[:-1]
        keys = [Keys(key_array(data.numpy(), np.append(0, ends.numpy())), entities)]
        keys += [Keys.of(arrays[at], arrays[at + 1][0]) for at in range(2, len(arrays) - 1, 2)]
        return _Pieces(
            self._plan, (Tails(tuple(keys), times.numpy(), numbers).trimmed(self._plan),)
        )

    def finish(self, total: _Pieces, earlier: Tails | None) -> Tails:
        if earlier is None:
            return Tails.joined(total.parts).trimmed(self._plan)
        whole, count = Tails.joined([earlier, *total.parts]), len(earlier.times)
        entities = whole.keys[0].indexes
        before = earlier.take(np.flatnonzero(np.isin(entities[:count], entities[count:])))
        return replace(whole.trimmed(self._plan, count), before=before)

    def restore(self, state: State) -> Tails:
        before = self._restored(state, "before.") if "before.times" in state else None
        return replace(self._restored(state, ""), before=before)

    def _restored(self, state: State, prefix: str) -> Tails:
        times, keys = state.array(f"{prefix}times", np.int64, None), []
        for at in range(1 + self._keys):
            data = state.array(f"{prefix}data{at}", np.uint8, None)
            count = len(state.array(f"{prefix}offsets{at}", np.int64, None)) - 1
            indexes = state.array(f"{prefix}indexes{at}", np.int32, len(times))
            known = (indexes >= (-1 if at else 0)) & (indexes < count)
            state.require(known.all() and count <= len(times), f"{prefix}indexes{at}")
            offsets = state.offsets(f"{prefix}offsets{at}", count, len(data))
            keys.append(Keys(key_array(data, offsets), indexes))
        shape = self._numbers, len(times)
        return Tails(
            tuple(keys), times, state.array(f"{prefix}numbers", np.float64, *shape, finite=False)
        )
