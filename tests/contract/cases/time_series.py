from datetime import datetime, timedelta

from pdp import TimeSeriesFeature
from tests.contract.case import ROWS, Case, numbers, with_gaps

HOURS = [i // 2 + i // 14 for i in range(ROWS)]
COLUMNS = {
    "x": with_gaps(numbers()),
    "shop": with_gaps(["a", "a shop with a long name"] * (ROWS // 2 - 2) + ["new", "a"] * 2, 19),
    "hour": HOURS,
    "y": numbers(1),
    "at": [str(datetime(2021, 3, 25) + timedelta(hours=hour)) for hour in HOURS],
}
BY_HOUR = {"column": "x", "sort_by": "hour", "group_by": "shop"}
BY_TIME = {"column": "x", "sort_by": "at", "group_by": "shop"}

CASES = [
    Case(
        "time series",
        {
            "x": TimeSeriesFeature(**BY_HOUR, lags=[1, 7], rolling_stats=["mean", "std", "median"]),
            "shop": "categorical",
            "timed": TimeSeriesFeature(
                **BY_TIME,
                lags=["3h"],
                rolling_stats=["sum", "max", "slope"],
                window="6h",
                differences=["2h"],
                exponential_averages=[5, "4h"],
                fill="forward",
            ),
            "picked": TimeSeriesFeature(**BY_HOUR, lags="auto", max_lag=6, lag_count=2),
            "unsorted": TimeSeriesFeature(column="x", moving_averages=[3], include_current=True),
        },
        COLUMNS,
    ),
    Case(
        "time series windows",
        {
            "raw": TimeSeriesFeature(**BY_HOUR, output="window", window=4),
            "x": TimeSeriesFeature(
                **BY_TIME,
                window="8h",
                step="1h",
                fft="dominant",
                wavelet="db2",
                decompose="additive",
                period=3,
            ),
        },
        COLUMNS,
        label="y",
    ),
]
