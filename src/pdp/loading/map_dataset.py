"""Random access to processed rows, for data that fits in memory."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import Dataset
from torch.utils.data._utils.collate import default_collate_fn_map

from pdp.errors import DataError
from pdp.loading.catalog import Catalog
from pdp.loading.loader import Loader
from pdp.preprocessor import Preprocessor
from pdp.tensors.batch import Batch


class MapDataset(Dataset[Batch]):
    """All rows, processed once and held in memory, for use with samplers.

    ``DataLoader(dataset, batch_size=n, sampler=...)`` gives a ``Batch`` at each step, fetched in
    one call. ``dataset[i]`` is a batch of one row.

    Args:
        source: Anything that ``Preprocessor.fit`` takes.
        preprocessor: A fitted preprocessor.
        out_of_fold: As for ``Loader``.
    """

    def __init__(
        self, source: Any, preprocessor: Preprocessor, *, out_of_fold: bool | None = None
    ) -> None:
        catalog = Catalog([source])
        if not (rows := sum(split.rows for split in catalog.splits)):
            raise DataError("MapDataset: the data has no rows.")
        (self._rows,) = Loader(
            catalog.datasets[0], preprocessor, rows, shard=False, out_of_fold=out_of_fold
        )

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Batch:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        rows = len(self._rows)
        index = torch.tensor(list(map(operator.index, indices)), dtype=torch.int64)
        if (outside := index[(index < -rows) | (index >= rows)]).numel():
            raise IndexError(f"Row {outside[0]} is outside a dataset of {rows:,} rows.")
        return [self._rows.take_rows(index % rows)]


def _collate(batches: Sequence[Batch], **_: Any) -> Batch:
    return batches[0] if len(batches) == 1 else Batch.cat_rows(batches)


# The documented way to teach DataLoader a type, so that no collate_fn is needed.
default_collate_fn_map[Batch] = _collate
