"""Starting up: importing pdp, and loading a model with large vocabularies."""

import compileall
import subprocess
import sys
import tempfile
from pathlib import Path

import pdp
from benchmarks import specs
from benchmarks.harness import Result, race
from benchmarks.workload import load

_IMPORT = """
import time, torch, pyarrow
start = time.perf_counter()
import pdp
pdp.Preprocessor, pdp.load
print(time.perf_counter() - start)
"""


def import_seconds() -> float:
    # An installed package has its bytecode, and a checkout may not.
    compileall.compile_dir(Path(pdp.__file__).parent, quiet=1)
    runs = (subprocess.check_output([sys.executable, "-c", _IMPORT]) for _ in range(5))
    return min(map(float, runs))


def run(rows: int) -> list[Result]:
    table, _ = load("clicks", rows)
    row = table.slice(0, 1).to_pylist()[0]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "clicks.pdp"
        specs.clicks().fit(table).save(path)
        costs = race(
            {"pdp": lambda: pdp.load(path)(row), "its own fit": lambda: specs.clicks().fit(table)}
        )
    imports = {"pdp": import_seconds(), "the limit": 0.3}
    return [
        Result("clicks: load and answer one row", costs, target=4),
        Result("import, after torch and pyarrow", imports, target=1),
    ]
