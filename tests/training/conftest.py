import numpy as np
import pandas as pd
import pytest
import torch

import pdp
from pdp.training import trainer


@pytest.fixture(scope="package", autouse=True)
def little_work():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "_WORK", 2.0)
        yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="package")
def loans():
    random, rows = np.random.default_rng(0), 500
    x, city = random.normal(size=rows), random.choice(["Oslo", "Rome", "Bern"], rows)
    signal = x + (city == "Rome")
    return pd.DataFrame(
        {
            "x": x,
            "city": city,
            "noise": random.normal(size=rows),
            "day": pd.date_range("2024-01-01", periods=rows).strftime("%Y-%m-%d"),
            "default": np.where(signal + random.normal(0, 0.3, rows) > 0.5, "yes", "no"),
            "price": 1e9 + 1000 * signal,
        }
    )


@pytest.fixture(scope="package")
def classifier(loans, little_work):
    return pdp.train(loans[:400], label="default", exclude="price")


@pytest.fixture(scope="package")
def regressor(loans, little_work):
    return pdp.train(loans[:400], label="price", exclude=["default", "day"])
