"""Grouped lags and rolling statistics, and parts of dates, against Polars."""

import math

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import torch

import pdp
from benchmarks.harness import Result, race

ROWS_PER_ENTITY = 100


def sales(rows: int) -> pa.Table:
    """Daily values of `rows / 100` shops, in order of time."""
    shops = max(rows // ROWS_PER_ENTITY, 1)
    day, shop = np.divmod(np.arange(rows), shops)
    rng = np.random.default_rng(0)
    return pa.table(
        {
            "shop": pa.array([f"shop{n}" for n in rng.permutation(shops)]).take(shop),
            "at": np.datetime64("2024-01-01", "us") + day * np.timedelta64(1, "D"),
            "sales": rng.gamma(2, 50, rows),
        }
    )


def polars_series(frame: pl.DataFrame, center: float, spread: float, how: str) -> torch.Tensor:
    """The same seven columns. "sort" and "order_by" take any order; "sorted" trusts the input's."""
    earlier = pl.col("sales").shift(1)
    raw = {
        "lag_1": earlier,
        "lag_7": pl.col("sales").shift(7),
        "mean": earlier.rolling_mean(7, min_samples=1),
        "std": earlier.rolling_std(7, min_samples=2),
    }
    query, restored = frame.lazy(), []
    if how == "sort":
        query, restored = query.with_row_index().sort("shop", "at"), ["index"]
    order = "at" if how == "order_by" else None
    query = query.select(*restored, **{n: e.over("shop", order_by=order) for n, e in raw.items()})
    query = query.sort("index") if restored else query
    levels = (pl.col("lag_1", "lag_7", "mean") - center) / spread
    # No value is missing here, so the window is short exactly where the longest lag is.
    flags = pl.col("lag_1", "lag_7").is_null().name.suffix("?"), pl.col("lag_7").is_null()
    query = query.select(levels, pl.col("std") / spread, flags[0], short=flags[1])
    found = query.select(pl.all().cast(pl.Float32).fill_null(0)).collect()
    return torch.from_numpy(found.to_numpy(order="c", writable=True))


def series_result(name: str, table: pa.Table, ways: list[str], target: float) -> Result:
    feature = pdp.TimeSeriesFeature(
        sort_by="at", group_by="shop", lags=[1, 7], rolling_stats=["mean", "std"], window=7
    )
    pre, frame = pdp.Preprocessor({"sales": feature}).fit(table), pl.from_arrow(table)
    scales = pre.statistics("sales")["center"], pre.statistics("sales")["spread"]
    peers = {f"Polars, {how}": lambda how=how: polars_series(frame, *scales, how) for how in ways}
    for peer in peers.values():
        torch.testing.assert_close(peer(), pre(table).dense, rtol=1e-5, atol=1e-5)
    costs = race({"pdp": lambda: pre(table), **peers})
    return Result(f"series, {name}", costs, target=target, rows=len(table))


def dates_result(rows: int) -> Result:
    seconds = np.random.default_rng(0).integers(1.5e9, 1.8e9, rows)
    table = pa.table({"at": pc.strftime(pa.array(seconds, pa.timestamp("s")), "%F %T")})
    feature = pdp.DateFeature(parts=["month", "weekday", "hour"])
    pre, frame = pdp.Preprocessor({"at": feature}).fit(table), pl.from_arrow(table)
    when, columns = pl.col("at").dt, {}
    for part, period in ((when.month(), 12), (when.weekday() - 1, 7), (when.hour(), 24)):
        angle = part.cast(pl.Float32) * (math.tau / period)
        columns |= {f"sin{period}": angle.sin(), f"cos{period}": angle.cos()}
    query = frame.lazy().select(pl.col("at").str.to_datetime("%F %T")).select(**columns)

    def peer() -> torch.Tensor:
        return torch.from_numpy(query.collect().to_numpy(order="c", writable=True))

    torch.testing.assert_close(peer(), pre(table).dense, rtol=1e-5, atol=1e-5)
    return Result("dates from text", race({"pdp": lambda: pre(table), "Polars": peer}), rows=rows)


def run(rows: int) -> list[Result]:
    table = sales(rows)
    shuffled = table.take(np.random.default_rng(1).permutation(rows))
    return [
        series_result("rows in order of time", table, ["sorted", "order_by", "sort"], 1.5),
        series_result("shuffled rows", shuffled, ["order_by", "sort"], 1.5),
        dates_result(rows),
    ]
