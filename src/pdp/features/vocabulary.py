"""Fitted vocabularies, several to one set of tensors so that one operator call reads them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from pdp.errors import DataError, OptionError
from pdp.features.keys import (
    OPEN,
    decoded,
    joined,
    key_array,
    key_type,
    offsets_of,
    selected,
    split_keys,
)
from pdp.features.state import State
from pdp.ops import vocabulary as ops
from pdp.ops.vocabulary import Counted, Tables
from pdp.packing.inputs import Form
from pdp.packing.packer import pack_values
from pdp.schema import UNKNOWN_ID
from pdp.stats.counts import KeyCounts, no_keys

_NUMERIC = ("bool", "int", "uint", "float")


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Which keys a table takes in, and what becomes of the others.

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


def _given_keys(values: tuple[Any, ...]) -> tuple[Counted, str]:
    data, lengths = pack_values(values, Form.TEXT, "vocabulary")
    keys = Counted(data, lengths[0], lengths.new_zeros(len(values), dtype=torch.int64))
    if len(ops.merge_counts([[keys]])[0].counts) != len(values):
        raise OptionError("A vocabulary holds a value twice, perhaps as 1 and '1'. Remove one.")
    kinds = {type(value).__name__ for value in values}
    return keys, "string" if "str" in kinds else kinds.pop() if len(kinds) == 1 else "float"


def _respelled(keys: Counted, insist: bool) -> Counted | None:
    """The keys as the values they spell. None if one is other text, or "1.10" would join "1.1"."""
    found = ops.respell_keys(keys.data, keys.lengths)
    if found is None or torch.equal(found[0], keys.data):
        return found and keys
    (merged,) = ops.merge_counts([[Counted(*found, keys.counts)]])
    whole = not (merged.data == ord(".")).any()
    return merged if insist or whole or len(merged.counts) == len(keys.counts) else None


def _by_value(keys: Counted) -> Counted:
    (ordered,) = ops.rank_counts([keys._replace(counts=torch.ones_like(keys.counts))])
    # Merging keeps the order in which keys first appear.
    return ops.merge_counts([[ordered._replace(counts=torch.zeros_like(keys.counts)), keys]])[0]


class Vocabularies:
    """One table per rule. Tables are referred to by their index.

    Keys that are still too rare wait with their counts while their table has room, so that
    ``partial_fit`` admits the keys that one whole fit would.
    """

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = list(rules)
        given = [_given_keys(rule.given) if rule.given else (no_keys(), OPEN) for rule in rules]
        self._types = [kind for _, kind in given]
        # A hashed table has no keys to judge by, and "3.0" must land where 3 does.
        self._respell = [
            kind in _NUMERIC or rule.max_size == 0
            for kind, rule in zip(self._types, rules, strict=True)
        ]
        self._cells, self._present = [0] * len(rules), [0] * len(rules)
        self._waiting = [no_keys()] * len(rules)
        self._build([keys for keys, _ in given])

    def _build(self, tables: list[Counted]) -> None:
        self.sizes = [len(keys.counts) for keys in tables]
        self._data, lengths, self._counts = joined(tables)
        self._offsets = offsets_of(lengths)
        self._slots, slot_counts = ops.build_tables(self._data, self._offsets, self.sizes)
        self._index(slot_counts)

    def _index(self, slot_counts: Tensor) -> None:
        self._first_keys = [0, *accumulate(self.sizes)]
        self._first_slots = [0, *accumulate(slot_counts.tolist())]

    def _span(self, table: int) -> slice:
        return slice(*self._first_keys[table : table + 2])

    def note_type(self, table: int, field: pa.Field) -> None:
        """Learns what type a table's keys decode to, from a column that feeds it.

        Without this, keys that all spell numbers or truth values are taken for those.
        """
        if self._types[table] == OPEN and not self._present[table]:
            self._types[table] = key_type(field)

    def absorb(self, statistic: KeyCounts) -> None:
        """Adds counts. New keys are appended, so no id changes."""
        counts = self._counts.clone()
        fresh = []
        for table, keys in enumerate(statistic.totals()):
            if self.rules[table].learns:
                keys = self._unseen(table, self._in_own_spelling(table, keys), counts, statistic)
            fresh.append(keys)
        pairs = list(zip(fresh, self.rules, strict=True))
        ranked = ops.rank_counts([keys for keys, rule in pairs if rule.oov_buckets])[::-1]
        ranked = [ranked.pop() if rule.oov_buckets else _by_value(keys) for keys, rule in pairs]
        old = split_keys(Counted(self._data, self._offsets.diff().int(), counts), self.sizes)
        tables = []
        for table, (rule, keys) in enumerate(zip(self.rules, ranked, strict=True)):
            size = len(keys.counts)
            room = size + 1 if rule.max_size is None else rule.max_size - self.sizes[table]
            often = size if rule.min_count == 1 else int((keys.counts >= rule.min_count).sum())
            taken, left = split_keys(keys, [min(room, often), size - min(room, often)])
            self._waiting[table] = Counted(*map(torch.clone, left)) if often < room else no_keys()
            tables.append(joined([old[table], taken]) if self.sizes[table] else taken)
        self._build(tables)

    def _in_own_spelling(self, table: int, keys: Counted) -> Counted:
        if self._present[table]:
            return (self._respell[table] and _respelled(keys, insist=True)) or keys
        kind = self._types[table]
        found = _respelled(keys, kind != OPEN) if kind in (OPEN, *_NUMERIC) else None
        self._respell[table] = found is not None or kind in _NUMERIC
        return found or keys

    def _unseen(self, table: int, keys: Counted, counts: Tensor, statistic: KeyCounts) -> Counted:
        """Adds to the counts of known keys, and returns the others with those that wait."""
        self._cells[table] += statistic.cells[table]
        self._present[table] += int(keys.counts.sum())
        if self.sizes[table]:
            index = self.indexes(table, keys.data, keys.lengths)
            known = index >= 0
            counts[self._span(table)].index_add_(0, index[known], keys.counts[known])
            keys = selected(keys, ~known)
        if len(self._waiting[table].counts):
            (keys,) = ops.merge_counts([[self._waiting[table], keys]])
        return keys

    def tables(self, of_columns: Sequence[int]) -> Tables:
        """What a lookup needs, for columns that use these tables."""
        plan = [
            (
                self._first_slots[table],
                self._first_slots[table + 1] - self._first_slots[table],
                self._first_keys[table],
                self.sizes[table],
                self.rules[table].oov_buckets,
                self.rules[table].seed,
                self._respell[table],
            )
            for table in of_columns
        ]
        rows = torch.tensor(plan, dtype=torch.int64, device="cpu").reshape(-1, 7)
        return Tables(rows, self._slots, self._data, self._offsets)

    def indexes(self, table: int, data: Tensor, lengths: Tensor) -> Tensor:
        """The index of each of these keys in the table, and a negative number for the others."""
        tables = self.tables([table])
        tables.plan[0, 4] = 1
        return ops.lookup(data, lengths[None], tables)[:, 0] - (UNKNOWN_ID + 1)

    def first_id(self, table: int) -> int:
        buckets = self.rules[table].oov_buckets
        return UNKNOWN_ID + buckets if buckets else 0

    def cardinality(self, table: int) -> int:
        return self.first_id(table) + self.sizes[table]

    def keys(self, table: int) -> pa.Array:
        """The bytes of each key, in the order of the ids."""
        return key_array(self._data, self._offsets)[self._span(table)]

    def counts(self, table: int) -> Tensor:
        """How often each key was seen."""
        return self._counts[self._span(table)]

    def values(self, table: int) -> list[Any]:
        """Each key as a value of the fitted type."""
        return self._typed(table).to_pylist()

    def _typed(self, table: int) -> pa.Array:
        return decoded(self.keys(table), self._types[table], self._respell[table])

    def ids(self, table: int) -> dict[Any, int]:
        return {value: id_ for id_, value in enumerate(self.values(table), self.first_id(table))}

    def decode(self, table: int, ids: Tensor) -> list[Any]:
        """The value of each id, and None for padding, missing and unknown."""
        if len(ids) and (ids.min() < 0 or ids.max() >= self.cardinality(table)):
            raise DataError(
                f"ids must be from 0 to {self.cardinality(table) - 1}, got {int(ids.min())} to "
                f"{int(ids.max())}. Pass ids that this feature gave."
            )
        indexes = ids.long().numpy() - self.first_id(table)
        return self._typed(table).take(pa.array(indexes, mask=indexes < 0)).to_pylist()

    def decode_lists(self, table: int, ids: Tensor, lengths: Tensor) -> list[list[Any]]:
        values = iter(self.decode(table, ids))
        return [list(islice(values, length)) for length in lengths.tolist()]

    def describe(self, table: int) -> dict[str, Any]:
        facts: dict[str, Any] = {"size": self.sizes[table]}
        if self.rules[table].learns:
            cells, present = self._cells[table], self._present[table]
            unknown = present - int(self.counts(table).sum())
            facts |= {"cells": cells, "missing": cells - present, "unknown": unknown}
        return facts

    def state(self) -> dict[str, Any]:
        waiting = joined(self._waiting)
        return {
            "slots": self._slots,
            "key_data": self._data,
            "key_offsets": self._offsets,
            "key_counts": self._counts,
            "sizes": self.sizes,
            "waiting_data": waiting.data,
            "waiting_lengths": waiting.lengths,
            "waiting_counts": waiting.counts,
            "waiting_sizes": [len(keys.counts) for keys in self._waiting],
            "types": self._types,
            "respell": self._respell,
            "cells": self._cells,
            "present": self._present,
        }

    def restore(self, state: State) -> None:
        count = len(self.rules)
        self.sizes, waiting_sizes, self._cells, self._present = (
            state.values(name, int, count)
            for name in ("sizes", "waiting_sizes", "cells", "present")
        )
        self._types = state.values("types", str, count)
        self._respell = state.values("respell", bool, count)
        self._slots = state.tensor("slots", torch.int64, None, 2)
        self._data = state.tensor("key_data", torch.uint8, None)
        self._offsets = state.offsets("key_offsets", sum(self.sizes), len(self._data))
        self._counts = state.tensor("key_counts", torch.int64, sum(self.sizes))
        self._index(ops.check_tables(self._slots, self._data, self._offsets, self.sizes))
        waiting = Counted(
            state.tensor("waiting_data", torch.uint8, None),
            state.tensor("waiting_lengths", torch.int32, sum(waiting_sizes)),
            state.tensor("waiting_counts", torch.int64, sum(waiting_sizes)),
        )
        state.require((waiting.lengths >= 0).all(), "waiting_lengths")
        for rule, size in zip(self.rules, self.sizes, strict=True):
            state.require(rule.max_size is None or size <= rule.max_size, "sizes")
        self._waiting = split_keys(waiting, waiting_sizes)
