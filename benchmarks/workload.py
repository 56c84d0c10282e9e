"""What the benchmarks of both tables share."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import pdp
from benchmarks.peers import POOL
from benchmarks.tables import table_path

BATCH = 4096


def load(name: str, rows: int) -> tuple[pa.Table, pl.DataFrame]:
    """The table in each contestant's own form."""
    path = table_path(name, rows)
    return pq.read_table(path), pl.read_parquet(path).rechunk()


def batches(table):
    return [table.slice(start, BATCH) for start in range(0, len(table), BATCH)]


def each(call: Callable, inputs: Iterable) -> Callable[[], object]:
    return lambda: deque(map(call, inputs), 0)


def each_on_two_threads(call: Callable, inputs: Sequence) -> Callable[[], object]:
    return lambda: deque(POOL.map(call, inputs), 0)


def writing(batch: pdp.Batch) -> Callable[[], object]:
    """Only allocates tensors like the batch's, and fills them with a constant."""
    forms = [(t.shape, t.numpy().dtype) for t in (batch.dense, batch.ids, batch.jagged.values())]
    return lambda: [torch.from_numpy(np.empty(*form)).fill_(1) for form in forms]


def assert_same_ids(ours: torch.Tensor, theirs: torch.Tensor) -> None:
    """The contestants number their vocabularies differently, so ids must pair up one to one."""
    pairs = (ours * (int(theirs.max()) + 1) + theirs).unique()
    assert len(pairs) == len(ours.unique()) == len(theirs.unique()), "the ids disagree"
