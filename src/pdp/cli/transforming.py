"""Streams the batches of ``pdp transform`` into a file."""

from collections.abc import Generator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import csv, parquet

from pdp.background import map_ahead
from pdp.engine import reading
from pdp.errors import FileError, OptionError
from pdp.loading.loader import Loader
from pdp.loading.service import DataService
from pdp.preprocessor import Preprocessor, pipeline_of
from pdp.progress import tracked
from pdp.sources.dataset import CHUNK_ROWS, Dataset
from pdp.tensors.batch import Batch
from pdp.writing import replacing

_MOST_VALUES_PER_BATCH = 1 << 22
# A wider dense output is written as one column of lists, in the formats that have lists.
_MOST_SPREAD_COLUMNS = 64
_WRITERS: dict[str, Any] = {
    ".parquet": parquet.ParquetWriter,
    ".pq": parquet.ParquetWriter,
    ".arrow": pa.ipc.new_file,
    ".feather": pa.ipc.new_file,
    ".csv": csv.CSVWriter,
}


def transformed(
    preprocessor: Preprocessor, dataset: Dataset, address: str | None, out_of_fold: bool
) -> Generator[Batch, None, None]:
    """Yields at least one batch. The wider the outputs are, the fewer rows each batch has."""
    pipeline, schema = pipeline_of(preprocessor), preprocessor.schema
    width = sum(max(output.width, 1) for output in (*schema, *schema.labels))
    rows = min(max(_MOST_VALUES_PER_BATCH // width, 1), CHUNK_ROWS)
    try:
        if out_of_fold and pipeline.fitted_on and pipeline.fitted_on != dataset.fingerprint():
            raise OptionError(
                "--out-of-fold needs the data and reading options of the fit. Leave it out for "
                "others."
            )
        if address is None or not dataset.splits():
            yield from reading.batches(pipeline, dataset, training=out_of_fold, most_rows=rows)
            return
        with DataService(address) as service:
            loader = Loader(
                dataset,
                preprocessor,
                rows,
                out_of_fold=out_of_fold or None,
                shard=False,
                prefetch=2,
                service=service,
                offload_preprocessing=True,
            )
            yield from tracked(loader, "Transforming", dataset, len)
    except OSError as error:
        # Otherwise the output file would get the blame.
        raise FileError(f"Cannot read the data: {error}") from error


def _named_table(batch: Batch, spread_all: bool) -> pa.Table:
    """As ``to_arrow``, but with each dense column under its own name, such as ``price.missing``."""
    table = batch.to_arrow()
    dense = {output.name: output for output in batch.schema.of_kind("dense") if output.width > 1}
    columns: dict[str, Any] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        parts = {name: column}
        if (output := dense.pop(name, None)) and (
            spread_all or output.width <= _MOST_SPREAD_COLUMNS
        ):
            parts = dict(zip(output.columns, batch[name].numpy().T.copy(), strict=True))
        for part, values in parts.items():
            # A label may share its name with a feature.
            while part in columns:
                part += "_"
            columns[part] = values
    return pa.table(columns)


def write_batches(batches: Generator[Batch, None, None], output: Path) -> tuple[int, int]:
    """Writes the format that the file's suffix names, and returns the rows and columns written."""
    suffix = output.suffix.lower()
    if suffix not in _WRITERS:
        raise OptionError(f"Cannot tell how to write {output}. End it in .parquet, .arrow or .csv.")
    with closing(batches), replacing(output) as scratch:
        tables = (_named_table(batch, spread_all=suffix == ".csv") for batch in batches)
        first, rows = next(tables), 0
        lists = [field.name for field in first.schema if pa.types.is_nested(field.type)]
        if lists and suffix == ".csv":
            raise OptionError(
                f"{lists[0]!r} gives a list for each row, which CSV cannot hold. Write .parquet "
                "or .arrow."
            )
        # malloc gives another thread another heap. On this one, the metadata that the writer keeps
        # would split the gap that each batch leaves, and memory would grow with the file.
        with _WRITERS[suffix](str(scratch), first.schema) as writer:
            for table in chain([first], tables):
                list(map_ahead(writer.write_table, [table], threads=1))
                rows += len(table)
    return rows, first.num_columns
