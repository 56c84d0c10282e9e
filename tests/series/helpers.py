import numpy as np
import pandas as pd

import pdp
from pdp.features.series.statistics import STATISTICS

KEYS = {"sort_by": "at", "group_by": "shop"}
EVERY_STAT = [name for name in STATISTICS if name not in ("quantile", "autocorrelation")]
EVERY_STAT += ["median", "quantile_05", "autocorrelation_lag_2"]


def sales(rows=400, shops=3, missing=0.1, seed=0):
    """Hourly rows in order of time, with absent hours and missing values."""
    rng = np.random.default_rng(seed)
    slots = np.sort(rng.choice(rows * 4 // 3, rows, replace=False))
    return pd.DataFrame(
        {
            "shop": [f"shop {slot % shops}" for slot in slots],
            "at": pd.Timestamp("1969-12-29") + pd.to_timedelta(slots // shops, "h"),
            "x": np.where(rng.random(rows) < missing, np.nan, rng.normal(10, 3, rows)),
        }
    )


def fit(frame, **options):
    return pdp.Preprocessor({"x": pdp.TimeSeriesFeature(**KEYS | options)}).fit(frame)


def columns(frame, **options):
    """The raw outputs by name, with -99 for what is imputed."""
    pre = fit(frame, **{"scale": None, "impute": -99} | options)
    names = [name.removeprefix("x.") for name in pre.schema.dense_columns]
    return pd.DataFrame(pre(frame).dense.double().numpy(), frame.index, names)


def assert_close(found, expected, stand_in=-99):
    np.testing.assert_allclose(
        found, np.nan_to_num(np.asarray(expected, float), nan=stand_in), rtol=1e-6, atol=1e-6
    )


def everything(**keys):
    """Features that use every operation, by rows and by time."""
    specs = [
        {"lags": [1, 7], "rolling_stats": EVERY_STAT, "window": [6, "9h"]},
        {"lags": ["2h"], "differences": [2, "3h"], "difference_order": 2, "fill": "forward"},
        {
            "lags": ["5h"],
            "exponential_averages": [4, "2h"],
            "fill": "rolling_mean",
            "fill_window": 3,
        },
        {"lags": [2], "moving_averages": ["4h"], "fill": "rolling_mean", "fill_window": "6h"},
        {"lags": ["1h"], "moving_averages": [3], "fill": "seasonal", "period": "4h"},
        {"rolling_stats": ["std", "iqr"], "window": [3, "5h"], "include_current": True},
        {
            "fft": "stats",
            "wavelet": "db2",
            "decompose": "additive",
            "period": 3,
            "window": 10,
            "fill": "seasonal",
        },
        {"fft": "dominant", "window": "8h", "step": "2h", "include_current": True},
        {"output": "window", "window": "3h", "step": "1h"},
    ]
    return {
        f"f{i}": pdp.TimeSeriesFeature(column="x", **KEYS | keys | spec)
        for i, spec in enumerate(specs)
    }
