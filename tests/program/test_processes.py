"""pdp works in a forked child whose parent has used its threads, and leaves malloc alone."""

import faulthandler
import multiprocessing
import os
import signal
import subprocess
import sys
import traceback
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.utils import _pytree

import pdp
from tests.program.isolation import isolated

# Torch shares an operation among its threads from 32,768 elements on.
ROWS = 70_000
OLD_FILES = Path(__file__).parents[1] / "saved/v1/cases"
FEATURES = {
    "row": pdp.PassthroughFeature(),
    "x": pdp.NumericalFeature(scale="quantile"),
    "key": pdp.CategoricalFeature(),
    "items": pdp.ListFeature(),
    "words": pdp.TextFeature(column="key", output="tfidf", sparse=True),
    "mean": pdp.TargetEncodedFeature(column="shop"),
    "lag": pdp.TimeSeriesFeature(column="x", sort_by="row", group_by="shop", lags=[1]),
}


def unfitted():
    return pdp.Preprocessor(FEATURES, label="y")


def as_arrays(work):
    """In a child, even comparing large tensors would wait for torch's threads."""
    return [tensor.numpy() for tensor in _pytree.tree_leaves(work())]


def uses(folder):
    """Returns the ways to get large tensors, by name."""
    row = np.arange(ROWS)
    items = pa.ListArray.from_arrays(np.arange(ROWS + 1), row % 9)
    columns = {"row": row, "x": np.sin(row), "shop": row % 40_000, "y": row % 2, "items": items}
    table = pa.table(columns | {"key": pa.array(row).cast(pa.string())})
    pq.write_table(table, folder / "rows.parquet", row_group_size=ROWS // 2)
    pre = unfitted().fit(table)
    pre.save(folder / "saved.pdp")
    pdp.export(pre, folder / "exported.pt2")
    old_rows = pq.read_table(OLD_FILES / "new.parquet")
    old_rows = old_rows.take(np.arange(ROWS) % len(old_rows))

    def from_state_dict():
        twin = unfitted()
        twin.load_state_dict(pre.state_dict())
        return twin(table)

    def saved_again():
        pre.save(folder / "again.pdp")
        return pdp.load(folder / "again.pdp")(table)

    def inverted():
        values = pre.inverse_transform(pre(table))
        return torch.from_numpy(np.array([values["x"], values["y"]]))

    def model():
        torch.manual_seed(0)
        new = pdp.PreprocessingModel({"key": "categorical"}).fit(table[:40_000])
        new.partial_fit(table[40_000:]).save(folder / f"model{os.getpid()}.pdp")
        return [weight.data for weight in pdp.load(folder / f"model{os.getpid()}.pdp").parameters()]

    def streamed():
        stream, resumed = pre.stream(), pre.stream()
        stream(table[: ROWS // 2])
        resumed.load_state_dict(stream.state_dict())
        return resumed(table[ROWS // 2 :])

    return {
        "call": lambda: pre(table),
        "packed": lambda: pre(pre.pack(table)),
        "file": lambda: pre(folder / "rows.parquet"),
        "fit": lambda: unfitted().fit(table[:40_000]).partial_fit(table[40_000:])(table),
        "fit_transform": lambda: unfitted().fit_transform(folder / "rows.parquet"),
        "load": saved_again,
        "state_dict": from_state_dict,
        "inverse": inverted,
        "model": model,
        "stream": streamed,
        "loader": lambda: next(iter(pdp.Loader(table, pre, ROWS, shuffle=True))),
        "exported": lambda: pdp.load(folder / "exported.pt2")(table),
        "format 1": lambda: pdp.load(OLD_FILES / "mixed.pdp")(old_rows),
    }


def check(work, expected, names):
    # A child that hangs shows where, and ends.
    faulthandler.register(signal.SIGALRM, all_threads=False, chain=True)
    signal.alarm(60)
    threads = torch.get_num_threads()
    for name in names:
        np.testing.assert_equal(as_arrays(work[name]), expected[name], name)
    assert torch.get_num_threads() == threads
    return len(names)


def forked(function, *arguments):
    if child := os.fork():
        return child
    try:
        function(*arguments)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


@isolated
def test_a_forked_child_gives_the_same_outputs(tmp_path):
    torch.set_num_threads(2)
    torch.ones(1 << 20).sum()
    work = uses(tmp_path)
    expected = {name: as_arrays(own) for name, own in work.items()}
    same = partial(check, work, expected)
    children = {name: forked(same, [name]) for name in work}
    assert [name for name, child in children.items() if os.waitpid(child, 0)[1]] == []

    some = ["call", "fit", "load"]
    process = multiprocessing.get_context("fork").Process(target=same, args=[some])
    process.start()
    process.join()
    assert process.exitcode == 0
    workers = {"num_workers": 1, "multiprocessing_context": "fork"}
    assert list(torch.utils.data.DataLoader([some], None, collate_fn=same, **workers)) == [3]


LATE_IMPORT = """
import os, signal, torch
torch.set_num_threads(2)
torch.ones(1 << 20).sum()
if os.fork() == 0:
    signal.alarm(60)
    import pdp
    pdp.Preprocessor({"x": "categorical"}).fit({"x": list(range(70_000))}).state_dict()
    os._exit(0)
os._exit(os.wait()[1] != 0)
"""


def test_a_child_may_be_the_first_to_import_pdp():
    subprocess.run([sys.executable, "-c", LATE_IMPORT], check=True)


# glibc maps a block only while it is above a threshold, which rises when a mapped block is freed.
MALLOC = """
import ctypes

class Usage(ctypes.Structure):
    _fields_ = [("before", ctypes.c_int * 3), ("mapped", ctypes.c_int), ("rest", ctypes.c_int * 6)]

libc = ctypes.CDLL(None)
libc.mallinfo.restype = Usage

def is_mapped():
    before = libc.mallinfo().mapped
    libc.malloc(24 << 20)
    return libc.mallinfo().mapped > before

assert is_mapped()
import pdp
pdp.Preprocessor({"x": "categorical"}).fit_transform({"x": list(range(100_000))})
assert is_mapped()
"""


def test_mallocs_threshold_stays_where_it_was():
    subprocess.run([sys.executable, "-c", MALLOC], check=True)
