"""One case for each public module, for the tests that all of them must pass."""

import copy
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import pdp
from pdp import nn
from pdp.nn import series
from tests.nn.helpers import EVERY_KIND, full_encoder, random_batch, shake

KDP_MODELS = Path(__file__).parents[1] / "kdp" / "models"
# The columns differ in their number of knots, so the shorter one is padded with infinity.
KNOTS = [[-2, -0.3, 0.1, 0.7, 2], [-1, 1]]


def rows(count, cities, seed):
    rng = np.random.default_rng(seed)
    return {
        "price.net": rng.lognormal(seed, 1, count).tolist(),
        "age": rng.integers(18, 30 + 20 * seed, count).tolist(),
        "city": [cities[i % len(cities)] for i in range(count)],
        "tags": [cities[: i % 3] for i in range(count)],
    }


ROWS, LATER_ROWS = rows(20, ["Oslo", "Lima"], 0), rows(30, ["Baku", "Pune", "Oslo"], 1)
FEATURES = {"price.net": "numerical", "age": "numerical", "city": "categorical", "tags": "list"}


@cache
def _fitted(grown):
    pre = pdp.Preprocessor(FEATURES).fit(ROWS)
    return pre.partial_fit(LATER_ROWS) if grown else pre


def fitted(*, grown=False):
    return copy.deepcopy(_fitted(grown))


def blank_model(pre):
    return pdp.PreprocessingModel(pre, blocks=[nn.GatedLinearUnit()], token_dim=4, output="keyed")


def routed_encoder(pre):
    routed = nn.MixtureOfExperts(experts=3, routing={"age": {0: 1, 2: 2}, "city": 1})
    return nn.Encoder(pre.schema, blocks=[nn.Group(["age", "city"], [routed])], token_dim=4)


@dataclass
class Case:
    """How to make a module and its input.

    Attributes:
        make: Makes a new module, on the default device.
        example: Makes an input.
        history: Makes the module that was trained and saved, where ``make`` would not.
    """

    make: Callable
    example: Callable
    history: Callable | None = None

    def trained(self, seed=1):
        torch.manual_seed(seed)
        return shake((self.history or self.make)()).eval()

    def outputs(self, module):
        with torch.device("cpu"):
            example = self.example()
        torch.manual_seed(0)  # The pretrainer draws its views at random.
        return tree_leaves(module(example))


def floats(*shape):
    return lambda: torch.randn(shape, generator=torch.Generator().manual_seed(0))


def kdp_rows():
    return json.loads((KDP_MODELS / "rows.json").read_text())


NUMBERS, TOKENS, SERIES = floats(6, 2), floats(6, 3, 4), floats(2, 16, 2)
LAYERS = [
    Case(lambda: nn.LinearEmbedding(2), NUMBERS),
    Case(lambda: nn.PeriodicEmbedding(2), NUMBERS),
    Case(lambda: nn.PiecewiseLinearEmbedding(KNOTS, bins=3), NUMBERS),
    Case(lambda: nn.DualBranchEmbedding(KNOTS), NUMBERS),
    Case(lambda: nn.CombinedEmbedding([nn.PiecewiseLinearEmbedding(KNOTS)]), NUMBERS),
    Case(lambda: nn.GlobalEmbedding(nn.DualBranchEmbedding(KNOTS)), NUMBERS),
    Case(lambda: nn.GatedLinearUnit(4), TOKENS),
    Case(lambda: nn.GatedResidualNetwork(4), TOKENS),
    Case(lambda: nn.VariableSelection(4, 3), TOKENS),
    Case(lambda: nn.TabularAttention(4), TOKENS),
    Case(lambda: nn.TransformerBlock(4), TOKENS),
    Case(lambda: nn.MultiResolutionAttention(4, 3, numeric=[2]), TOKENS),
    Case(lambda: nn.MixtureOfExperts(4, 3, routing={0: 3, 1: {1: 1, 2: 2}, 2: 0}), TOKENS),
    Case(lambda: routed_encoder(_fitted(False)).blocks[0], floats(6, 4, 4)),
    Case(lambda: series.Differences(), SERIES),
    Case(lambda: series.ExponentialAverage([3]), SERIES),
    Case(lambda: series.FFTFeatures(taper="hann"), SERIES),
    Case(lambda: series.FillGaps(), SERIES),
    Case(lambda: series.Lags([1, 3]), SERIES),
    Case(lambda: series.Rolling(series.WindowStats(), 4), SERIES),
    Case(lambda: series.SeasonalDecomposition(4), SERIES),
    Case(lambda: series.WaveletTransform("db2"), SERIES),
    Case(lambda: series.WindowStats(), SERIES),
]
CASES = {type(case.make()).__name__: case for case in LAYERS} | {
    "Encoder": Case(full_encoder, lambda: random_batch(EVERY_KIND, 6)),
    "Encoder without weights": Case(
        lambda: nn.Encoder(pdp.Schema([_fitted(False).schema["age"]]), numbers=None),
        lambda: pdp.Preprocessor({"age": "numerical"}).fit(ROWS)(ROWS),
    ),
    "grown Encoder": Case(
        lambda: routed_encoder(_fitted(True)),
        lambda: _fitted(True)(LATER_ROWS),
        lambda: routed_encoder(_fitted(False)).grow(_fitted(True).schema),
    ),
    "ContrastivePretrainer": Case(
        lambda: nn.ContrastivePretrainer(nn.Encoder(_fitted(False).schema), hidden_dim=4),
        lambda: _fitted(False)(ROWS),
    ),
    "Preprocessor": Case(lambda: pdp.Preprocessor(FEATURES), lambda: LATER_ROWS, fitted),
    "PreprocessingModel": Case(
        lambda: blank_model(fitted(grown=True)),
        lambda: LATER_ROWS,
        lambda: blank_model(fitted()).partial_fit(LATER_ROWS),
    ),
    "KDP": Case(lambda: pdp.from_kdp(KDP_MODELS / "dict"), kdp_rows),
}
