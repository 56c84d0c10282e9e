"""The most frequent of very many keys: the memory of the fit, and whether it is exact."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.growth import keys
from benchmarks.harness import Result, peak_megabytes

_FILES = 60


def write(folder: Path, distinct: int, top: int) -> None:
    """Every key occurs once, and every fiftieth a second time, in another file."""
    rng = np.random.default_rng(0)
    rows = np.concatenate([np.arange(distinct), np.arange(top) * (distinct // top)])
    rng.shuffle(rows)
    for at, part in enumerate(np.array_split(rows, _FILES)):
        pq.write_table(pa.table({"key": keys(part, "id")}), folder / f"{at}.parquet")


def run(rows: int) -> list[Result]:
    distinct = 50 * rows
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), distinct, rows)
        fit = f"""
pre = pdp.Preprocessor({{"key": pdp.CategoricalFeature(max_size={rows})}}).fit({folder!r})
assert pre.counts("key")[3:].tolist() == [2] * {rows}
"""
        count = f"""
counts = pl.scan_parquet({folder!r}).group_by("key").len()
counts.top_k({rows}, by="len").collect(engine="streaming")
"""
        costs = {
            "pdp": peak_megabytes("import pdp; pdp.Preprocessor", fit),
            "Polars": peak_megabytes("import polars as pl", count),
        }
    return [Result(f"the top {rows:,} of {distinct:,} distinct keys: peak memory", costs, "MB")]
