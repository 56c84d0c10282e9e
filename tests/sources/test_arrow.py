"""Runs of rows from an Arrow batch, against what pyarrow reads from the whole batch."""

import datetime as dt
import decimal
import os
from unittest import mock

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from pdp.errors import DataError, FileError
from pdp.sources.formats import ipc
from pdp.sources.opening import open_data
from tests.sources.helpers import read, write
from tests.sources.test_sizes import write_arrow

ROWS = 45


def cells(cell, kind=None):
    return pa.array([None if i % 7 == 2 else cell(i) for i in range(ROWS)], kind)


def word(i):
    return "é" * (i % 11) + str(i % 4)


SLICED = {
    "int8": cells(int, pa.int8()),
    "full": pa.array(np.arange(ROWS) / 4),
    "bool": cells(lambda i: i % 3 == 0),
    "decimal": cells(lambda i: decimal.Decimal(i) / 4),
    "time": cells(lambda i: dt.datetime(2020, 1, 1 + i % 28)),
    "text": cells(word),
    "view": pa.concat_arrays(
        [cells(word, pa.string_view())[at : at + 9] for at in range(0, 45, 9)]
    ),
    "bytes": cells(lambda i: word(i).encode(), pa.large_binary()),
    "fixed": cells(lambda i: b"%03d" % i, pa.binary(3)),
    "coded": cells(word).dictionary_encode(),
    "coded numbers": cells(lambda i: i % 3).dictionary_encode(),
    "lists": cells(lambda i: [word(i), None, "a"][: i % 4]),
    "empty lists": cells(lambda i: [], pa.list_(pa.string())),
    "large": cells(lambda i: [i % 2 == 0] * (i % 5), pa.large_list(pa.bool_())),
    "vectors": cells(lambda i: [i, None, -i], pa.list_(pa.float32(), 3)),
}
# These are decoded whole, and the columns after them must still be found.
WHOLE = {
    "null": pa.nulls(ROWS),
    "struct": cells(lambda i: {"a": i, "b": [word(i)]}),
    "map": cells(lambda i: [("k", i)], pa.map_(pa.string(), pa.int64())),
    "union": pa.UnionArray.from_sparse(pa.array([0] * ROWS, pa.int8()), [cells(int)]),
    "runs": pa.RunEndEncodedArray.from_arrays([10, ROWS], ["a", "b"]),
    "coded lists": pa.ListArray.from_arrays(range(ROWS + 1), cells(str).dictionary_encode()),
    "uuid": cells(lambda i: b"%016d" % i, pa.uuid()),
}
TABLE = pa.table(WHOLE | SLICED)


@pytest.fixture(autouse=True)
def small_pieces():
    with mock.patch.object(ipc, "CHUNK_ROWS", 13):
        yield


def test_pieces_of_a_plain_batch_are_read_without_the_rest(tmp_path):
    path = write_arrow(tmp_path / "a", TABLE)
    assert [split.rows for split in open_data(path).splits()] == [13, 13, 13, 6]
    with mock.patch.object(ipc.ArrowReader, "_tables", side_effect=AssertionError):
        assert read(path, list(SLICED)[::-1]) == TABLE.select(list(SLICED)).to_pydict()


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("form", ["file", "stream"])
def test_every_layout_is_read(tmp_path, form, compression):
    path = write_arrow(tmp_path / "a", TABLE, form, 30, compression=compression)
    assert read(path, TABLE.column_names) == TABLE.to_pydict()


def test_files_of_other_writers_and_versions(tmp_path):
    table = TABLE.select(["int8", "text", "coded", "lists"])
    pl.from_arrow(table).write_ipc(tmp_path / "polars")
    old = {"metadata_version": pa.ipc.MetadataVersion.V4, "use_legacy_format": True}
    assert read(tmp_path / "polars") == table.to_pydict()
    assert read(write_arrow(tmp_path / "old", table, **old)) == table.to_pydict()


def test_a_dictionary_in_several_messages(tmp_path):
    first = pa.DictionaryArray.from_arrays([0, 1] * 10, ["a", "b"])
    second = pa.DictionaryArray.from_arrays([2, 0] * 10, ["a", "b", "c"])
    table = pa.table({"x": pa.chunked_array([first, second])})
    assert (
        read(write_arrow(tmp_path / "a", table, emit_dictionary_deltas=True)) == table.to_pydict()
    )


@pytest.mark.parametrize(("form", "compression"), [("file", None), ("stream", "zstd")])
def test_damage_anywhere_is_a_data_error_or_goes_unnoticed(tmp_path, form, compression):
    table = TABLE.select(["view", "coded", "lists"])[:15]
    whole = write_arrow(tmp_path / "a", table, form, compression=compression).read_bytes()
    refused, rng = 0, np.random.default_rng(0)
    for at in rng.choice(len(whole), 100):
        damaged = whole[:at] + bytes([whole[at] ^ 1 << rng.integers(8)]) + whole[at + 1 :]
        try:
            read(write(tmp_path, damaged, f"{at}.arrow"), table.column_names)
        except DataError:
            refused += 1
    assert refused > 20


def test_a_file_that_is_cut_short_under_a_reader(tmp_path):
    path = write_arrow(tmp_path / "a", pa.table({"x": np.arange(5000)}))
    splits = open_data(path).splits()
    kept = splits[-1].read(["x"]).table
    os.truncate(path, 100)
    assert kept["x"].to_pylist() == list(range(4992, 5000))
    with pytest.raises(FileError, match="changed"):
        splits[-2].read(["x"])
