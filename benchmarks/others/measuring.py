"""Times one library. It needs only NumPy and pyarrow, so that it runs in every environment."""

import gc
import json
import sys
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

BATCH, ROWS_ALONE, MOST_ROUNDS = 4096, 2000, 5
# A measure ends after this long, with the calls that it has made by then.
SECONDS = 6
MEASURES = FIT, CALL, BATCHES, ROW = ("fit", "one call", f"batches of {BATCH}", "one row")


class Library(ABC):
    """Fills gaps with 0, takes log1p and standardises the numbers, and gives categories ids.

    Attributes:
        caveat: How its work differs from that, if it does.
    """

    caveat = ""

    def __init__(self, table: pa.Table, scratch: Path) -> None:
        self.numbers = [name for name in table.column_names if name.startswith("I")]
        self.categories = [name for name in table.column_names if name.startswith("C")]
        self.scratch = scratch

    def form(self, table: pa.Table):
        """The rows as the library likes them best. This is not timed."""
        return table.to_pandas()

    @abstractmethod
    def fit(self, data) -> None: ...

    @abstractmethod
    def __call__(self, data) -> tuple:
        """The dense columns and the ids, as row-major arrays or tensors."""

    def matrices(self, columns) -> tuple[np.ndarray, np.ndarray]:
        def stacked(names, dtype):
            return np.ascontiguousarray(np.stack([columns[name] for name in names]).T, dtype)

        return stacked(self.numbers, np.float32), stacked(self.categories, np.int64)


def best_of(call: Callable[[], object]) -> float:
    times: list[float] = []
    # The first round may start workers or compile, so only a very slow one stands alone.
    while len(times) < MOST_ROUNDS and sum(times) < (SECONDS if times[1:] else 2.5 * SECONDS):
        gc.collect()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def per_row(library: Library, parts: Sequence[pa.Table]) -> tuple[float, str]:
    """The time per row over as many of the parts as there is time for, and a note if not all."""
    library(library.form(parts[0]))
    spent, rows, calls, began = 0.0, 0, 0, time.perf_counter()
    for part in parts:
        data = library.form(part)
        start = time.perf_counter()
        library(data)
        spent, rows, calls = spent + time.perf_counter() - start, rows + len(part), calls + 1
        if time.perf_counter() - began > SECONDS:
            break
    return spent / rows, f"timed on {calls} of {len(parts)} calls" * (calls < len(parts))


def measure(library: Library, table: pa.Table, outputs: list) -> Iterator[dict]:
    """A record per measure, with its cost or its failure. ``outputs`` gets the whole table's."""
    data = library.form(table)

    def whole():
        outputs[:] = library(data)

    def in_batches():
        cost, note = per_row(library, [table.slice(i, BATCH) for i in range(0, len(table), BATCH)])
        return cost * len(table), note

    steps = {
        FIT: lambda: (best_of(lambda: library.fit(data)), library.caveat),
        CALL: lambda: (best_of(whole), ""),
        BATCHES: in_batches,
        ROW: lambda: per_row(library, [table.slice(i, 1) for i in range(len(table))[:ROWS_ALONE]]),
    }
    for name, step in steps.items():
        try:
            cost, note = step()
        except Exception as error:
            traceback.print_exc()
            cost, note = None, f"failed with {type(error).__name__}: {str(error)[:120]}"
        yield {"measure": name, "cost": cost, "note": " ".join(note.split())}
        if name == FIT and cost is None:
            return


def main(kind: type[Library]) -> None:
    """Takes the table's file and a folder, and writes each record there as soon as it has it."""
    path, folder = map(Path, sys.argv[1:])
    table, outputs = pq.read_table(path).drop(["label"]), []
    with (folder / "records.jsonl").open("w", buffering=1) as records:
        for record in measure(kind(table, folder), table, outputs):
            if record["measure"] == CALL and outputs:
                np.savez(folder / "outputs.npz", dense=outputs[0], ids=outputs[1])
            print(json.dumps(record), file=records)
