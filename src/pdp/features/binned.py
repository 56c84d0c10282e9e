"""Numbers as the ids of their bins."""

import math
import warnings
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdp.features.base import Context, Parts, Stage
from pdp.features.one_hot import one_hot, one_hot_output
from pdp.features.state import State, histogram_state
from pdp.ops.numbers import bucketize
from pdp.ops.program import Kernel, Step
from pdp.packing.inputs import Form
from pdp.schema import UNKNOWN_ID, Output
from pdp.stats.histogram import Histogram, Histograms

_FIRST_BIN = UNKNOWN_ID + 1


def _fitted_edges(histogram: Histogram, bins: int, binning: str) -> list[float]:
    if len(histogram.counts) < 2:
        return []
    if binning == "uniform":
        return np.unique(np.linspace(histogram.low[0], histogram.high[-1], bins + 1)[1:-1]).tolist()
    edges = histogram.quantiles(np.arange(bins) / bins)
    # A value that fills several bins gets one to itself, which ends at the next value.
    repeated = edges[1:][np.diff(edges) == 0]
    after = np.searchsorted(histogram.low, repeated, side="right")
    return np.union1d(edges, histogram.low[after[after < len(histogram.low)]])[1:].tolist()


class BinnedStage(Stage[Any]):
    """Runs each ``NumericalFeature`` that has bins. ``partial_fit`` does not move the edges."""

    def __init__(self, features: Mapping[str, Any], context: Context) -> None:
        ordered = sorted(features.items(), key=lambda item: item[1].output == "one_hot")
        super().__init__(dict(ordered), context)
        self.inputs = [self.read(Form.NUMBER)]
        self._plain = sum(feature.output == "id" for feature in features.values())
        self._histograms: Histograms | None = None
        self.fitted = self._given = all(isinstance(f.bins, tuple) for f in features.values())
        if self._given:
            self._set_edges([feature.bins for feature in self.features.values()])

    def _set_edges(self, edges: Sequence[Sequence[float]]) -> None:
        self._edges_of = dict(zip(self.features, map(list, edges), strict=True))
        flat, ends = [edge for own in edges for edge in own], accumulate(map(len, edges))
        self.edges = torch.tensor(flat, dtype=torch.float64, device="cpu")
        self.offsets = torch.tensor([0, *ends], device="cpu")
        self._cardinalities = [_FIRST_BIN + len(own) + 1 for own in edges]

    def _ranges(self, name: str) -> list[tuple[float, float]]:
        return list(pairwise([-math.inf, *self._edges_of[name], math.inf]))

    def summarize(self, *tensors: Tensor) -> Histograms:
        return Histograms.of(tensors[0])

    def absorb(self, statistic: Histograms) -> bool:
        if self._histograms is not None:
            self._histograms = self._histograms.merge(statistic)
            return False
        self._histograms, edges = statistic, []
        for (name, feature), histogram in zip(
            self.features.items(), statistic.columns, strict=True
        ):
            if isinstance(feature.bins, tuple):
                edges.append(list(feature.bins))
                continue
            edges.append(_fitted_edges(histogram, feature.bins, feature.binning))
            if feature.binning == "quantile" and (doubt := histogram.doubt()):
                warnings.warn(f"Feature {name!r}: {doubt}", stacklevel=2)
        self._set_edges(edges)
        return False

    def outputs(self) -> list[Output]:
        return [
            Output(name=name, kind="id", cardinality=size, table=name, oov_buckets=0)
            if feature.output == "id"
            else one_hot_output(name, 1, (f"[{low}, {high})" for low, high in self._ranges(name)))
            for (name, feature), size in zip(
                self.features.items(), self._cardinalities, strict=True
            )
        ]

    def transform(self, *tensors: Tensor) -> Parts:
        ids, plain = bucketize(tensors[0], self.edges, self.offsets), self._plain
        if plain == len(self.features):
            return Parts(ids=ids)
        dense = one_hot(ids[:, plain:], self._cardinalities[plain:])
        return Parts(dense, ids[:, :plain].contiguous() if plain else None)

    def steps(self) -> dict[str, Step]:
        edges = self.edges.split(self.offsets.diff().tolist())
        return {
            column.feature: Step(Kernel.BIN, [column], [own])
            for column, own in zip(self.inputs[0].columns, edges, strict=True)
        }

    def state(self) -> dict[str, Any]:
        seen = {} if self._histograms is None else histogram_state(self._histograms)
        return {"edges": self.edges, "offsets": self.offsets, **seen}

    def restore(self, state: State) -> None:
        flat = state.tensor("edges", torch.float64, None).tolist()
        offsets = state.offsets("offsets", len(self.features), len(flat)).tolist()
        edges = [flat[start:stop] for start, stop in pairwise(offsets)]
        state.require(all(own == sorted(own) for own in edges), "edges", "does not rise")
        self._set_edges(edges)
        if not self._given or "buckets" in state:
            self._histograms = state.histograms(len(self.features))

    def histogram(self, name: str) -> Histogram | None:
        if self._histograms is None:
            return None
        return self._histograms.columns[list(self.features).index(name)]

    def invert(self, name: str, output: Tensor) -> list[Any]:
        """The middle of each bin, whose outer ends are the fitted extremes."""
        edges, histogram = self._edges_of[name], self.histogram(name)
        seen = histogram.quantiles([0, 1]).tolist() if histogram and histogram.count else []
        known = edges + seen or [0.0]
        bounds = pairwise([min(known), *edges, max(known)])
        middles = {id_: (a + b) / 2 for id_, (a, b) in enumerate(bounds, _FIRST_BIN)}
        ids = output if self.features[name].output == "id" else output.argmax(1) + 1
        return [middles.get(id_) for id_ in ids.tolist()]

    def describe(self, name: str) -> dict[str, Any]:
        facts: dict[str, Any] = {"edges": list(self._edges_of[name])}
        if self._histograms is not None and (histogram := self.histogram(name)):
            rows, error = self._histograms.rows, histogram.rank_error
            facts |= {"rows": rows, "missing": rows - histogram.count, "rank_error": error}
        return facts
