"""The encoder's part for floats: embeds measured numbers and passes on the rest."""

import itertools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pdp.errors import OptionError, suggest
from pdp.nn.layer import ExactBuffers
from pdp.nn.numbers import GlobalEmbedding, NumberEmbedding, PiecewiseLinearEmbedding
from pdp.nn.schemas import scaling
from pdp.nn.tables import bag_of_each_value
from pdp.schema import Output, Schema
from pdp.tensors.batch import Batch

Numbers = NumberEmbedding | Mapping[str, NumberEmbedding | None] | None
# The columns of a tensor, in runs of (feature, width). A run of no feature is left out.
Runs = list[tuple[str | None, int]]

DEFAULT_NUMBERS = PiecewiseLinearEmbedding()
# Wider outputs are vectors rather than measurements; embedding each column would only cost.
_WIDEST_EMBEDDED = 32
_SUMMARY_WIDTH = 4


class DenseInputs(ExactBuffers):
    """Turns a batch's floats into tensors of ``[B, width]``, described by ``runs``.

    Attributes:
        runs: For each tensor that ``forward`` returns, whose columns it holds.
        methods: For each feature, in words, what is done to it.
        pooled: For each pooled output, the features that went into it.
    """

    columns: Tensor
    take: Tensor
    gain: Tensor
    offset: Tensor

    def __init__(self, schema: Schema, numbers: Numbers) -> None:
        super().__init__()
        self.origin = schema
        self.runs: list[Runs] = []
        self.methods: dict[str, str] = {}
        self.pooled: dict[str, list[str]] = {}
        self.embeddings = nn.ModuleList()
        self.counts: list[int] = []
        embedded: list[int] = []
        for template, columns in _assign(schema, numbers):
            self._add(template._sized_for([o.knots[i] for o, i in columns]), columns)
            embedded += [schema.start(output.name) + i for output, i in columns]
        self._hold("columns", embedded)

        skipped = set(embedded)
        owners = [
            None if output.passthrough or schema.start(output.name) + i in skipped else output.name
            for output in schema.of_kind("dense")
            for i in range(output.width)
        ]
        self.runs.append([(name, len(list(run))) for name, run in itertools.groupby(owners)])
        extras = [o for o in schema if not o.passthrough and o.cardinality is None]
        self.tensors = [o.name for o in extras if o.kind == "tensor"]
        self.sequences = [o.name for o in extras if o.kind == "sequence"]
        self.runs += [[(name, schema[name].width)] for name in self.tensors]
        self.runs += [[(name, _SUMMARY_WIDTH)] for name in self.sequences]
        self.methods |= dict.fromkeys(self.sequences, "mean, spread, last, length")
        self.grow(schema)

    def _add(self, layer: NumberEmbedding, columns: list[tuple[Output, int]]) -> None:
        self.embeddings.append(layer)
        self.counts.append(len(columns))
        names = [output.name for output, _ in columns]
        self.methods |= dict.fromkeys(names, type(layer).__name__)
        if not isinstance(layer, GlobalEmbedding):
            self.runs.append([(name, layer.dim) for name in names])
            return
        name = "numbers"
        while name in self.origin or name in self.pooled:
            name += "_"
        self.pooled[name] = list(dict.fromkeys(names))
        self.runs.append([(name, layer.dim)])

    def grow(self, schema: Schema) -> None:
        """Maps the columns of a later fit back to the places and units that the weights know."""
        take, gain, offset = [], [], []
        tensors = [self.origin[name] for name in self.tensors]
        for old in (*self.origin.of_kind("dense"), *tensors):
            new = schema[old.name]
            for i, j in enumerate(_places(old, new)):
                (centre, spread), (new_centre, new_spread) = scaling(old, i), scaling(new, j)
                if old.kind == "dense":
                    take.append(schema.start(old.name) + j)
                gain.append(new_spread / spread)
                offset.append((new_centre - centre) / spread)
        self.float_widths = [len(take), *(output.width for output in tensors)]
        self.moved = take != list(range(sum(o.width for o in schema.of_kind("dense"))))
        self.rescaled = any(g != 1 for g in gain) or any(offset)
        self._hold("take", take if self.moved else [])
        self._hold("gain", gain if self.rescaled else [], torch.float32)
        self._hold("offset", offset if self.rescaled else [], torch.float32)

    def forward(self, batch: Batch) -> list[Tensor]:
        dense = batch.dense
        if self.moved:
            dense = dense.index_select(1, self.take)
        floats = [dense, *(batch.extras[name].unsqueeze(-1).flatten(1) for name in self.tensors)]
        if self.rescaled:
            gains, offsets = (each.split(self.float_widths) for each in (self.gain, self.offset))
            floats = [x * g + o for x, g, o in zip(floats, gains, offsets, strict=True)]
        parts = []
        if self.counts:
            groups = floats[0].index_select(1, self.columns).split(self.counts, 1)
            parts = [layer(x).flatten(1) for layer, x in zip(self.embeddings, groups, strict=True)]
        return parts + floats + [_summarize(batch.extras[name]) for name in self.sequences]


def warn_of_new_columns(old: Schema, new: Schema) -> None:
    """Says which dense columns a grown encoder does not read."""
    for output in old.of_kind("dense"):
        if not output.passthrough and (gained := new[output.name].width - output.width) > 0:
            warnings.warn(
                f"Feature {output.name!r} gained {gained} columns, which the encoder leaves out so "
                "that output_dim stays as it is. Give the feature as ids, whose table grows, or "
                "make a new encoder.",
                stacklevel=3,
            )


def _assign(
    schema: Schema, numbers: Numbers
) -> list[tuple[NumberEmbedding, list[tuple[Output, int]]]]:
    """Each embedding with its columns. Features that name equal templates share one call."""
    outputs = [o for o in schema.of_kind("dense") if not o.passthrough]
    measured = {o.name: [i for i, knots in enumerate(o.knots) if _spans(knots)] for o in outputs}
    named, default = (numbers, DEFAULT_NUMBERS) if isinstance(numbers, Mapping) else ({}, numbers)
    for name in named:
        if name not in measured or not any(schema[name].knots):
            hint = suggest(name, [o.name for o in outputs if any(o.knots)])
            raise OptionError(f"Encoder: numbers names {name!r}, which holds no numbers. {hint}")
    groups: dict[Any, tuple[NumberEmbedding, list[tuple[Output, int]]]] = {}
    for output in outputs:
        layer = named.get(output.name, default if output.width <= _WIDEST_EMBEDDED else None)
        if layer is not None and measured[output.name]:
            columns = groups.setdefault(_identity(layer), (layer, []))[1]
            columns += [(output, i) for i in measured[output.name]]
    return list(groups.values())


def _identity(value: Any) -> Any:
    if isinstance(value, NumberEmbedding):
        return type(value), _identity(list(value.options.values()))
    return tuple(map(_identity, value)) if isinstance(value, list) else value


def _spans(knots: tuple[float, ...]) -> bool:
    return len(knots) > 1 and bool(np.float32(knots[0]) < np.float32(knots[-1]))


def _places(old: Output, new: Output) -> list[int]:
    """Where each column of ``old`` lies in ``new``."""
    if (old.width, old.columns) == (new.width, new.columns):
        return list(range(old.width))
    places = {column: i for i, column in enumerate(new.columns)}
    return [places[column] for column in old.columns]


def _summarize(sequence: Any) -> Tensor:
    """The mean, standard deviation, last value and log length of each row; zeros if empty."""
    values, lengths = sequence.values().float(), sequence.lengths().long()
    ends = lengths.cumsum(0)
    rows = bag_of_each_value(ends, values)
    counts = lengths.to(values.dtype)
    zeros, divisor = torch.zeros_like(counts), counts.clamp(min=1)
    mean = zeros.scatter_add(0, rows, values) / divisor
    variance = zeros.scatter_add(0, rows, (values - mean[rows]).square()) / divisor
    last = torch.cat([values.new_zeros(1), values])[torch.where(lengths > 0, ends, 0)]
    return torch.stack([mean, variance.sqrt(), last, (counts + 1).log()], 1)
