"""pdp against KDP, pytorch-frame, NVTabular and Ray Data, on the clicks table.

Each runs in a virtual environment of its own, which is made from others/NAME.txt on first use. They
lie in build/environments, or in the folder that PDP_BENCH_ENVIRONMENTS names.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch

from benchmarks import specs
from benchmarks.clicks import check
from benchmarks.harness import ROOT, Result
from benchmarks.local_cluster import on_loopback
from benchmarks.others.measuring import BATCHES, CALL, MEASURES, Library, measure
from benchmarks.tables import table_path

LIBRARIES = {
    "KDP": "kdp",
    "pytorch-frame": "pytorch_frame",
    "NVTabular": "nvtabular",
    "Ray Data": "ray_data",
}
FOLDER = ROOT / "benchmarks/others"
# A library that is still running after this long per million rows is ended, and reported.
PATIENCE = 300


class Pdp(Library):
    def form(self, table):
        return table.to_pylist()[0] if len(table) == 1 else table

    def fit(self, data):
        self.pre = specs.clicks().fit(data)

    def __call__(self, data):
        return (self.pre(data),)


class Failure(Exception):
    """A library could not be installed or run."""


def execute(what: str, *command: object, timeout: float | None = None) -> None:
    """Runs a command in a process group of its own, and leaves none of that group behind."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=ROOT,
            env=variables,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise Failure(f"{what}: no result in {timeout:.0f} s") from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if status:
            log.seek(0)
            last = log.read().strip().rpartition("\n")[2]
            raise Failure(f"{what} (exit status {status}): {last[:200]}")


def environment(module: str) -> Path:
    """The Python of a library's environment. pip has nothing to do if it is up to date."""
    home = os.environ.get("PDP_BENCH_ENVIRONMENTS", ROOT / "build/environments")
    folder = Path(home).absolute() / module
    python, what = folder / "bin/python", "cannot be installed"
    if not (folder / "bin/pip").exists():
        execute(what, sys.executable, "-m", "venv", folder)
    files = ("-r", FOLDER / f"{module}.txt", "-c", FOLDER / "cpu_only.txt")
    execute(what, python, "-m", "pip", "install", "--no-deps", *files)
    return python


def records_of(module: str, path: Path, rows: int, ours) -> dict[str, dict]:
    """A library's record for every measure, whatever went wrong."""
    problem = "not measured, since its fit failed"
    with tempfile.TemporaryDirectory() as scratch:
        lines, outputs = Path(scratch, "records.jsonl"), Path(scratch, "outputs.npz")
        lines.touch()
        try:
            command = (environment(module), "-m", f"benchmarks.others.{module}", path, scratch)
            with on_loopback():
                execute("failed", *command, timeout=PATIENCE * max(rows / 1e6, 1))
        except Failure as failure:
            problem = str(failure)
        records = {name: {"cost": None, "note": problem} for name in MEASURES}
        records |= {own["measure"]: own for own in map(json.loads, lines.read_text().splitlines())}
        if records[CALL]["cost"] is not None:
            try:
                with np.load(outputs) as theirs:
                    check(ours, *(torch.from_numpy(theirs[name]) for name in ("dense", "ids")))
            except AssertionError as error:
                records[CALL]["note"] = f"DISAGREES with pdp: {' '.join(str(error).split())[:200]}"
    return records


def run(rows: int) -> list[Result]:
    path = table_path("clicks", rows).absolute()
    table = pq.read_table(path).drop(["label"])
    outputs = []
    records = {"pdp": {own["measure"]: own for own in measure(Pdp(table, ROOT), table, outputs)}}
    if failed := [own["note"] for own in records["pdp"].values() if own["cost"] is None]:
        raise RuntimeError(f"pdp {failed[0]}")
    for name, module in LIBRARIES.items():
        records[name] = records_of(module, path, rows, outputs[0])
    results = []
    for name in MEASURES:
        own = {library: found[name] for library, found in records.items()}
        results.append(
            Result(
                f"libraries: {name}",
                {library: r["cost"] for library, r in own.items() if r["cost"] is not None},
                rows=rows if name in (CALL, BATCHES) else None,
                notes={library: r["note"] for library, r in own.items() if r["note"]},
            )
        )
    return results
