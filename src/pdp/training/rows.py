"""The rows that each network trains on and is validated on, from memory or from files."""

import itertools
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import NamedTuple

import pyarrow as pa
import torch
from torch import Tensor

from pdp.errors import DataError
from pdp.loading.loader import Loader
from pdp.preprocessor import Preprocessor, pipeline_of
from pdp.sources.dataset import Dataset
from pdp.sources.subset import Subset
from pdp.tensors.batch import Batch
from pdp.training.row_keys import RowKeys
from pdp.training.splitting import held_out

# Data with more rows than this, or more values once preprocessed, is streamed.
MOST_ROWS_HELD, _MOST_VALUES_HELD = 200_000, 1 << 26
_CACHED_BYTES = 1 << 29


class Fold(NamedTuple):
    """One network's training rows, as an endless stream of batches, and its validation rows."""

    batches: Generator[Batch, None, None]
    validation: Batch


def rows_held(preprocessor: Preprocessor) -> int:
    """How many preprocessed rows may be in memory at once."""
    width = sum(output.width or 32 for output in preprocessor.schema)
    return min(MOST_ROWS_HELD, max(_MOST_VALUES_HELD // width, 1024))


def labelled(batch: Batch) -> Batch:
    """The rows that have their label."""
    mask = batch.label_mask
    assert isinstance(mask, Tensor)
    return batch if mask.all() else batch.take_rows(mask)


def some_labelled(batch: Batch, purpose: str) -> Batch:
    if batch.labels is None or not len(batch := labelled(batch)):
        raise DataError(f"No row {purpose} has the label {batch.schema.labels[0].name!r}.")
    return batch


def sample(preprocessor: Preprocessor, dataset: Dataset, most: int, seed: int) -> Batch:
    """The batch of about ``most`` random rows, or of all if there are no more."""
    rows = sum(split.rows for split in dataset.splits())
    if rows <= most:
        return preprocessor(dataset)
    _, kept = held_out("sample", RowKeys("sample", dataset, None, None, seed), most / rows)
    if pipeline_of(preprocessor).reads_other_rows:
        return taken(preprocessor(dataset), kept)
    return preprocessor(Subset(dataset, kept))


def taken(batch: Batch, kept: pa.ChunkedArray) -> Batch:
    return batch.take_rows(torch.tensor(kept.to_numpy(), device=batch.device))


def from_memory(batch: Batch, size: int) -> Generator[Batch, None, None]:
    size = min(size, len(batch))
    while True:
        order = torch.randperm(len(batch), device=batch.device)
        for rows in order[: len(order) - len(order) % size].split(size):
            yield batch.take_rows(rows)


def from_files(
    preprocessor: Preprocessor, dataset: Dataset, size: int, device: torch.device
) -> Generator[Batch, None, None]:
    loader = Loader(
        dataset,
        preprocessor,
        size,
        shuffle=True,
        shuffle_buffer=4 * rows_held(preprocessor),
        seed=int(torch.randint(2**31, ())),
        shard=False,
        cache=_CACHED_BYTES,
        device=device,
    )
    for _ in itertools.count():
        rows = 0
        epoch: Iterator[Batch] = iter(loader)
        with closing(epoch):  # type: ignore[type-var]
            for batch in filter(len, map(labelled, epoch)):
                rows += len(batch)
                yield batch
        if not rows:
            raise DataError(
                f"No row to train on has the label {preprocessor.schema.labels[0].name!r}."
            )
