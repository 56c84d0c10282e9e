"""Each event's last 50 items against Polars and DuckDB, and a stream against a dict of deques.

The log has ten events for each of the other suites' rows. No user has two events at one time, so
that the peers can count rows and need not compare times.
"""

import tempfile
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import torch

import pdp
from benchmarks.harness import Result, peak_megabytes, race

LENGTH, EVENTS_PER_USER, ITEMS = 50, 100, 100_000
STREAMED_EVENTS, ROUNDS = 20_000, 5

Lists = tuple[torch.Tensor, torch.Tensor]


def events(count: int, users: int, first: int = 0) -> pa.Table:
    """A log in order of time, in which a few items are far more popular than the rest."""
    rng = np.random.default_rng(first)
    seconds = np.arange(first, first + count) * np.timedelta64(1, "s")
    return pa.table(
        {
            "user": rng.integers(0, users, count),
            "at": np.datetime64("2024-01-01", "us") + seconds,
            "item": 10**6 + (ITEMS ** rng.random(count)).astype(np.int64),
        }
    )


def fitted(log: pa.Table) -> pdp.Preprocessor:
    history = pdp.HistoryFeature(group_by="user", sort_by="at", max_length=LENGTH)
    return pdp.Preprocessor({"item": history}).fit(log)


def with_pdp(pre: pdp.Preprocessor, log: pa.Table) -> Lists:
    lists = pre(log)["item"]
    return lists.values(), lists.lengths()


def _tensor(array: Any) -> torch.Tensor:
    # DLPack takes read-only memory without a copy or a warning.
    return torch.from_dlpack(array)


def _sorted_ids(log: pl.DataFrame, ids: pl.DataFrame) -> pl.LazyFrame:
    numbered = log.lazy().with_row_index().join(ids.lazy(), on="item", how="left")
    return numbered.sort("user", "at").with_columns(seen=pl.int_range(pl.len()).over("user"))


def polars_rolling(log: pl.DataFrame, ids: pl.DataFrame) -> Lists:
    rows = _sorted_ids(log, ids).collect()
    lists = rows.rolling("seen", period=f"{LENGTH}i", closed="left", group_by="user").agg("id")
    found = lists["id"].gather(rows["index"].arg_sort())
    values = found.explode(empty_as_null=False)
    return _tensor(values.to_numpy()), _tensor(found.list.len().cast(pl.Int32).to_numpy())


def polars_ranges(log: pl.DataFrame, ids: pl.DataFrame) -> Lists:
    """Works out each list's range among the sorted events, and gathers them all at once."""
    rows = _sorted_ids(log, ids).with_row_index("end").collect()
    spans = rows.select("end", length=pl.col("seen").clip(0, LENGTH).cast(pl.UInt32))
    spans = spans[rows["index"].arg_sort()]
    ranges = pl.int_ranges(pl.col("end") - pl.col("length"), "end", dtype=pl.UInt32)
    values = rows["id"].gather(spans.select(ranges.explode(empty_as_null=False)).to_series())
    return _tensor(values.to_numpy()), _tensor(spans["length"].cast(pl.Int32).to_numpy())


def duckdb_window(log: pa.Table, ids: pa.Table) -> Lists:
    with tempfile.TemporaryDirectory() as folder:
        # Past this limit it spills to disk, and leaves room for its result.
        database = duckdb.connect(config={"memory_limit": "8GB", "temp_directory": folder})
        database.register("log", log).register("ids", ids)
        query = f"""
            SELECT list(id) OVER (
                PARTITION BY user ORDER BY "at" ROWS BETWEEN {LENGTH} PRECEDING AND 1 PRECEDING
            ) FROM log LEFT JOIN ids USING (item) ORDER BY "at"
        """
        chunks = database.sql(query).to_arrow_table().column(0).chunks
    values = np.concatenate([chunk.flatten().to_numpy() for chunk in chunks])
    lengths = np.concatenate([chunk.value_lengths().fill_null(0).to_numpy() for chunk in chunks])
    return _tensor(values), _tensor(lengths)


def contestants(count: int) -> dict[str, Callable[[], Lists]]:
    """Each gives the ids of all lists and their lengths, in the order of the log."""
    log = events(count, max(count // EVENTS_PER_USER, 1))
    pre = fitted(log)
    vocabulary = pre.vocabulary("item")
    ids = pa.table({"item": list(vocabulary), "id": list(vocabulary.values())})
    frames = pl.from_arrow(log), pl.from_arrow(ids)
    return {
        "pdp": partial(with_pdp, pre, log),
        "Polars, rolling": partial(polars_rolling, *frames),
        "Polars, ranges": partial(polars_ranges, *frames),
        "DuckDB": partial(duckdb_window, log, ids),
    }


def whole_log(count: int) -> list[Result]:
    expected, *others = (own() for own in contestants(min(count, 100_000)).values())
    for found in others:
        torch.testing.assert_close(found, expected)
    costs = race(contestants(count), rounds=3)
    setup = f"from benchmarks.histories import contestants\nall = contestants({count})"
    peaks = {name: peak_megabytes(setup, f"result = all[{name!r}]()") for name in costs}
    return [
        Result(f"histories of {LENGTH} over {count:,} events", costs, target=3, rows=count),
        Result("histories: peak memory, with the lists", peaks, "MB", target=1),
    ]


def one_event(count: int) -> Result:
    """Each takes a dict, and returns the tensor of its user's earlier ids."""
    users = max(count // EVENTS_PER_USER, 1)
    log = events(count, users)
    pre = fitted(log)
    stream, ids = pre.stream(), pre.vocabulary("item")
    last: dict[int, deque[int]] = defaultdict(partial(deque, maxlen=LENGTH))
    for user, item in zip(log["user"].to_pylist(), log["item"].to_pylist(), strict=True):
        last[user].append(ids[item])

    def by_hand(event: dict[str, Any], tensor: Callable[[Any], torch.Tensor]) -> torch.Tensor:
        own = last[event["user"]]
        found = tensor(own)
        own.append(ids.get(event["item"], 2))
        return found

    def through_numpy(own: deque[int]) -> torch.Tensor:
        return torch.from_numpy(np.fromiter(own, np.int64, len(own)))

    later = events(STREAMED_EVENTS * (ROUNDS + 1), users, count).to_pylist()
    for event in later[:STREAMED_EVENTS]:
        assert stream(event).jagged.values().tolist() == by_hand(event, through_numpy).tolist()
    feeds = [iter(later[STREAMED_EVENTS:]) for _ in range(3)]
    costs = race(
        {
            "pdp": lambda: stream(next(feeds[0])),
            "deques, torch.tensor": lambda: by_hand(next(feeds[1]), torch.tensor),
            "deques, NumPy": lambda: by_hand(next(feeds[2]), through_numpy),
        },
        rounds=ROUNDS,
        calls=STREAMED_EVENTS,
    )
    return Result("histories: one streamed event", costs, target=1)


def run(rows: int) -> list[Result]:
    return [*whole_log(10 * rows), one_event(rows)]
