"""The two synthetic benchmark tables, seeded, as Parquet and CSV.

clicks: the shape of the Criteo display-ads log. A label, 13 heavy-tailed counts
with gaps (I1..I13) and 26 eight-digit hex categories (C1..C26) whose
cardinalities run from 3 to ten million, drawn Zipf-like.
orders: a mixed table. Numbers, categories, a timestamp as text, free text and a
list of item ids (Parquet only).
"""

import os
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

NUMBERS = [f"I{i}" for i in range(1, 14)]
CATEGORIES = [f"C{i}" for i in range(1, 27)]
ORDER_NUMBERS = ["age", "income", "price", "quantity"]
ORDER_CATEGORIES = ["country", "city", "user"]
CARDINALITIES = [
    1460, 583, 10_000_000, 2_200_000, 305, 24, 12_517, 633, 3, 93_145, 5683, 8_300_000, 3194,
    27, 14_992, 5_400_000, 10, 5652, 2173, 4, 7_000_000, 18, 15, 286_181, 105, 142_572,
]  # fmt: skip


def zipf(rng: np.random.Generator, size: int, rows: int) -> np.ndarray:
    """Ranks in [0, size) with probability falling as 1/rank."""
    return np.minimum(np.exp(rng.random(rows) * np.log(size + 1)).astype(np.int64) - 1, size - 1)


def hex_ids(ranks: np.ndarray, salt: int) -> pl.Series:
    scrambled = ((ranks + salt * 7919) * 2654435761 % 2**32).astype(">u4")
    digits = np.frombuffer(scrambled.tobytes().hex().encode(), dtype="S8")
    return pl.Series(digits).cast(pl.String)


def with_gaps(rng: np.random.Generator, column: pl.Series, share: float) -> pl.Series:
    return column.scatter(np.flatnonzero(rng.random(len(column)) < share), None)


def clicks(rng: np.random.Generator, rows: int) -> pl.DataFrame:
    columns = {"label": pl.Series((rng.random(rows) < 0.26).astype(np.int8))}
    for i in range(1, 14):
        counts = pl.Series(rng.lognormal(i % 5, 1.5, rows).astype(np.int64))
        columns[f"I{i}"] = with_gaps(rng, counts, 0.1 * (i % 5))
    for i, size in enumerate(CARDINALITIES, 1):
        ids = hex_ids(zipf(rng, size, rows), i)
        columns[f"C{i}"] = with_gaps(rng, ids, 0.3 if i % 6 == 0 else 0.0)
    return pl.DataFrame(columns)


def lists(lengths: np.ndarray, values: pa.Array) -> pl.Series:
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return pl.Series(pa.LargeListArray.from_arrays(offsets, values))


def orders(rng: np.random.Generator, rows: int) -> pl.DataFrame:
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = pa.array(["".join(rng.choice(letters, rng.integers(2, 11))) for _ in range(30_000)])
    word_counts, item_counts = rng.integers(3, 30, rows), rng.poisson(12, rows)
    seconds = 1_600_000_000 + rng.integers(0, 10**8, rows)
    review = lists(word_counts, words.take(zipf(rng, len(words), word_counts.sum())))
    return pl.DataFrame(
        {
            "label": (rng.random(rows) < 0.1).astype(np.int8),
            "age": with_gaps(rng, pl.Series(rng.normal(41, 13, rows).round()), 0.05),
            "income": with_gaps(rng, pl.Series(rng.lognormal(10.5, 0.8, rows).round(2)), 0.1),
            "price": rng.gamma(2, 30, rows).round(2),
            "quantity": rng.poisson(2, rows),
            "country": "country-" + pl.Series(zipf(rng, 60, rows)).cast(pl.String),
            "city": "city-" + pl.Series(zipf(rng, 5000, rows)).cast(pl.String),
            "user": "user-" + pl.Series(zipf(rng, 2_000_000, rows)).cast(pl.String),
            "ordered_at": pl.from_epoch(pl.Series(seconds), "s").dt.strftime("%Y-%m-%d %H:%M:%S"),
            "review": review.list.join(" "),
            "history": lists(item_counts, pa.array(zipf(rng, 500_000, item_counts.sum()))),
        }
    )


def table_path(name: str, rows: int, suffix: str = "parquet") -> Path:
    """The file of "clicks" or "orders", which is written the first time it is asked for."""
    folder = Path(os.environ.get("PDP_BENCH_DATA", Path(__file__).parent.parent / "build/tables"))
    path = folder / f"{name}-{rows}.{suffix}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        table = {"clicks": clicks, "orders": orders}[name](np.random.default_rng(0), rows)
        scratch = path.with_suffix(f".{os.getpid()}")
        if suffix == "parquet":
            table.write_parquet(scratch, row_group_size=131_072)
        else:
            table.drop("history", strict=False).write_csv(scratch)
        scratch.replace(path)
    return path
