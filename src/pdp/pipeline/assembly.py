"""Puts the outputs of the stages into the order in which the features were declared."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from pdp.features.base import Parts, joined_lists
from pdp.ops.jagged import join_columns
from pdp.ops.library import empty_output
from pdp.schema import Output, OutputKind, Schema
from pdp.tensors.batch import Batch
from pdp.tensors.keyed_jagged import KeyedJaggedTensor


class _Columns:
    """Joins the dense parts, or the id parts."""

    def __init__(
        self, schema: Schema, staged: Sequence[Sequence[Output]], kind: OutputKind
    ) -> None:
        self._dtype = torch.float32 if kind == "dense" else torch.int64
        self._field = Parts._fields.index("dense" if kind == "dense" else "ids")
        self._stages = [i for i, own in enumerate(staged) if any(o.kind == kind for o in own)]
        places = {}
        for part, stage in enumerate(self._stages):
            first = 0
            for output in (o for o in staged[stage] if o.kind == kind):
                places[output.name] = (part, first)
                first += output.width
        runs: list[list[int]] = []
        for output in schema.of_kind(kind):
            part, first = places[output.name]
            if runs and runs[-1][0] == part and runs[-1][1] + runs[-1][2] == first:
                runs[-1][2] += output.width
            else:
                runs.append([part, first, output.width])
        self._runs = list(chain.from_iterable(runs)) if len(runs) > 1 else None

    def __call__(self, parts: Sequence[Any], rows: int) -> Tensor:
        if not self._stages:
            return torch.empty((rows, 0), dtype=self._dtype, device="cpu")
        if self._runs is None:
            return parts[self._stages[0]][self._field]
        own = [parts[stage][self._field] for stage in self._stages]
        return join_columns(own, self._runs)


class Assembler:
    """Makes a batch from one ``Parts`` per stage."""

    def __init__(self, schema: Schema, staged: Sequence[Sequence[Output]]) -> None:
        self._schema = schema
        self._dense, self._ids = _Columns(schema, staged, "dense"), _Columns(schema, staged, "id")
        keys = [[output.name for output in own if output.kind == "jagged"] for own in staged]
        # Joining the stages in the order of their first keys mostly leaves nothing to permute.
        self._listing = [stage for stage, own in enumerate(keys) if own]
        self._listing.sort(key=lambda stage: schema.jagged_keys.index(keys[stage][0]))
        self._keys = tuple(key for stage in self._listing for key in keys[stage])
        order = [self._keys.index(key) for key in schema.jagged_keys]
        self._order = None if self._keys == schema.jagged_keys else order
        self._extras = [o.name for o in schema if o.kind in ("tensor", "sequence")]

    def __call__(self, parts: Sequence[Parts], rows: int) -> Batch:
        jagged = self._jagged(parts, rows) if self._keys else None
        extras = None
        if self._extras:
            found = {name: value for own in parts for name, value in (own.extras or {}).items()}
            extras = {name: found[name] for name in self._extras}
        return Batch(self._schema, self._dense(parts, rows), self._ids(parts, rows), jagged, extras)

    def _jagged(self, parts: Sequence[Parts], rows: int) -> KeyedJaggedTensor:
        values, lengths, weights = joined_lists([parts[stage].jagged for stage in self._listing])
        joined = KeyedJaggedTensor._trusted(self._keys, values, lengths.reshape(-1), weights, rows)
        return joined if self._order is None else joined.permute(self._order)


def concatenate(batches: Iterable[Batch], rows: int | None = None) -> Batch:
    """Joins batches. Given their total of rows, it never holds the dense and id columns twice."""
    pending: Iterator[Batch] = iter(batches)
    first = next(pending)
    if rows is None or rows == len(first):
        rest = list(pending)
        return Batch.cat_rows([first, *rest]) if rest else first
    dense = empty_output((rows, first.dense.shape[1]), torch.float32)
    ids = empty_output((rows, first.ids.shape[1]), torch.int64)
    others, start = [], 0
    for batch in chain([first], pending):
        stop = start + len(batch)
        dense[start:stop], ids[start:stop] = batch.dense, batch.ids
        batch.dense, batch.ids = dense[start:stop, :0], ids[start:stop, :0]
        others.append(batch)
        start = stop
    whole = Batch.cat_rows(others)
    whole.dense, whole.ids = dense, ids
    return whole
