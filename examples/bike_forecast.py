"""Forecasts hourly bike rentals, one hour ahead and then a whole day ahead.

Usage: python examples/bike_forecast.py hour.csv

The file is hour.csv of the UCI Bike Sharing data (Fanaee-T and Gama, 2013). 165 of its hours have
no row, so the lags count time and not rows. The last fifth of the rows is held out.
"""

import sys
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc
import torch
from pyarrow import csv

import pdp

FEATURES = {
    "cnt": pdp.TimeSeriesFeature(
        sort_by="at",
        lags=["1h", "2h", "3h", "23h", "24h", "25h", "167h", "168h", "169h"],
        rolling_stats=["mean", "std"],
        window=["24h", "7d"],
        fill="forward",
    ),
    "at": pdp.DateFeature(parts=["hour:one_hot", "weekday", "month"]),
    "workingday": pdp.NumericalFeature(scale=None),
}
Model = Callable[[pdp.Batch], torch.Tensor]


def read_hours(path: str) -> pa.Table:
    table = csv.read_csv(path)
    hours = pc.multiply(table["hr"], 3600).cast(pa.duration("s"))
    at = pc.add(table["dteday"].cast(pa.timestamp("s")), hours)
    return table.select(["workingday", "cnt"]).append_column("at", at)


def train(pre: pdp.Preprocessor, past: pa.Table, epochs: int) -> Model:
    layers = torch.nn.Sequential(
        torch.nn.Linear(len(pre.schema.dense_columns), 128),
        torch.nn.ReLU(),
        torch.nn.Linear(128, 1),
    )
    fitted = pre.statistics("cnt")

    def predict(batch: pdp.Batch) -> torch.Tensor:
        return layers(batch.dense)[:, 0] * fitted["spread"] + fitted["center"]

    loader = pdp.Loader(past, pre, 128, shuffle=True)
    optimizer = torch.optim.AdamW(layers.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * len(loader))
    for epoch in range(epochs):
        loader.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            (predict(batch) - batch.labels).abs().mean().backward()
            optimizer.step()
            schedule.step()
    layers.requires_grad_(False)
    return lambda batch: predict(batch).clamp(min=0)


def forecast_by_day(
    pre: pdp.Preprocessor, model: Model, past: pa.Table, future: pa.Table
) -> torch.Tensor:
    """Forecasts 24 rows at a time, each from the forecasts before it."""
    stream, forecasts = pre.stream(), []
    for start in range(0, len(future), 24):
        day, imagined = future.slice(start, 24), stream.copy()
        for row in day.drop_columns("cnt").to_pylist():
            forecasts.append(model(imagined.peek(row | {"cnt": None})).item())
            imagined.prime(row | {"cnt": forecasts[-1]})
        stream.prime(day)
    return torch.tensor(forecasts)


def main(path: str, epochs: int = 10) -> dict[str, float]:
    torch.manual_seed(0)
    hours = read_hours(path)
    cut = len(hours) * 4 // 5
    past, future = hours[:cut], hours[cut:]
    pre = pdp.Preprocessor(FEATURES, label="cnt").fit(past)
    model = train(pre, past, epochs)

    held_out = pre(future)
    last_week = pdp.TimeSeriesFeature(sort_by="at", lags=["7d"], fill="forward", scale=None)
    baseline = pdp.Preprocessor({"cnt": last_week}).fit(past)
    forecasts = {
        "same hour last week": baseline(future)["cnt"][:, 0],
        "model, one hour ahead": model(held_out),
        "model, 1 to 24 hours ahead": forecast_by_day(pre, model, past, future),
    }
    errors = {name: (own - held_out.labels).abs().mean().item() for name, own in forecasts.items()}
    print(f"Mean absolute error over the last {len(future):,} of {len(hours):,} hours:")
    for name, error in errors.items():
        print(f"  {name:<28}{error:6.1f} rentals")
    return errors


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
