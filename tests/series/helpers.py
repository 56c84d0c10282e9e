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


def events(rows=300, seed=0):
    """A log in order of time, with many ties, and with missing users, items and prices."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "row": np.arange(rows),
            "user": pd.array(rng.choice([1, 2, 3, 4, None], rows, p=[0.5, 0.3, 0.1, 0.05, 0.05])),
            "at": pd.Timestamp("2024") + pd.to_timedelta(np.sort(rng.integers(0, 90, rows)), "h"),
            "item": rng.choice([*"abcdefgh", None], rows),
            "price": np.where(np.arange(rows) % 41 == 5, np.nan, np.arange(rows) / 4),
            "bought": rng.random(rows) < 0.6,
        }
    ).astype({"user": "Int64"})


def _history(**options):
    return pdp.HistoryFeature(group_by="user", sort_by="at", **{"max_length": 5} | options)


FEATURES_OF_EVENTS = {
    "row": "passthrough",
    "item": "categorical",
    "last": _history(column="item", shared="item"),
    "recent": _history(column="item", shared="item", within="6h", max_length=9),
    "prices": _history(column="price", numeric=True),
    "purchases": _history(column="item", shared="item", where="bought"),
    "paid": _history(column="price", numeric=True, where="bought"),
    "ages": _history(time_since=True, where="bought"),
    "delayed": _history(column="row", numeric=True, horizon="4h"),
}


def assert_histories(pre, batch, log):
    """Compares each history with a plain loop over the log."""
    log = log.assign(at=(log["at"] - log["at"].min()).dt.total_seconds())
    records = log.astype(object).where(log.notna(), None).to_dict("records")
    rows, ids = {row["row"]: row for row in records}, pre.vocabulary("item") | {None: 1}
    for name, spec in pre.features.items():
        if spec.kind != "history":
            continue
        expected = []
        for row in (rows[number] for number in batch["row"].tolist()):
            values, least = [], 1 if spec.horizon == 1 else 4 * 3600
            for event in reversed(records if row["user"] else []):
                age = row["at"] - event["at"]
                if len(values) == spec.max_length or (spec.within and age > 6 * 3600):
                    break
                if (
                    age >= least
                    and event["user"] == row["user"]
                    and (not spec.where or event["bought"])
                ):
                    values.insert(0, age if spec.time_since else event[spec.column])
            expected.append([ids.get(value, 2) if spec.shared else value or 0 for value in values])
        assert batch[name].tolist() == expected, name
