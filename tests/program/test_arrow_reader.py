"""The reader of Arrow tables against what Python reads from the same Arrow arrays."""

import datetime as dt
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pdp
from pdp.backends.packing import Packer
from pdp.program.layout import Column, Form, PackedBlock
from pdp.sources.dataset import Chunk

TEXT = st.text(st.characters(codec="utf-8"), max_size=50)
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def pack(array, form):
    return Packer([PackedBlock(form, (Column("x", "x"),))]).pack(Chunk(pa.table({"x": array})))


def texts(array):
    data, lengths = pack(array, Form.TEXT)
    cells, raw = [], data.numpy().tobytes()
    for length in lengths[0].tolist():
        cells.append(None if length < 0 else raw[:length].decode())
        raw = raw[max(length, 0) :]
    assert not raw
    return cells


def numbers(array):
    return [None if math.isnan(x) else x for x in pack(array, Form.NUMBER)[0][0].tolist()]


def sliced_and_chunked(array, data):
    start, cut = sorted(data.draw(st.integers(0, len(array))) for _ in range(2))
    return pa.chunked_array([array[start:cut], array[cut:]])


@pytest.mark.parametrize("dictionary", [None, "int8", "int32"])
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
@given(st.lists(st.none() | TEXT, max_size=12), st.data())
def test_every_string_layout(kind, dictionary, values, data):
    array = pa.array(values * 15, kind)
    if dictionary:
        indices = pa.array([None if i % 5 == 0 else i for i in range(len(values))], dictionary)
        array = pa.DictionaryArray.from_arrays(indices, array)
    column = sliced_and_chunked(array, data)
    assert texts(column) == column.to_pylist()


@pytest.mark.parametrize("kind", INTEGERS)
@given(st.data())
def test_every_integer_type(kind, data):
    limits = np.iinfo(kind)
    values = data.draw(st.lists(st.none() | st.integers(limits.min, limits.max), max_size=12))
    column = sliced_and_chunked(pa.array(values * 15, kind), data)
    assert texts(column) == [None if v is None else str(v) for v in column.to_pylist()]
    assert numbers(column) == [None if v is None else float(v) for v in column.to_pylist()]


def test_integers_of_every_length():
    values = [sign * (10**n + d) for n in range(19) for d in (-1, 0, 1) for sign in (1, -1)]
    assert texts(pa.array(values)) == list(map(str, values))


@pytest.mark.parametrize("width", [16, 32, 64])
@given(st.data())
def test_floats_and_their_text(width, data):
    values = data.draw(st.lists(st.floats(width=width, allow_nan=False)))
    assert numbers(pa.array(np.array(values, f"float{width}"))) == values
    assert numbers(pa.array([f" {value:+} " for value in values], pa.string())) == values


@given(st.lists(st.tuples(*[st.text("0123456789", max_size=5)] * 2)))
def test_short_decimals_round_as_python_does(pairs):
    cells = [text for a, b in pairs if a + b for text in (a + b, f"{a}.{b}")]
    assert numbers(pa.array([*cells, "0" * 9])) == [*map(float, cells), 0]


@given(st.lists(st.decimals(-(10**6), 10**6, places=3)))
def test_decimals(values):
    for kind in (pa.decimal64(12, 3), pa.decimal128(20, 3), pa.decimal256(50, 3)):
        assert numbers(pa.array(values, kind)) == list(map(float, values))
        assert texts(pa.array(values, kind)) == [f"{v.normalize() + Decimal():f}" for v in values]


@given(st.lists(st.datetimes()))
def test_dates_are_spelled_as_iso_8601(values):
    days = [value.date() for value in values]
    for kind in (pa.date32(), pa.date64()):
        assert texts(pa.array(days, kind)) == list(map(str, days))
    assert list(map(dt.datetime.fromisoformat, texts(pa.array(values, "timestamp[us]")))) == values
    zoned = texts(pa.array(values, "timestamp[us]").cast(pa.timestamp("us", "Asia/Tokyo")))
    assert list(map(dt.datetime.fromisoformat, zoned)) == [v.replace(tzinfo=dt.UTC) for v in values]


def test_other_types():
    assert numbers(pa.array([True, None, False])[1:]) == [None, 0]
    assert numbers(pa.array([dt.timedelta(seconds=1.5)])) == [1.5]
    assert numbers(pa.nulls(2)) == texts(pa.nulls(2)) == [None, None]
    assert texts(pa.array([b"ab", None], pa.binary(2))) == ["ab", None]
    cells = ["", "NA", "null", "?", "TRUE", "1e-999", ".5", "007", "0." + "0" * 400 + "1"]
    assert numbers(pa.array(cells)) == [None] * 4 + [1, 0, 0.5, 7, 0]


def test_bytes_under_a_null_are_left_out():
    offsets = pa.py_buffer(np.int32([0, 1, 4, 5]))
    buffers = [pa.py_buffer(b"\x05"), offsets, pa.py_buffer(b"aXXXb")]
    assert texts(pa.Array.from_buffers(pa.string(), 3, buffers)) == ["a", None, "b"]


@pytest.mark.parametrize(
    "cell",
    [
        "abc",
        "..",
        "1.2.3",
        "1:",
        "1/",
        "1,5,7",
        "0x1F",
        "12e45678",
        "9" * 700 + "e-308",
        "1 2",
        "+-1",
        "é\0",
    ],
)
def test_a_word_in_a_number_column_names_its_row(cell):
    with pytest.raises(pdp.PdpError, match=r"Column 'x', row 20001: '.*' is not a number"):
        numbers(pa.chunked_array([["1"] * 20_000, ["2", cell, "also bad"]]))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([[1]], "holds a list"),
        ([{"a": 1}], "neither numbers"),
        ([[[1]]], "neither numbers"),
        ([dt.date(2020, 1, 1)], "DateFeature"),
    ],
)
def test_a_column_of_the_wrong_type_is_named(values, message):
    with pytest.raises(pdp.PdpError, match=f"Column 'x', row 0: .*{message}"):
        numbers(pa.array(values))


def damaged_arrays():
    data = pa.py_buffer(b"abcd")
    for offsets in ([0, 99, 4], [0, -5, 4], [0, 3, 1, 4]):
        buffers = [None, pa.py_buffer(np.int32(offsets)), data]
        array = pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)
        yield array
        if offsets[1] != 3:
            yield array[:1]
    yield pa.DictionaryArray.from_arrays([0, 7], ["a"], safe=False)
    yield pa.DictionaryArray.from_arrays([-1], ["a"], safe=False)
    for view in ([20, 0, 0, 0], [20, 0, 5, 0], [-1, 0, 0, 0], [13, 0, 0, -9]):
        yield pa.Array.from_buffers(pa.string_view(), 1, [None, pa.py_buffer(np.int32(view)), data])
    buffers = [None, pa.py_buffer(np.int32([0, 99, 2]))]
    yield pa.Array.from_buffers(pa.list_(pa.int64()), 2, buffers, children=[pa.array([1, 2])])


@pytest.mark.parametrize("form", [Form.TEXT, Form.NUMBER, Form.TEXT_LIST])
def test_damaged_arrow_memory_is_refused(form):
    for array in damaged_arrays():
        # pyarrow itself refuses to make a table of some.
        with pytest.raises((pdp.PdpError, pa.ArrowInvalid)):
            Packer([PackedBlock(form, (Column("x", "x", "|"),))]).pack(
                Chunk(pa.table({"x": array}))
            )


@pytest.mark.parametrize("kind", ["dictionary", "view", "list"])
def test_long_runs_of_short_and_long_cells(kind):
    lengths = np.random.default_rng(0).choice(
        [0, 3, 12, 16, 40, 41], 9000, p=[0.3, 0.5, 0.197, 0.001, 0.001, 0.001]
    )
    values = [None if i % 11 == 0 else f"{i % 97:x>41}"[41 - n :] for i, n in enumerate(lengths)]
    array = (
        pa.array(values, pa.string_view())
        if kind == "view"
        else pa.array(values).dictionary_encode()
    )
    if kind == "list":
        lists = pa.ListArray.from_arrays(np.arange(0, 9001, 3), array)
        found, expected = pack(lists[1:], Form.TEXT_LIST)[1:], pack(array[3:], Form.TEXT)
        assert [t.flatten().tolist() for t in found] == [t.flatten().tolist() for t in expected]
    assert texts(array[5:]) == values[5:]
