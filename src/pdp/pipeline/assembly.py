"""Puts the outputs of the stages into the order in which the features were declared."""

from collections.abc import Iterable, Sequence
from itertools import chain, pairwise, starmap
from typing import Any

import torch
from torch import Tensor

from pdp.features.base import Parts, joined_lists
from pdp.ops.recycling import lasting_output
from pdp.schema import Output, OutputKind, Schema
from pdp.tensors.batch import Batch
from pdp.tensors.keyed_jagged import KeyedJaggedTensor
from pdp.tensors.operators import join_columns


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
        # Mostly each part stays whole, and a plain concatenation costs the least to call.
        whole = len(runs) == len(self._stages)
        self._runs = None if whole else list(chain.from_iterable(runs))
        self._stages = [self._stages[part] for part, _, _ in runs] if whole else self._stages

    def __call__(self, parts: Sequence[Any], rows: int) -> Tensor:
        if not self._stages:
            return torch.empty((rows, 0), dtype=self._dtype, device="cpu")
        if len(self._stages) == 1 and self._runs is None:
            return parts[self._stages[0]][self._field]
        own = [parts[stage][self._field] for stage in self._stages]
        return torch.cat(own, 1) if self._runs is None else join_columns(own, self._runs)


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

    def __call__(self, parts: Sequence[Parts], rows: int, with_lists: bool = True) -> Batch:
        jagged = self._jagged(parts, rows) if self._keys and with_lists else None
        extras = None
        if self._extras:
            found = {name: value for own in parts for name, value in (own.extras or {}).items()}
            extras = {name: found[name] for name in self._extras}
        return Batch(self._schema, self._dense(parts, rows), self._ids(parts, rows), jagged, extras)

    def _jagged(self, parts: Sequence[Parts], rows: int) -> KeyedJaggedTensor:
        values, lengths, weights = joined_lists([parts[stage].jagged for stage in self._listing])
        joined = KeyedJaggedTensor._trusted(self._keys, values, lengths.reshape(-1), weights, rows)
        return joined if self._order is None else joined.permute(self._order)

    def lists(self, slices: Sequence[Sequence[Parts]], rows: int) -> KeyedJaggedTensor | None:
        """The jagged outputs of consecutive slices of rows, with each id copied only once."""
        pieces: dict[str, list[Any]] = {key: [] for key in self._schema.jagged_keys}
        for parts in slices:
            keys = iter(self._keys)
            for ids, counts, weights in filter(None, (parts[i].jagged for i in self._listing)):
                stops = counts.sum(1).cumsum(0).tolist()
                for own, span in zip(counts, starmap(slice, pairwise([0, *stops])), strict=True):
                    given = None if weights is None else weights[span]
                    pieces[next(keys)].append((ids[span], own, given))
        if not pieces:
            return None
        ordered = list(chain.from_iterable(pieces.values()))
        room = lasting_output((sum(len(ids) for ids, _, _ in ordered),), torch.int64)
        values, lengths, weights = joined_lists(ordered, room)
        return KeyedJaggedTensor._trusted(tuple(pieces), values, lengths, weights, rows)


def with_labels(batch: Batch, parts: Sequence[Any]) -> Batch:
    """Gives the batch the results of the label stages."""
    found = {name: value for own in parts for name, value in own.extras.items()}
    labels = {label.name: found[label.name] for label in batch.schema.labels}
    batch.labels = labels if len(labels) > 1 else labels.popitem()[1]
    return batch


class Joiner:
    """Joins batches without holding their dense and id columns twice. Any thread may add one."""

    def __init__(self, schema: Schema, rows: int) -> None:
        self._dense = lasting_output((rows, len(schema.dense_columns)), torch.float32)
        self._ids = lasting_output((rows, len(schema.id_columns)), torch.int64)
        self._rest: dict[int, Batch] = {}

    def add(self, start: int, batch: Batch) -> None:
        """Takes over the batch of the rows from ``start`` on."""
        rows = slice(start, start + len(batch))
        # NumPy copies on this thread, where torch would wake its pool.
        self._dense.numpy()[rows], self._ids.numpy()[rows] = batch.dense.numpy(), batch.ids.numpy()
        batch.dense, batch.ids = self._dense[rows, :0], self._ids[rows, :0]
        self._rest[start] = batch

    def whole(self, jagged: KeyedJaggedTensor | None = None) -> Batch:
        """All rows. ``jagged`` is for batches that were added without theirs."""
        rest = Batch.cat_rows([batch for _, batch in sorted(self._rest.items())])
        jagged = rest.jagged if jagged is None else jagged
        return Batch(rest.schema, self._dense, self._ids, jagged, rest.extras, rest.labels)


def concatenate(batches: Iterable[Batch], rows: int | None = None) -> Batch:
    """Joins one or more batches, in less memory if it is given their total of rows."""
    pending = iter(batches)
    first = next(pending)
    if rows is None or rows == len(first):
        rest = list(pending)
        return Batch.cat_rows([first, *rest]) if rest else first
    joiner, start = Joiner(first.schema, rows), 0
    for batch in chain([first], pending):
        joiner.add(start, batch)
        start += len(batch)
    return joiner.whole()
