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
