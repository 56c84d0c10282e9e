"""Ids of keys that are made of columns and bins, for crosses and target encodings."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from pdp.errors import OptionError
from pdp.features import options
from pdp.features.base import Context, Feature
from pdp.features.binned import BinnedStage
from pdp.features.categorical import CategoricalFeature
from pdp.features.keys import OPEN, decoded, key_type
from pdp.features.state import State, prefixed
from pdp.features.vocabulary import Rule, Vocabularies
from pdp.ops import cross as ops
from pdp.ops.vocabulary import lookup
from pdp.packing.inputs import Column, Form, Input
from pdp.stats.counts import KeyCounts

_NUMERIC = ("bool", "int", "uint", "float")


@dataclass(frozen=True)
class Several:
    """Statistics side by side. None stands for one that is not needed."""

    statistics: tuple[Any, ...]

    def merge(self, other: "Several") -> "Several":
        pairs = zip(self.statistics, other.statistics, strict=True)
        return Several(tuple(None if a is None else a.merge(b) for a, b in pairs))


def check_columns(spec: Feature) -> None:
    names = getattr(spec, "columns", None)
    listed = isinstance(names, tuple) and all(isinstance(name, str) and name for name in names)
    if not (listed and len(set(names or ())) == len(names or ()) > 1):
        options.refuse(spec, "columns", "a list of two or more different names")
    options.check_unset(spec, ["column"], "with columns")


def _parts(owner: str, names: Sequence[str], context: Context) -> list[Column | str]:
    """The raw column or the binned feature that each name stands for."""
    parts: list[Column | str] = []
    for name in names:
        feature = None if name == owner else context.features.get(name)
        if feature is not None and feature.stage() is BinnedStage:
            parts.append(name)
        elif isinstance(feature, CategoricalFeature):
            parts.append(Column(feature.column or name, owner))
        elif feature is None or (feature.column in (None, name) and feature.kind != "cross"):
            parts.append(Column(name, owner))
        else:
            raise OptionError(
                f"Feature {owner!r} names {name!r}, which is a {type(feature).__name__}. Name raw "
                "columns, categorical features, or numerical features that have bins."
            )
    return parts


class JointKeys:
    """A table per feature, whose keys are one value or a combination of values.

    Where the bins must be fitted, or a file has no types to say whether "1.10" is "1.1", the first
    pass settles that, and the second counts the keys.

    Args:
        names: For each feature, the columns or features that make its key.
        rules: The rule of each feature's table.
        context: All that was declared.
    """

    def __init__(
        self, names: Mapping[str, Sequence[str]], rules: Sequence[Rule], context: Context
    ) -> None:
        self._keys = [_parts(owner, own, context) for owner, own in names.items()]
        self._sizes = list(map(len, self._keys))
        self.vocabularies = Vocabularies(rules)
        self._learning = [table for table, rule in enumerate(rules) if rule.learns]
        self._columns = [part for key in self._keys for part in key if isinstance(part, Column)]
        self._owners = [t for t, key in enumerate(self._keys) for p in key if isinstance(p, Column)]
        binned = {
            part: dataclasses.replace(context.features[part], output="id")  # type: ignore[call-arg]
            for key in self._keys
            for part in key
            if isinstance(part, str)
        }
        # A twin of the stage of those features, which finds the same edges in the same rows.
        self._bins = BinnedStage(binned, context) if binned else None
        self.inputs = [Input(Form.TEXT, tuple(self._columns))] * bool(self._columns)
        self.inputs += self._bins.inputs if self._bins else []
        self.tensor_count = sum(block.tensor_count for block in self.inputs)
        self._types = [OPEN] * len(self._columns)
        # As in a hashed table, "3.0" must land where 3 does.
        self._respell = [not rules[table].learns for table in self._owners]
        self._untyped: list[int] = []
        self._prepared = False
        self._refresh()

    @property
    def _fits_bins(self) -> bool:
        return self._bins is not None and not self._bins.fitted

    @property
    def settled(self) -> bool:
        """Whether keys can be made."""
        return not (self._fits_bins or self._untyped)

    @property
    def needs_pass(self) -> bool:
        return bool(self._learning) or not self.settled

    def _refresh(self) -> None:
        bins = list(self._bins.features) if self._bins else []
        texts = iter(enumerate(self._respell))
        rows = []
        for part in (part for key in self._keys for part in key):
            if isinstance(part, str):
                rows.append((ops.BIN, bins.index(part)))
            else:
                column, respell = next(texts)
                rows.append((ops.RESPELLED_TEXT if respell else ops.TEXT, column))
        self._parts = torch.tensor(rows, dtype=torch.int64, device="cpu")
        self._plain = not bins and len(rows) == len(self._keys)
        self._tables = self.vocabularies.tables(range(len(self._keys)))

    def prepare(self, sample: pa.Table) -> None:
        if self._prepared:
            return
        for index, (column, table) in enumerate(zip(self._columns, self._owners, strict=True)):
            field = sample.schema.field(column.name)
            if self._sizes[table] == 1:
                self.vocabularies.note_type(table, field)
            elif table in self._learning:
                self._types[index] = key_type(field)
                self._respell[index] = self._types[index] in _NUMERIC
                self._untyped += [index] * (self._types[index] == OPEN)
        self._prepared = True
        self._refresh()

    def _joined(self, tensors: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        if self._plain:
            return tensors[0], tensors[1]
        bins = self._bins.transform(tensors[self.tensor_count - 1]).ids if self._bins else None
        if self._columns:
            data, lengths = tensors[:2]
        else:
            data = tensors[0].new_empty(0, dtype=torch.uint8)
            lengths = tensors[0].new_empty((0, tensors[0].shape[1]), dtype=torch.int32)
        return ops.join_keys(data, lengths, bins, self._parts, self._sizes)

    def ids(self, tensors: Sequence[Tensor]) -> Tensor:
        """``[B, features]``, from tensors that begin with those of ``inputs``."""
        return lookup(*self._joined(tensors), self._tables)

    def summarize(self, tensors: Sequence[Tensor]) -> Several | KeyCounts:
        if self.settled:
            return _count(*self._joined(tensors), self._learning)
        bins = self._bins if self._fits_bins else None
        histograms = bins.summarize(tensors[self.tensor_count - 1]) if bins else None
        values = _count(tensors[0], tensors[1], self._untyped) if self._untyped else None
        return Several((histograms, values))

    def absorb(self, statistic: Several | KeyCounts) -> bool:
        """Returns whether it needs another pass."""
        if isinstance(statistic, KeyCounts):
            self.vocabularies.absorb(statistic)
            self._refresh()
            return False
        histograms, values = statistic.statistics
        if self._bins is not None and histograms is not None:
            self._bins.absorb(histograms)
            self._bins.fitted = True
        if values is not None:
            # Each column is read as a categorical feature would read it.
            alone = Vocabularies([Rule(max_size=1)] * len(self._columns))
            alone.absorb(values)
            for index in self._untyped:
                self._respell[index] = bool(alone.tables([index]).plan[0, -1])
        self._untyped = []
        self._refresh()
        return bool(self._learning)

    def values(self, table: int) -> list[tuple[Any, ...]]:
        """The keys of a table that has several parts, by id. A bin is its index from 0."""
        keys = [ops.split_key(key) for key in self.vocabularies.keys(table).to_pylist()]
        first = self._owners.index(table) if table in self._owners else 0
        kinds = islice(zip(self._types, self._respell, strict=True), first, None)
        columns = []
        for index, part in enumerate(self._keys[table]):
            kind, respell = ("int", False) if isinstance(part, str) else next(kinds)
            spelled = list({key[index] for key in keys} - {None})
            found = decoded(pa.array(spelled, pa.large_binary()), kind, respell).to_pylist()
            value_of = dict(zip(spelled, found, strict=True))
            columns.append([value_of.get(key[index]) for key in keys])
        return list(zip(*columns, strict=True))

    def state(self) -> dict[str, Any]:
        own = {"part_types": self._types, "part_respell": self._respell}
        bins = prefixed("bins", self._bins.state()) if self._bins else {}
        return self.vocabularies.state() | own | bins

    def restore(self, state: State) -> None:
        self.vocabularies.restore(state)
        self._types = state.values("part_types", str, len(self._columns))
        self._respell = state.values("part_respell", bool, len(self._columns))
        if self._bins is not None:
            self._bins.restore(state.within("bins"))
            self._bins.fitted = True
        self._prepared = True
        self._refresh()


def _count(data: Tensor, lengths: Tensor, wanted: Sequence[int]) -> KeyCounts:
    """The keys of the wanted columns, each in the table of its own index."""
    columns = len(lengths)
    if len(wanted) < columns:
        parts = data.split(lengths.clamp(min=0).sum(1).tolist())
        data, lengths = torch.cat([parts[column] for column in wanted]), lengths[list(wanted)]
    return KeyCounts.of_packed((data, lengths), wanted, columns)
