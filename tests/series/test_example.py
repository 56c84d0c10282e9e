import runpy
from pathlib import Path

import numpy as np
import pandas as pd

EXAMPLE = Path(__file__).parents[2] / "examples" / "bike_forecast.py"


def test_the_forecast_beats_last_week_on_made_up_rentals(tmp_path):
    rng = np.random.default_rng(0)
    at = pd.date_range("2020-01-01", periods=1500, freq="h")
    usual = 200 + 150 * np.sin(at.hour / 24 * 2 * np.pi) + 50 * (at.day_of_week < 5)
    hours = {"dteday": at.date, "hr": at.hour, "workingday": 1 * (at.day_of_week < 5)}
    frame = pd.DataFrame(hours | {"cnt": rng.normal(usual, 15).round()})
    frame[rng.random(1500) > 0.01].to_csv(tmp_path / "hour.csv", index=False)
    baseline, *models = runpy.run_path(EXAMPLE)["main"](str(tmp_path / "hour.csv")).values()
    assert max(models) < baseline


def test_the_recommender_beats_the_most_popular_on_made_up_purchases(tmp_path, capsys):
    rng = np.random.default_rng(0)
    households = rng.integers(0, 30, 3000)
    log = {
        "household_id": households,
        "product_id": 1000 + households * 5 + rng.integers(0, 5, 3000),
        "transaction_timestamp": pd.date_range("2017-01-01", "2017-03-15", periods=3000),
    }
    pd.DataFrame(log).to_parquet(tmp_path / "log.parquet")
    main = runpy.run_path(str(EXAMPLE.with_name("next_item.py")))["main"]
    for rates in main(str(tmp_path / "log.parquet")):
        assert rates["the model"] > 0.9 > 0.2 > rates["the most popular"]
    assert str(1000 + households[-1] * 5) in capsys.readouterr().out
