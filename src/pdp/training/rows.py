"""The rows that each network trains on and is validated on, from memory or from files."""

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
from pdp.training.splitting import Masks, held_out

# Data with more rows than this, or more values once preprocessed, is streamed.
MOST_ROWS_HELD, _MOST_VALUES_HELD = 200_000, 1 << 26
_CACHED_BYTES = 1 << 29


class Fold(NamedTuple):
    """One network's training rows, as an endless stream of batches, and its validation rows."""

    batches: Generator[Batch, None, None]
    validation: Batch


class Supply:
    """Makes folds of a dataset, which is preprocessed once if it is small and streamed if not.

    Args:
        validation: Other data to validate on, for a fold that holds out no rows.
    """

    def __init__(
        self,
        preprocessor: Preprocessor,
        dataset: Dataset,
        validation: Dataset | None,
        device: torch.device,
        seed: int,
    ) -> None:
        self._preprocessor, self._dataset, self._validation = preprocessor, dataset, validation
        self._device, self._seed = device, seed
        self.count = count_rows(dataset)
        self.batch_size = 128 if self.count < 6000 else 256 if self.count < 100_000 else 1024
        # A subset would leave gaps among the earlier rows that a feature reads.
        whole = self.count <= rows_held(preprocessor) or pipeline_of(preprocessor).reads_other_rows
        self._whole = preprocessor(dataset).to(device) if whole else None

    def fold(self, masks: Masks | None) -> Fold:
        if self._whole is None:
            own = self._dataset if masks is None else Subset(self._dataset, masks[0])
            batches = _from_files(self._preprocessor, own, self.batch_size, self._device)
        else:
            kept = self._whole if masks is None else _taken(self._whole, masks[0])
            batches = _from_memory(some_labelled(kept, "to train on"), self.batch_size)
        return Fold(batches, some_labelled(self._held_out(masks), "to validate on"))

    def _held_out(self, masks: Masks | None) -> Batch:
        if self._whole is not None and masks is not None:
            return _taken(self._whole, masks[1])
        data = self._validation if masks is None else Subset(self._dataset, masks[1])
        assert data is not None
        most = rows_held(self._preprocessor) // 4
        return sample(self._preprocessor, data, most, self._seed).to(self._device)


def count_rows(dataset: Dataset) -> int:
    return sum(split.rows for split in dataset.splits())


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
    rows = count_rows(dataset)
    if rows <= most:
        return preprocessor(dataset)
    _, kept = held_out("sample", RowKeys("sample", dataset, None, None, seed), most / rows)
    if pipeline_of(preprocessor).reads_other_rows:
        return _taken(preprocessor(dataset), kept)
    return preprocessor(Subset(dataset, kept))


def _taken(batch: Batch, kept: pa.ChunkedArray) -> Batch:
    return batch.take_rows(torch.tensor(kept.to_numpy(), device=batch.device))


def _from_memory(batch: Batch, size: int) -> Generator[Batch, None, None]:
    size = min(size, len(batch))
    while True:
        order = torch.randperm(len(batch), device=batch.device)
        for rows in order[: len(order) - len(order) % size].split(size):
            yield batch.take_rows(rows)


def _from_files(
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
    while True:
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
