"""Tells what kind of input an object is."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from pdp.errors import DataError
from pdp.sources.cells import is_from
from pdp.sources.dataset import Dataset
from pdp.sources.memory.frames import (
    KeyedFrame,
    LazyFrame,
    RowFrame,
    arrow_frame,
    dict_frame,
    polars_frame,
)
from pdp.sources.source import Source, open_files
from pdp.sources.storage.retrying import RETRIES


def open_data(data: Any, retries: int = RETRIES) -> Dataset:
    """Returns a dataset for any input that pdp accepts. Data in memory gives a ``Frame``.

    ``retries`` is how often a failed read of a file is repeated.
    """
    if isinstance(data, (pa.Table, pa.RecordBatch)):
        return arrow_frame(data)
    if isinstance(data, Dataset):
        return data
    if isinstance(data, Source):
        return open_files(data, retries)
    if isinstance(data, str | os.PathLike):
        return open_files(Source(data), retries)
    if isinstance(data, Mapping):
        return dict_frame(data)
    if isinstance(data, list | tuple):
        if data and isinstance(data[0], str | os.PathLike):
            return open_files(Source(data), retries)
        return RowFrame(data)
    if is_from(data, "pandas", "DataFrame"):
        return KeyedFrame(data, data.columns.tolist(), len(data))
    if is_from(data, "polars", "DataFrame"):
        return polars_frame(data)
    if is_from(data, "polars", "LazyFrame"):
        return LazyFrame(data)
    if isinstance(data, np.ndarray) and data.dtype.names and data.ndim == 1:
        return KeyedFrame(data, data.dtype.names, len(data))
    if hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        try:
            return arrow_frame(pa.table(data))
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise _not_a_table(data) from error
    raise _not_a_table(data)


def _not_a_table(data: object) -> DataError:
    return DataError(
        f"Cannot read a table from an object of type {type(data).__name__}. Pass a path, a Source, "
        "a pandas, Polars or Arrow table, a dict of columns or a list of row dicts."
    )
