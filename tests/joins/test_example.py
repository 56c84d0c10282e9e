import runpy
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

EXAMPLE = Path(__file__).parents[2] / "examples" / "complete_journey.py"


def test_the_model_learns_from_a_side_table_of_made_up_groceries(tmp_path):
    rng, rows, products = np.random.default_rng(0), 12_000, np.arange(3000)
    bought = rng.choice(products, rows)
    seconds = rng.integers(0, 365 * 86_400, rows)
    tables = {
        "transactions": {
            "household_id": rng.integers(0, 30, rows),
            "store_id": rng.integers(0, 5, rows),
            "product_id": bought,
            "quantity": rng.integers(0, 4, rows),
            "sales_value": rng.gamma(2, 2, rows),
            "retail_disc": bought % 2 * 0.5,
            "transaction_timestamp": np.datetime64("2017-01-01T00:00:00") + seconds,
        },
        "products": {
            "product_id": products,
            "manufacturer_id": products % 7,
            "product_category": [f"aisle {product % 6}" for product in products],
            "brand": np.where(products % 2, "Private", "National"),
        },
        "households": {"household_id": [1, 2], "age": ["19-24", "65+"], "income": ["low", "high"]},
    }
    for name, columns in tables.items():
        pq.write_table(pa.table(columns), tmp_path / f"{name}.parquet")
    assert runpy.run_path(EXAMPLE)["main"](tmp_path)["the model"] > 0.95
