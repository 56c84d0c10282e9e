import datetime as dt
import enum
import pickle
import uuid
from collections import deque
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from pdp.errors import DataError
from pdp.sources.dataset import is_untyped
from pdp.sources.opening import open_data
from tests.sources.helpers import read

NAN, BIG, DAY = float("nan"), 2**53 + 1, dt.datetime(2020, 2, 29)
COLUMNS = {"id": [BIG, None, BIG - 1], "city": ["a", "b", None], "items": [[1], [], None]}
TABLE = pa.table(COLUMNS)
Colour = enum.Enum("Colour", {"RED": "red"})


class Stream:
    def __arrow_c_stream__(self, requested_schema=None):
        return TABLE.__arrow_c_stream__(requested_schema)


class Producer:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "data",
    [
        COLUMNS,
        TABLE,
        TABLE.to_batches()[0],
        TABLE.to_pylist(),
        [
            {key: value for key, value in row.items() if value is not None}
            for row in TABLE.to_pylist()
        ],
        Stream(),
        TABLE.to_pandas(types_mapper=pd.ArrowDtype),
        pd.DataFrame(COLUMNS, dtype=object),
        pl.from_arrow(TABLE),
        pl.from_arrow(TABLE).lazy(),
    ],
    ids=lambda data: type(data).__name__,
)
def test_containers_agree(data):
    assert read(data) == COLUMNS
    assert read(data, ["City", "id"]) == {"City": COLUMNS["city"], "id": COLUMNS["id"]}
    frame = open_data(data)
    assert frame.rows == frame.estimated_rows() == len(next(frame.chunks([])).table) == 3
    assert frame.has_column("CITY") and not frame.has_column("town")
    assert frame.fingerprint() == open_data(data).fingerprint()
    with pytest.raises(DataError, match=r"'cty' is missing.*Did you mean 'city'"):
        frame.table(["cty"])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([BIG, NAN, None], [BIG, None, None]),
        ([2**64 - 1, np.uint64(1)], [2**64 - 1, 1]),
        ([1, 2.5, True], [1.0, 2.5, 1.0]),
        (["a", NAN, pd.NA, pd.NaT, np.datetime64("NaT"), np.str_("b")], ["a", *[None] * 4, "b"]),
        ([Decimal("1.5"), Decimal("NaN")], [Decimal("1.5"), None]),
        ([DAY, pd.Timestamp(DAY), np.datetime64(DAY, "ns")], [DAY] * 3),
        ([np.array([1]), (2, 3), {5, 4}, torch.tensor([6]), NAN], [[1], [2, 3], [4, 5], [6], None]),
        ([Colour.RED, uuid.UUID(int=0), pa.scalar("x")], ["red", str(uuid.UUID(int=0)), "x"]),
        (range(2), [0, 1]),
        (np.array(["a\0b", "c"]), ["a\0b", "c"]),
        (np.arange(3, dtype=">i4")[::-1], [2, 1, 0]),
        (np.ma.array([1, 2], mask=[True, False]), [None, 2]),
        (np.array([0.5], np.float16), [0.5]),
        (np.array(["2020-02-29T00"], "datetime64[h]"), [DAY]),
        (np.arange(4).reshape(2, 2).T, [[0, 2], [1, 3]]),
        (torch.tensor([0.5], dtype=torch.bfloat16, requires_grad=True), [0.5]),
        (torch.eye(2).to_sparse(), [[1.0, 0.0], [0.0, 1.0]]),
        (Producer(np.arange(3)[::-1]), [2, 1, 0]),
        (np.arange(2).__dlpack__(), [0, 1]),
        (pd.Series([BIG, None], dtype="Int64"), [BIG, None]),
        (pd.Series(["a", None], dtype="category"), ["a", None]),
        (pd.Series([DAY], dtype="datetime64[s]").dt.to_period("D"), [DAY]),
        (pd.cut(pd.Series([1]), [0, 2]), ["(0, 2]"]),
        (pl.Series(["a", None], dtype=pl.Categorical), ["a", None]),
        (pl.Series([BIG], dtype=pl.Int128), [BIG]),
        (pa.chunked_array([[1], [2]]), [1, 2]),
    ],
    ids=lambda values: type(values).__name__,
)
def test_columns_lose_nothing(values, expected):
    table = open_data({"a": values}).table(["a"])
    assert repr(table["a"].to_pylist()) == repr(expected)
    assert not is_untyped(table.field(0))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1.5, "abc", None, 2.0, True], ["1.5", "abc", None, "2", "true"]),
        ([BIG, 0.5], [str(BIG), "0.5"]),
        ([-1, 2**63], ["-1", str(2**63)]),
        ([DAY.date(), DAY.replace(hour=8)], ["2020-02-29", "2020-02-29T08:00:00"]),
        ([DAY, DAY.replace(tzinfo=dt.UTC)], ["2020-02-29T00:00:00", "2020-02-29T00:00:00+00:00"]),
        ([[1, "a"]], [["1", "a"]]),
        (pd.Series([1, "a"], dtype="category"), ["1", "a"]),
    ],
)
def test_mixed_columns_become_untyped_text(values, expected):
    table = open_data({"a": values}).table(["a"])
    assert table["a"].to_pylist() == expected
    assert is_untyped(table.field(0))


def test_only_the_columns_asked_for_are_converted_and_not_copied():
    numbers = np.arange(4.0)
    frame = open_data({"a": numbers, "b": numbers.astype(complex)})
    assert frame.table(["a"])["a"].chunk(0).buffers()[1].address == numbers.ctypes.data
    assert read(frame, ["a"]) == {"a": numbers.tolist()}
    assert open_data(TABLE).table(["id"]) is TABLE


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [1], "b": [1, 2]}, "'b' has 2 rows and 'a' has 1"),
        ({"a": "abc"}, "'a' must be a list"),
        ({"a": np.zeros((1, 1, 1))}, r"'a' cannot be read: it has shape \(1, 1, 1\)"),
        ({"a": [[1], 2]}, "row 1 holds 2"),
        ({"a": ["\ud800"]}, "'a' cannot be read"),
        ([{"a": 1}, 5], "Row 1 is 5, not a dict"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "'a' is ambiguous"),
        (pa.table([[1], [2]], names=["a", "a"]), "'a' is ambiguous"),
        (np.zeros(3), "type ndarray"),
        (pa.array([1]), "type Int64Array"),
    ],
)
def test_errors(data, message):
    with pytest.raises(DataError, match=message):
        read(data)


def test_one_column_does_not_stand_in_for_two():
    assert read({"a": [1], "A": [2]}) == {"a": [1], "A": [2]}
    with pytest.raises(DataError, match="'A' is missing"):
        read({"a": [1]}, ["A", "a"])


def test_large_frames():
    numbers = np.arange(140_000)
    frame = open_data(numbers.astype([("a", "i8")]))
    assert read(frame) == {"a": numbers.tolist()}
    assert len(pickle.dumps(frame.splits()[-1])) < numbers.nbytes / 10
    numbers[77_777] = 0
    assert open_data({"a": numbers}).fingerprint() != frame.fingerprint()
    assert len(open_data([]).table(["a"])) == 0


def test_the_splits_of_a_query_share_one_order_of_rows():
    frame = pl.DataFrame({"a": np.arange(70_000), "b": np.arange(70_000)})
    dataset = open_data(
        frame.lazy().map_batches(lambda rows: rows.sample(fraction=1, shuffle=True))
    )
    first, second = dataset.splits()
    seen = first.read(["a"]).table["a"].to_pylist()
    dataset.fingerprint()
    seen += second.read(["a", "b"]).table["a"].to_pylist()
    assert sorted(seen) == list(range(70_000))


def test_a_row_may_spell_a_key_its_own_way():
    rows = [{"unit_price": 1}, {"Unit Price": 2}, {"unit_price": None, "Unit Price": 3}, {}]
    assert read(rows, ["unit_price"]) == {"unit_price": [1, 2, None, None]}
    both = open_data(rows).select(["unit_price", "Unit Price"]).to_pydict()
    assert both == {"unit_price": [1, None, None, None], "Unit Price": [None, 2, 3, None]}


@pytest.mark.parametrize(
    "kind", [deque, pd.Series, pl.Series, pa.array, lambda items: dict.fromkeys(items).keys()]
)
def test_any_collection_in_a_cell_is_a_list(kind):
    assert read({"x": [kind([1, 2]), kind([3])]}) == {"x": [[1, 2], [3]]}
