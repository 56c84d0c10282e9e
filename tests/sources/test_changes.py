"""Files that change, or fail, while they are in use."""

import errno
import gzip
import os
import pickle
import platform
import shutil
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import pdp
from pdp.errors import FileError
from pdp.sources.files import FileSet
from pdp.sources.opening import open_data
from pdp.sources.storage.local import LocalVersion
from tests.sources.helpers import read, small_blocks, write

CHANGED = "changed while it was in use.*new Loader"
FORMS = ["parquet", "arrow", "csv", "csv.gz", "jsonl"]


def content(form, value, rows=40_000):
    """A file of one number in every row. Its size does not depend on the number."""
    if form in ("parquet", "arrow"):
        table, sink = pa.table({"n": np.full(rows, value)}), pa.BufferOutputStream()
        if form == "parquet":
            pq.write_table(table, sink, rows // 4, compression="none")
        else:
            pa.feather.write_feather(table, sink, compression="uncompressed", chunksize=rows // 4)
        return sink.getvalue().to_pybytes()
    text = (
        f'{{"n": {value}}}\n' * rows if form == "jsonl" else "n\n" + f"{value}\n" * rows
    ).encode()
    return gzip.compress(text, 0) if form == "csv.gz" else text


def overwrite(path, data):
    before = path.stat()
    with open(path, "r+b") as stream:
        stream.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def swap(path, data):
    new = write(path.parent, data, ".new")
    shutil.copystat(path, new)
    new.replace(path)


def truncate(path, data):
    os.truncate(path, len(data) // 2)


@pytest.mark.parametrize("change", [overwrite, swap, truncate])
@pytest.mark.parametrize("form", FORMS)
def test_a_change_in_the_middle_never_gives_a_mix(tmp_path, form, change):
    path = write(tmp_path, content(form, 1, 80_000), f"a.{form}")
    with small_blocks(16_000, sample=16_000), mock.patch("torch.get_num_threads", return_value=1):
        dataset = open_data(path)
        splits, chunks = pickle.dumps(dataset.splits()), dataset.chunks(["n"])
        seen = [next(chunks)]
        change(path, content(form, 2, 80_000))
        with pytest.raises(FileError, match=CHANGED):
            seen.extend(chunks)
        assert {int(n) for chunk in seen for n in chunk.table["n"].unique().to_pylist()} == {1}
        with pytest.raises(FileError, match=CHANGED):
            pickle.loads(splits)[-1].read(["n"])


def test_a_change_between_the_passes_of_a_fit(tmp_path, monkeypatch):
    path, chunks = write(tmp_path, "n,c\n1,a\n2,b\n9,a\n"), FileSet.chunks

    def then_replace(dataset, columns):
        yield from chunks(dataset, columns)
        overwrite(path, b"n,c\n7,x\n8,y\n3,x\n")

    monkeypatch.setattr(FileSet, "chunks", then_replace)
    features = {"n": pdp.NumericalFeature(transform="yeo_johnson"), "c": "categorical"}
    with pytest.raises(FileError, match=CHANGED):
        pdp.Preprocessor(features).fit(path)


def test_a_loader_keeps_to_the_files_that_it_was_made_with(tmp_path):
    path = write(tmp_path, content("csv", 1, 4))
    pre = pdp.Preprocessor({"n": pdp.NumericalFeature(scale=None)}).fit(path)
    loader = pdp.Loader(tmp_path, pre, 8)
    write(tmp_path, content("csv", 3, 1), "more.csv")
    assert [batch.dense.sum() for batch in loader] == [4]
    overwrite(path, content("csv", 2, 4))
    with pytest.raises(FileError, match=CHANGED):
        list(loader)
    assert [batch.dense.sum() for batch in pdp.Loader(tmp_path, pre, 8)] == [11]


def test_a_later_call_uses_no_old_footer(tmp_path):
    def groups(first, values):
        sink, table = pa.BufferOutputStream(), pa.table({"n": values})
        with pq.ParquetWriter(sink, table.schema, compression="none") as writer:
            writer.write_table(table[:first])
            writer.write_table(table[first:])
        return sink.getvalue().to_pybytes()

    path = write(tmp_path, groups(1, [1, 2, 3]), "a.parquet")
    assert read(path) == {"n": [1, 2, 3]}
    overwrite(path, groups(2, [4, 5, 6]))
    assert read(path) == {"n": [4, 5, 6]}


def test_rows_outlive_the_file_that_they_came_from(tmp_path):
    path = write(tmp_path, content("arrow", 1), "a.arrow")
    chunks = list(open_data(path).chunks(["n"]))
    os.truncate(path, 0)  # If the rows were mapped, the next line would end the process.
    assert sum(chunk.table["n"].to_numpy().sum() for chunk in chunks) == 40_000


def test_another_machine_may_hold_a_copy(tmp_path, monkeypatch):
    path = write(tmp_path, content("parquet", 1), "a.parquet")
    split = open_data(path).splits()[0]
    monkeypatch.setattr(platform, "node", lambda: "another")
    swap(path, content("parquet", 2))
    with pytest.raises(FileError, match=CHANGED):
        split.read(["n"])
    swap(path, content("parquet", 1))
    assert split.read(["n"]).table["n"].unique().to_pylist() == [1]
    overwrite(path, content("parquet", 1))
    with pytest.raises(FileError, match=CHANGED):
        split.read(["n"])


def test_faults_of_the_device_are_retried(tmp_path, short_pauses):
    path = write(tmp_path, "n,m\n" + "".join(f"{n},x\n" for n in range(100)))
    calls, real_open = iter(range(10**6)), LocalVersion.open

    def flaky_open(version):
        stream = real_open(version)

        def readinto(buffer, real=stream.readinto):
            if next(calls) in (5, 9, 40):
                raise OSError(errno.EIO, "I/O error")
            return real(buffer)

        stream.readinto = readinto
        return stream

    with small_blocks(20):
        with mock.patch.object(LocalVersion, "open", flaky_open):
            assert read(path)["n"] == list(map(str, range(100)))
        assert next(calls) > 40
        failing = mock.patch.object(LocalVersion, "open", side_effect=OSError(errno.EIO, "I/O"))
        with failing, pytest.raises(FileError, match=r"data\.csv failed 4 times, last with.*I/O"):
            read(path)
