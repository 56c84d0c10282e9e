import csv
import datetime as dt
import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import pdp
from pdp.inference.advice import infer_features
from pdp.sources.opening import open_data

WORDS = ["late", "box", "good", "broken", "price", "again", "never", "fast", "thanks", "size"]


def infer(data, declared=None, labels=()):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return infer_features(open_data(data), declared or {}, labels)


def choice(values, name="x"):
    """The feature for a column, or None if it is dropped."""
    return infer({name: values, "other": np.arange(len(values)) + 0.5})[0].get(name)


def orders(rows=300, seed=0):
    """A column of every kind, as plain values."""
    rng = np.random.default_rng(seed)

    def some(values, least, most):
        return [rng.choice(values, n).tolist() for n in rng.integers(least, most + 1, rows)]

    days = rng.integers(0, 900, rows).tolist()
    return {
        "id": list(range(1, rows + 1)),
        "price": np.round(rng.lognormal(3, 1, rows), 2).tolist(),
        "age": [None if i % 9 == 0 else int(v) for i, v in enumerate(rng.integers(18, 90, rows))],
        "size": rng.integers(1, 6, rows).tolist(),
        "member": (rng.random(rows) < 0.4).tolist(),
        "city": rng.choice(["Oslo", "New York", "NA", "São Paulo"], rows).tolist(),
        "zip": rng.choice(["00123", "04510", "90210"], rows).tolist(),
        "buyer": (2**62 + rng.integers(0, 50, rows)).tolist(),
        "day": [dt.date(2020, 1, 1) + dt.timedelta(n) for n in days],
        "review": [" ".join(words) for words in some(WORDS, 3, 9)],
        "tags": some(["red", "blue", "big", "new"], 0, 3),
        "history": some(np.arange(100, 140), 1, 5),
        "embedding": np.round(rng.normal(size=(rows, 4)), 3).tolist(),
        "currency": ["EUR"] * rows,
        "note": [None] * rows,
        "bought": rng.integers(0, 2, rows).tolist(),
    }


def write_csv(path, columns, delimiter=",", decimal="."):
    def cell(value):
        if isinstance(value, float):
            return str(value).replace(".", decimal)
        return json.dumps(value) if isinstance(value, list) else value

    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(columns)
        writer.writerows(zip(*(map(cell, own) for own in columns.values()), strict=True))
    return path


def forms(columns, folder):
    """The same table in each container and file format."""
    table = pa.table(columns)
    pq.write_table(table, folder / "t.parquet", row_group_size=70)
    lines = (json.dumps(row, default=str) + "\n" for row in table.to_pylist())
    (folder / "t.jsonl").write_text("".join(lines))
    (folder / "parts").mkdir()
    for start in range(0, len(table), 110):
        part = table.slice(start, 110).to_pydict()
        write_csv(folder / "parts" / f"{start:05}.csv", part)
    return {
        "arrow": table,
        "rows": table.to_pylist(),
        "pandas": pd.DataFrame(columns).astype({"city": "category"}),
        "polars": pl.from_arrow(table),
        "parquet": folder / "t.parquet",
        "jsonl": folder / "t.jsonl",
        "csv": write_csv(folder / "t.csv", columns),
        "european": pdp.Source(write_csv(folder / "e.csv", columns, ";", ",")),
        "folder": folder / "parts",
    }
