"""A vocabulary: keys in the order of their ids, with their counts and a hash table of them."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from pdp.analyzers.base import Analyzer, Integers
from pdp.analyzers.counts import Counted, KeyCounts, key_array, key_counts, offsets_of
from pdp.analyzers.keys import NUMERIC, OPEN, decoded
from pdp.backends.cpu import array_program
from pdp.backends.packing import pack_values
from pdp.errors import DataError, OptionError
from pdp.file_format.state import State
from pdp.program import nodes, steps
from pdp.program.layout import Form
from pdp.program.nodes import Node
from pdp.schema import UNKNOWN_ID

_operators = torch.ops.pdp


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Which keys a vocabulary takes in, and what becomes of the others.

    Attributes:
        max_size: The most keys. With 0, every value is hashed into the unknown buckets.
        min_count: The fewest occurrences that earn a key its own id.
        oov_buckets: The number of unknown ids. With 0, keys are numbered from 0 in the order of
            their values, and any other cell is an error, as suits class labels.
        seed: Of the hash that picks an unknown bucket.
        given: Keys to use as they are, in place of fitted ones.
    """

    max_size: int | None = None
    min_count: int = 1
    oov_buckets: int = 1
    seed: int = 0
    given: tuple[Any, ...] | None = None

    @property
    def learns(self) -> bool:
        return self.given is None and self.max_size != 0


def _respelled(keys: Counted, insist: bool) -> Counted | None:
    """The keys as the values they spell. None if one is other text, or "1.10" would join "1.1"."""
    found = keys.respelled()
    if found is None or np.array_equal(found.data, keys.data):
        return found
    merged = Counted.sum([found])
    whole = not (merged.data == ord(".")).any()
    return merged if insist or whole or merged.size == keys.size else None


def _by_value(keys: Counted) -> Counted:
    ordered = keys._replace(counts=np.ones_like(keys.counts)).ranked()
    # Adding keeps the order in which keys first appear.
    return Counted.sum([ordered._replace(counts=np.zeros_like(keys.counts)), keys])


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """It never changes. ``extended`` returns a new one, in which no id has changed.

    Attributes:
        counts: How often each key was seen.
        key_type: What the keys decode to.
        waiting: Keys that are still too rare. They keep their counts while there is room, so that
            ``partial_fit`` admits the keys that one whole fit would.
        cells: How many cells were seen.
        present: How many of those were not missing.
    """

    rule: Rule
    table: steps.Table
    counts: Integers
    key_type: str
    waiting: Counted = Counted()  # noqa: RUF009
    cells: int = 0
    present: int = 0

    @classmethod
    def unfitted(cls, rule: Rule) -> "Vocabulary":
        """One that holds the rule's given keys, if there are any."""
        keys, kind = Counted(), OPEN
        if rule.given:
            data, lengths = pack_values(rule.given, Form.TEXT, "vocabulary")
            keys = Counted(data, lengths, np.zeros(len(lengths), np.int64))
            if Counted.sum([keys]).size != len(rule.given):
                raise OptionError(
                    "A vocabulary holds a value twice, perhaps as 1 and '1'. Remove one."
                )
            kinds = {type(value).__name__ for value in rule.given}
            kind = "string" if "str" in kinds else kinds.pop() if len(kinds) == 1 else "float"
        # A hashed vocabulary has no keys to judge by, and "3.0" must land where 3 does.
        table = _table(keys, rule, respell=kind in NUMERIC or rule.max_size == 0)
        return cls(rule=rule, table=table, counts=keys.counts, key_type=kind)

    def extended(self, found: KeyCounts) -> "Vocabulary":
        """Adds counts, and appends the keys that earn an id."""
        rule, keys, kind, respell = self.rule, found.total(), self.key_type, self.table.respell
        if self.present:
            keys = (respell and _respelled(keys, insist=True)) or keys
        else:
            kind = found.key_type if kind == OPEN else kind
            spelled = _respelled(keys, kind != OPEN) if kind in (OPEN, *NUMERIC) else None
            keys, respell = spelled or keys, spelled is not None or kind in NUMERIC
        present, counts = self.present + int(keys.counts.sum()), self.counts.copy()
        if self.size:
            indexes = self.indexes(keys.data, keys.lengths)
            np.add.at(counts, indexes[indexes >= 0], keys.counts[indexes >= 0])
            keys = keys.selected(indexes < 0)
        keys = Counted.sum([self.waiting, keys]) if self.waiting.size else keys
        keys = keys.ranked() if rule.oov_buckets else _by_value(keys)
        room = keys.size + 1 if rule.max_size is None else rule.max_size - self.size
        often = int(np.count_nonzero(keys.counts >= rule.min_count))
        count = min(room, often)
        ends = (int(keys.lengths[:count].sum()), count, count)
        found_arrays: tuple[NDArray[Any], ...] = keys
        old = (self.table.key_data, np.diff(self.table.key_offsets).astype(np.int32), counts)
        kept = Counted(
            *(np.concatenate([a, b[:n]]) for a, b, n in zip(old, found_arrays, ends, strict=True))
        )
        left = (
            Counted(*(array[n:].copy() for array, n in zip(found_arrays, ends, strict=True)))
            if often < room
            else Counted()
        )
        return replace(
            self,
            table=_table(kept, rule, respell),
            counts=kept.counts,
            key_type=kind,
            waiting=left,
            cells=self.cells + found.cells,
            present=present,
        )

    @property
    def size(self) -> int:
        return len(self.counts)

    @property
    def first_id(self) -> int:
        return UNKNOWN_ID + self.rule.oov_buckets if self.rule.oov_buckets else 0

    @property
    def cardinality(self) -> int:
        return self.first_id + self.size

    def indexes(self, data: NDArray[np.uint8], lengths: NDArray[np.int32]) -> Integers:
        """The index of each of these packed keys, and a negative number for the others."""
        table = self.table._replace(unknown_buckets=1)
        find = array_program(
            Form.TEXT, lambda t: [nodes.rows([steps.lookup(t, table)], torch.int64, ())]
        )
        return find(data, lengths)[0] - (UNKNOWN_ID + 1)

    def keys(self) -> pa.Array:
        """The bytes of each key, in the order of the ids."""
        return key_array(self.table.key_data, self.table.key_offsets)

    def _typed(self) -> pa.Array:
        return decoded(self.keys(), self.key_type, self.table.respell)

    def values(self) -> list[Any]:
        """Each key as a value of the fitted type."""
        return self._typed().to_pylist()

    def ids(self) -> dict[Any, int]:
        return {value: id_ for id_, value in enumerate(self.values(), self.first_id)}

    def indexes_of_ids(self, ids: Tensor) -> Integers:
        """The index of each id's key, and a negative number for padding, missing and unknown."""
        found = ids.numpy().astype(np.int64)
        if len(found) and (found.min() < 0 or found.max() >= self.cardinality):
            raise DataError(
                f"ids must be from 0 to {self.cardinality - 1}, got {found.min()} to "
                f"{found.max()}. Pass ids that this feature gave."
            )
        return found - self.first_id

    def decode(self, ids: Tensor) -> list[Any]:
        """The value of each id, and None for padding, missing and unknown."""
        indexes = self.indexes_of_ids(ids)
        return self._typed().take(pa.array(indexes, mask=indexes < 0)).to_pylist()

    def decode_lists(self, ids: Tensor, lengths: Tensor) -> list[list[Any]]:
        values = iter(self.decode(ids))
        return [list(islice(values, length)) for length in lengths.tolist()]

    def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"size": self.size}
        if self.rule.learns:
            unknown = self.present - int(self.counts.sum())
            facts |= {"cells": self.cells, "missing": self.cells - self.present, "unknown": unknown}
        return facts

    def state(self) -> dict[str, Any]:
        table = {
            name: getattr(self.table, name)
            for name in ("slots", "key_data", "key_offsets", "respell")
        }
        own = {name: getattr(self, name) for name in ("counts", "key_type", "cells", "present")}
        return table | own | self.waiting.state("waiting")


def _table(keys: Counted, rule: Rule, respell: bool) -> steps.Table:
    offsets = offsets_of(keys.lengths)
    slots = _operators.build_slots(torch.from_numpy(keys.data), torch.from_numpy(offsets)).numpy()
    return steps.Table(slots, keys.data, offsets, rule.oov_buckets, rule.seed, respell)


class FindVocabulary(Analyzer[Vocabulary]):
    """Counts a text, or the items of a list of them.

    Args:
        key_type: What the keys decode to. If that is open, keys that all spell numbers or truth
            values are taken for those.
    """

    def __init__(self, text: Node, rule: Rule, key_type: str = OPEN) -> None:
        self.results, self._rule, self._key_type = [key_counts(text)], rule, key_type

    def summarize(self, *arrays: NDArray[Any]) -> KeyCounts:
        *counted, cells = arrays
        return KeyCounts((Counted(*counted),), cells.item(), self._key_type)

    def finish(self, total: KeyCounts, earlier: Vocabulary | None) -> Vocabulary:
        return (earlier or Vocabulary.unfitted(self._rule)).extended(total)

    def restore(self, state: State) -> Vocabulary:
        rule, counts = self._rule, state.array("counts", np.int64, None)
        state.require(rule.max_size is None or len(counts) <= rule.max_size, "counts")
        slots, data = (
            state.array("slots", np.int64, None, 2),
            state.array("key_data", np.uint8, None),
        )
        offsets = state.array("key_offsets", np.int64, len(counts) + 1)
        state.require(offsets[0] == 0 and offsets[-1] == len(data), "key_offsets")
        state.slow_checks.append(
            partial(_operators.check_slots, *map(torch.from_numpy, (slots, data, offsets)))
        )
        return Vocabulary(
            rule=rule,
            table=steps.Table(
                slots, data, offsets, rule.oov_buckets, rule.seed, state.value("respell", bool)
            ),
            counts=counts,
            key_type=state.value("key_type", str),
            waiting=Counted.restored(state, "waiting"),
            cells=state.value("cells", int),
            present=state.value("present", int),
        )
