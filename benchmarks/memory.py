"""Peak memory beside the peers', and the floors that no contestant can go below."""

import tempfile
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import torch

from benchmarks import specs
from benchmarks.harness import Result, peak_megabytes, race
from benchmarks.tables import table_path
from pdp.ops.library import empty_output

_IMPORTS = """
import polars as pl, pyarrow.parquet as pq, pdp
from benchmarks import peers, specs
specs.clicks()
"""


def in_memory(rows: int) -> Result:
    path = str(table_path("clicks", rows))
    table, frame = f"data = pq.read_table({path!r})", f"data = pl.read_parquet({path!r})"
    contestants = {
        "pdp": (table, "specs.clicks().fit(data)"),
        "PyArrow": (table, "peers.ArrowClicks(data)"),
        "Polars": (frame, "peers.PolarsClicks(data)"),
        "scikit-learn": (table + ".to_pandas()", "peers.ScikitClicks(data)"),
    }
    costs = {
        name: peak_megabytes(_IMPORTS + load, f"result = {fit}(data)")
        for name, (load, fit) in contestants.items()
    }
    return Result("clicks: peak memory of a fit and one call, beyond the table", costs, "MB")


def streamed(rows: int) -> Result:
    """The longer file repeats the rows of the shorter, so that both have the same vocabularies."""
    short = table_path("clicks", rows)
    with tempfile.TemporaryDirectory() as folder:
        long = Path(folder) / "long.parquet"
        pl.concat([pl.scan_parquet(short)] * 10).sink_parquet(long, row_group_size=131_072)
        costs = {
            name: peak_megabytes(_IMPORTS, f"specs.clicks().fit({str(path)!r})")
            for name, path in (("pdp", long), ("a tenth of the rows", short))
        }
    return Result(f"clicks: peak memory of fitting a file of {10 * rows:,} rows", costs, "MB")


def floors(name: str, rows: int) -> list[Result]:
    path = table_path(name, rows)
    table, make = pq.read_table(path), getattr(specs, name)
    pre = make().fit(table)
    batch = pre(table)
    written = batch.dense.nbytes + batch.ids.nbytes + batch.jagged.values().nbytes
    source = torch.ones(table.nbytes // 4)

    def one_pass():
        return source.sum(), empty_output((written // 4,), torch.float32).fill_(1)

    floor = "one pass over memory"
    costs = race({"pdp": lambda: pre(table), floor: one_pass})
    decoded = race({"pdp": lambda: pre(path), "decoding": lambda: pq.read_table(path)})
    decoded["decoding and one pass"] = decoded.pop("decoding") + costs[floor]
    fit = race({"pdp": lambda: make().fit(table), "reading memory once": source.sum})
    return [
        Result(f"{name}: fit against its floor", fit),
        Result(f"{name}: one call against its floor", costs),
        Result(f"{name}: one call on Parquet against its floor", decoded),
    ]


def run(rows: int) -> list[Result]:
    return [in_memory(rows), streamed(rows), *floors("clicks", rows), *floors("orders", rows)]
