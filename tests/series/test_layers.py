"""The layers against the feature, which test_windows.py holds to outside references."""

import numpy as np
import pandas as pd
import pytest
import torch

from pdp.errors import DataError, OptionError
from pdp.nn import series
from pdp.nn.series import Rolling
from tests.series.helpers import EVERY_STAT, columns

T = 24
X = torch.randn(2, T, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) + 5
X[torch.rand(X.shape, generator=torch.Generator().manual_seed(1)) < 0.15] = torch.nan

PAIRS = [
    (series.Lags([3, 1, 40]), {"lags": [3, 1, 40]}),
    (series.Differences([1, 4], order=2), {"differences": [1, 4], "difference_order": 2}),
    (series.ExponentialAverage([2, 9]), {"exponential_averages": [2, 9]}),
    (Rolling(series.WindowStats(EVERY_STAT), 9), {"rolling_stats": EVERY_STAT, "window": 9}),
    *[
        (
            Rolling(series.FFTFeatures(kind, taper="hamming"), 11),
            {"fft": kind, "fft_taper": "hamming", "window": 11},
        )
        for kind in ("amplitude", "power", "dominant", "stats")
    ],
    *[
        (
            Rolling(series.WaveletTransform("db3", keep=keep), 11),
            {"wavelet": "db3", "wavelet_keep": keep, "window": 11},
        )
        for keep in ("all", "rms", [0, 2])
    ],
    *[
        (
            Rolling(series.SeasonalDecomposition(4, method=method), 10),
            {"decompose": method, "period": 4, "window": 10},
        )
        for method in ("additive", "multiplicative")
    ],
    *[
        (
            torch.nn.Sequential(series.FillGaps(fill, **sizes), series.Lags(1)),
            {"fill": fill} | options,
        )
        for fill, sizes, options in [
            ("forward", {}, {}),
            ("seasonal", {"period": 5}, {"period": 5}),
            ("rolling_mean", {"window": 2}, {"fill_window": 2}),
        ]
    ],
]


@pytest.mark.parametrize(("layer", "options"), PAIRS)
def test_a_layer_matches_the_feature_and_looks_only_back(layer, options):
    frame = pd.DataFrame(
        {"shop": np.repeat(range(6), T), "at": np.tile(range(T), 6), "x": X.mT.flatten()}
    )
    expected = torch.tensor(columns(frame, impute=0, indicator=False, **options).to_numpy())
    expected = expected.reshape(2, 3, T, -1).transpose(1, 2).flatten(2)
    x = X.clone().requires_grad_()
    found = layer(x)
    # Before a whole window has passed, a layer counts places from the padding's start.
    start = options.get("window", 0)
    torch.testing.assert_close(found[:, start:], expected[:, start:], rtol=1e-5, atol=1e-5)
    found[:, :15].sum().backward()
    assert found.isfinite().all()
    assert x.grad.isfinite().all()
    assert x.grad[:, :14].any()
    assert not x.grad[:, 14:].any()


def test_whole_windows_and_the_current_step():
    stats = series.WindowStats(["max", "count"])
    assert stats(torch.tensor([[1, torch.nan, 3.0]]).half()).tolist() == [[3, 2]]
    assert torch.equal(Rolling(stats, T, include_current=True)(X)[:, -1], stats(X))
    nothing = torch.full((1, 2), torch.nan)
    assert series.WindowStats(["max", "count"], impute=-1)(nothing).tolist() == [[-1, 0]]
    x = torch.tensor([[1, 4, torch.inf]])
    assert series.Differences(include_current=True, impute=9)(x).tolist() == [[[9], [3], [9]]]
    assert series.ExponentialAverage(3, include_current=True)(x).tolist() == [[[1], [3], [3]]]
    assert series.FillGaps(indicator=True)(x).tolist() == [[[1, 0], [4, 0], [4, 1]]]


def test_lags_are_picked():
    x = torch.randn(4, 200, 2, generator=torch.Generator().manual_seed(0))
    x[:, ::9] += 10
    assert series.Lags.auto(x, max_lag=20, lag_threshold=0.5).lags == [9, 18]


def test_they_export_with_a_dynamic_batch():
    class Every(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(PAIRS[at][0] for at in (2, 8, 14))

        def forward(self, x):
            return torch.cat([layer(x) for layer in self.layers], -1)

    program = torch.export.export(Every(), (X,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    more = X.repeat(2, 1, 1)
    torch.testing.assert_close(program.module()(more), Every()(more))


def test_bad_options_and_inputs():
    for make in (
        lambda: series.Lags([0]),
        lambda: series.Lags([1], impute=None),
        lambda: series.Lags.auto(X),
        lambda: series.FillGaps("seasonal"),
        lambda: series.FillGaps(window=3),
        lambda: series.FillGaps("seasonal", period=2, window=3),
        lambda: series.WindowStats([]),
        lambda: series.FFTFeatures("stats", count=2),
        lambda: series.WaveletTransform(keep="most"),
        lambda: Rolling(series.Lags(1), 3),
        lambda: Rolling(series.WindowStats(), 3, include_current=2),
        lambda: series.Differences(include_current="no"),
        lambda: series.ExponentialAverage(2, include_current="no"),
        lambda: series.FillGaps(indicator="no"),
    ):
        with pytest.raises(OptionError):
            make()
    with pytest.raises(DataError, match=r"period=20.*at least 40 steps, got 24"):
        series.SeasonalDecomposition(20)(X)
    with pytest.raises(DataError, match=r"\[B, T, F\]"):
        series.Lags(1)(X[0, 0])
