"""The fastest hand-written baselines found for the tables of tables.py.

Each is fitted by its constructor and returns torch tensors when called.
"""

import datetime
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import torch
from sklearn import compose, impute, pipeline, preprocessing

from benchmarks.tables import CATEGORIES, NUMBERS, ORDER_CATEGORIES, ORDER_NUMBERS

POOL = ThreadPoolExecutor(2)


def stacked(columns, dtype):
    return torch.from_numpy(np.ascontiguousarray(np.stack(list(columns)).T, dtype=dtype))


def selected(frame, expressions, dtype):
    matrix = frame.select(expressions).to_numpy(order="c", writable=True)
    return torch.from_numpy(matrix.astype(dtype, copy=False))


def vector(series):
    return torch.from_numpy(series.to_numpy(writable=True))


def enum_lookup(expression, vocabulary):
    """An Enum keeps its hash table; replace_strict and join rebuild theirs on every call."""
    enum = pl.Enum(pl.concat([pl.Series(["\0unknown"]), vocabulary]))
    return expression.cast(enum, strict=False).to_physical().fill_null(0)


def enum_lookups(frame, names):
    plans = [frame.lazy().select(name).drop_nulls().unique() for name in names]
    found = pl.collect_all(plans, engine="streaming")
    return [enum_lookup(pl.col(name), f.to_series()) for name, f in zip(names, found, strict=True)]


class ArrowClicks:
    """Fastest at fitting and in one large call."""

    def __init__(self, table):
        logs = POOL.map(lambda name: self.log(table[name]), NUMBERS)
        self.moments = [(x.mean(), x.std()) for x in logs]
        self.vocabularies = list(
            POOL.map(lambda name: pc.unique(table[name]).drop_null(), CATEGORIES)
        )

    @staticmethod
    def log(column):
        return np.log1p(column.fill_null(0).to_numpy(), dtype=np.float32)

    def __call__(self, table):
        def lookup(name, vocabulary):
            return pc.index_in(table[name], value_set=vocabulary).fill_null(-1).to_numpy() + 1

        ids = POOL.map(lookup, CATEGORIES, self.vocabularies)
        dense = (
            (self.log(table[name]) - m) / s
            for name, (m, s) in zip(NUMBERS, self.moments, strict=True)
        )
        return stacked(dense, np.float32), stacked(ids, np.int64)


class PolarsClicks:
    """Fastest in batches and as a loader."""

    def __init__(self, frame):
        log = {name: pl.col(name).fill_null(0).cast(pl.Float32).log1p() for name in NUMBERS}
        logs = frame.select(**log)
        self.dense = [(log[name] - logs[name].mean()) / logs[name].std(0) for name in NUMBERS]
        self.ids = enum_lookups(frame, CATEGORIES)

    def __call__(self, frame):
        return selected(frame, self.dense, np.float32), selected(frame, self.ids, np.int64)

    def epoch(self, path, batch_size=4096, group=125_000):
        """Shuffles the order of row groups, and the rows within each."""
        rng, scan = np.random.default_rng(0), pl.scan_parquet(path)
        for start in rng.permutation(np.arange(0, scan.select(pl.len()).collect().item(), group)):
            frame = scan.slice(int(start), group).collect()
            tensors = (*self(frame), vector(frame["label"]))
            for index in torch.from_numpy(rng.permutation(len(frame))).split(batch_size):
                yield [t.index_select(0, index) for t in tensors]


class ScikitClicks:
    """What most users write today."""

    def __init__(self, frame):
        numbers = pipeline.make_pipeline(
            impute.SimpleImputer(strategy="constant", fill_value=0),
            preprocessing.FunctionTransformer(np.log1p),
            preprocessing.StandardScaler(),
        )
        ids = preprocessing.OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-1
        )
        self.columns = compose.make_column_transformer((numbers, NUMBERS), (ids, CATEGORIES))
        self.columns.fit(frame)

    def __call__(self, frame):
        dense, ids = np.split(self.columns.transform(frame), [len(NUMBERS)], axis=1)
        return stacked(dense.T, np.float32), stacked(ids.T, np.int64)


class DictClicks:
    """Fastest for one row."""

    def __init__(self, frame):
        logs = {name: frame[name].fill_null(0).log1p() for name in NUMBERS}
        self.moments = [(name, x.mean(), x.std(0)) for name, x in logs.items()]
        self.tables = [
            (name, {v: i for i, v in enumerate(frame[name].drop_nulls().unique().to_list(), 1)})
            for name in CATEGORIES
        ]

    def __call__(self, row):
        dense = [(math.log1p(row[name] or 0) - m) / s for name, m, s in self.moments]
        ids = [table.get(row[name], 0) for name, table in self.tables]
        return torch.from_numpy(np.array(dense, np.float32)), torch.from_numpy(
            np.array(ids, np.int64)
        )


class PolarsOrders:
    """Fastest at fitting and in batches. Its item table works only because the ids are small."""

    words = pl.col("review").str.to_lowercase().str.split(" ")

    def __init__(self, frame):
        self.dense = [
            ((pl.col(name) - frame[name].mean()) / frame[name].std(0)).fill_null(0).cast(pl.Float32)
            for name in ORDER_NUMBERS
        ]
        when = pl.col("ordered_at").dt
        for part, period in ((when.month(), 12), (when.weekday(), 7), (when.hour(), 24)):
            angle = part.cast(pl.Float32) * (math.tau / period)
            self.dense += [angle.sin().alias(f"sin{period}"), angle.cos().alias(f"cos{period}")]
        self.ids = enum_lookups(frame, ORDER_CATEGORIES)
        counts = frame.lazy().select(self.words).explode("review").group_by("review").len()
        top = counts.top_k(20_000, by=["len", "review"]).collect(engine="streaming")["review"]
        self.tokens = enum_lookup(pl.col("review").explode(empty_as_null=False), top).cast(pl.Int64)
        items = frame["history"].explode(empty_as_null=False).unique().to_numpy()
        self.items = np.zeros(items.max() + 2, np.int64)
        self.items[items] = np.arange(1, len(items) + 1)

    def __call__(self, frame):
        parsed = pl.col("ordered_at").str.to_datetime("%Y-%m-%d %H:%M:%S", cache=False)
        frame = frame.with_columns(parsed, self.words)
        history = frame["history"].explode(empty_as_null=False).to_numpy()
        return (
            selected(frame, self.dense, np.float32),
            selected(frame, self.ids, np.int64),
            vector(frame.lazy().select(self.tokens).collect().to_series()),
            vector(frame["review"].list.len().cast(pl.Int32)),
            torch.from_numpy(self.items.take(history, mode="clip")),
            vector(frame["history"].list.len().cast(pl.Int32)),
        )


class ArrowOrders:
    """Fastest in one large call."""

    def __init__(self, table):
        self.moments = [(pc.mean(table[n]), pc.stddev(table[n])) for n in ORDER_NUMBERS]

        def top_words():
            counts = pa.table(pc.value_counts(pc.list_flatten(self.words(table))))
            order = [("counts", "descending"), ("values", "ascending")]
            return counts.sort_by(order)["values"][:20_000].combine_chunks()

        words = POOL.submit(top_words)
        columns = [*(table[name] for name in ORDER_CATEGORIES), pc.list_flatten(table["history"])]
        *self.vocabularies, self.items = POOL.map(pc.unique, columns)
        self.top = words.result()

    @staticmethod
    def words(table):
        return pc.split_pattern(pc.utf8_lower(table["review"]), " ")

    @staticmethod
    def lookup(column, vocabulary):
        return pc.index_in(column, value_set=vocabulary).fill_null(-1).to_numpy() + np.int64(1)

    def lists(self, column, vocabulary):
        values = self.lookup(pc.list_flatten(column), vocabulary)
        return values, pc.list_value_length(column).to_numpy().astype(np.int32)

    def columns(self, table):
        dense = [
            pc.divide(pc.subtract(table[name], mean), std).fill_null(0).to_numpy()
            for name, (mean, std) in zip(ORDER_NUMBERS, self.moments, strict=True)
        ]
        when = table["ordered_at"].cast(pa.timestamp("s"))
        parts = (pc.month(when), pc.day_of_week(when, count_from_zero=False), pc.hour(when))
        for part, period in zip(parts, (12, 7, 24), strict=True):
            angle = part.to_numpy().astype(np.float32) * np.float32(math.tau / period)
            dense += [np.sin(angle), np.cos(angle)]
        ids = map(self.lookup, (table[name] for name in ORDER_CATEGORIES), self.vocabularies)
        return stacked(dense, np.float32), stacked(ids, np.int64)

    def __call__(self, table):
        # The text is most of the work, so each thread takes half of it.
        history = POOL.submit(self.lists, table["history"], self.items)
        halves = (table[: len(table) // 2], table[len(table) // 2 :])
        texts = POOL.map(lambda half: self.lists(self.words(half), self.top), halves)
        columns = POOL.submit(self.columns, table)
        text = map(np.concatenate, zip(*texts, strict=True))
        return *columns.result(), *map(torch.from_numpy, (*text, *history.result()))


class DictOrders:
    """Fastest for one row."""

    def __init__(self, frame):
        def numbered(values):
            return {value: i for i, value in enumerate(values.to_list(), 1)}

        self.moments = [(name, frame[name].mean(), frame[name].std(0)) for name in ORDER_NUMBERS]
        self.tables = [(name, numbered(frame[name].unique())) for name in ORDER_CATEGORIES]
        words = frame.select(PolarsOrders.words.explode())["review"].value_counts(sort=True)
        self.words = numbered(words["review"].head(20_000))
        self.items = numbered(frame["history"].explode().drop_nulls().unique())

    def lists(self, row):
        dense = [0 if row[name] is None else (row[name] - m) / s for name, m, s in self.moments]
        when = datetime.datetime.fromisoformat(row["ordered_at"])
        for turn in (when.month / 12, when.isoweekday() / 7, when.hour / 24):
            dense += [math.sin(math.tau * turn), math.cos(math.tau * turn)]
        ids = [table.get(row[name], 0) for name, table in self.tables]
        tokens = row["review"].lower().split()
        words = [self.words.get(word, 0) for word in tokens]
        return dense, ids, tokens, words, [self.items.get(item, 0) for item in row["history"]]

    def __call__(self, row):
        dense, ids, _, words, items = self.lists(row)
        return (
            torch.from_numpy(np.array(dense, np.float32)),
            torch.from_numpy(np.array(ids, np.int64)),
            torch.from_numpy(np.array(words, np.int64)),
            torch.from_numpy(np.array([len(words)], np.int32)),
            torch.from_numpy(np.array(items, np.int64)),
            torch.from_numpy(np.array([len(items)], np.int32)),
        )
