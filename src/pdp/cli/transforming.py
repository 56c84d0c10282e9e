"""``pdp transform``."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import csv, parquet

import pdp
from pdp.errors import OptionError, PdpError
from pdp.inspection.report import preprocessor_in
from pdp.pipeline import reading
from pdp.preprocessor import Preprocessor, pipeline_of
from pdp.progress import tracked
from pdp.sources.dataset import Dataset
from pdp.sources.opening import open_data
from pdp.sources.source import Source
from pdp.tensors.batch import Batch
from pdp.writing import replacing

_REMOTE_ROWS = 65_536
_WRITERS: dict[str, Any] = {
    ".parquet": parquet.ParquetWriter,
    ".pq": parquet.ParquetWriter,
    ".arrow": pa.ipc.new_file,
    ".feather": pa.ipc.new_file,
    ".csv": csv.CSVWriter,
}


def named_table(batch: Batch) -> pa.Table:
    """As ``to_arrow``, but with each dense column under its own name, such as ``price.missing``."""
    table = batch.to_arrow()
    dense = {output.name: output for output in batch.schema if output.kind == "dense"}
    columns: dict[str, Any] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        parts = {name: column}
        if (output := dense.pop(name, None)) and 1 < output.width <= 64:
            values = batch[name].t().contiguous().numpy()
            parts = dict(zip(output.columns, values, strict=True))
        for part, values in parts.items():
            # A label may share its name with a feature.
            while part in columns:
                part += "_"
            columns[part] = values
    return pa.table(columns)


def _batches(
    preprocessor: Preprocessor, dataset: Dataset, address: str | None, out_of_fold: bool
) -> Generator[Batch, None, None]:
    pipeline = pipeline_of(preprocessor)
    if out_of_fold and pipeline.uses_positions and pipeline.fitted_on != dataset.fingerprint():
        raise OptionError(
            "--out-of-fold needs the data and reading options of the fit. Leave it out for others."
        )
    if address is None or not dataset.splits():
        yield from reading.batches(pipeline, dataset, training=out_of_fold)
        return
    with pdp.DataService(address) as service:
        loader = pdp.Loader(
            dataset,
            preprocessor,
            _REMOTE_ROWS,
            out_of_fold=out_of_fold,
            shard=False,
            prefetch=2,
            service=service,
            offload_preprocessing=True,
        )
        yield from tracked(loader, "Transforming", dataset, len)


def _tables(batches: Generator[Batch, None, None]) -> Iterator[pa.Table]:
    try:
        yield from map(named_table, batches)
    except OSError as error:
        # Otherwise the output would get the blame.
        raise PdpError(f"Cannot read the data: {error}") from error


def transform(
    model: Path, source: Source, output: Path, address: str | None, *, out_of_fold: bool
) -> None:
    suffix = output.suffix.lower()
    if suffix not in _WRITERS:
        raise OptionError(f"Cannot tell how to write {output}. End it in .parquet, .arrow or .csv.")
    batches = _batches(preprocessor_in(model), open_data(source), address, out_of_fold)
    with closing(batches), replacing(output) as scratch, ExitStack() as stack:
        writer, rows, schema = None, 0, None
        for table in _tables(batches):
            if writer is None:
                schema = table.schema
                lists = [field.name for field in schema if pa.types.is_nested(field.type)]
                if lists and suffix == ".csv":
                    raise OptionError(
                        f"{lists[0]!r} gives a list for each row, which CSV cannot hold. Write "
                        ".parquet or .arrow."
                    )
                writer = stack.enter_context(_WRITERS[suffix](str(scratch), schema))
            writer.write_table(table)
            rows += len(table)
    print(f"Wrote {rows:,} rows and {len(schema or ()):,} columns to {output}")
