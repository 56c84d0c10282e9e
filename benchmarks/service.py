"""Offloading clicks to a local Ray cluster: the trainer's CPU time, and speed against Ray Data."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

import pdp
from benchmarks import specs
from benchmarks.harness import Result, race
from benchmarks.loader import BATCH_SIZE, drain, profile
from benchmarks.local_cluster import local_cluster
from benchmarks.tables import CATEGORIES, NUMBERS, table_path


class RayDataClicks:
    """Ray Data's own preprocessors, fitted by the constructor."""

    def __init__(self, path: Path) -> None:
        import ray.data
        from ray.data.preprocessors import Chain, OrdinalEncoder, StandardScaler

        # Nested, so that it travels by value and the workers need not import this module and torch.
        def logs_of(table: pa.Table) -> pa.Table:
            for name in NUMBERS:
                logs = np.log1p(table[name].fill_null(0).to_numpy(), dtype=np.float32)
                table = table.set_column(table.column_names.index(name), name, [logs])
            for name in CATEGORIES:  # OrdinalEncoder refuses nulls.
                table = table.set_column(
                    table.column_names.index(name), name, table[name].fill_null("")
                )
            return table

        ray.data.DataContext.get_current().enable_progress_bars = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        self._rows = ray.data.read_parquet(str(path)).map_batches(
            logs_of, batch_format="pyarrow", batch_size=None
        )
        self._chain = Chain(StandardScaler(NUMBERS), OrdinalEncoder(CATEGORIES)).fit(self._rows)

    def epoch(self) -> Iterator[list[torch.Tensor]]:
        # Its encoder sets up its vocabularies anew for each call, so it is given whole blocks.
        batches = self._chain.transform(self._rows, batch_size=131_072).iter_batches(
            batch_size=BATCH_SIZE, batch_format="numpy", local_shuffle_buffer_size=125_000
        )
        for columns in batches:
            yield [
                torch.from_numpy(np.stack([columns[name] for name in names], axis=1, dtype=dtype))
                for names, dtype in (
                    (NUMBERS, np.float32),
                    (CATEGORIES, np.int64),
                    (["label"], np.float32),
                )
            ]


def _cpu_seconds(contestants: dict[str, Callable[[], Iterable[Any]]]) -> dict[str, float]:
    """The least CPU time of this process, over all its threads, for one epoch of each."""
    best = dict.fromkeys(contestants, float("inf"))
    for _ in range(5):
        for name, batches in contestants.items():
            start = time.process_time()
            drain(batches())
            best[name] = min(best[name], time.process_time() - start)
    return best


def run(rows: int) -> list[Result]:
    path = table_path("clicks", rows)
    pre = specs.clicks("label").fit(path)
    with (
        local_cluster(1, 1, store_bytes=1 << 30) as cluster,
        pdp.DataService(cluster.address, timeout=120) as service,
    ):
        # Each pass is a new epoch and does all the work again; the workers keep only the fit.
        local = pdp.Loader(path, pre, BATCH_SIZE, shuffle=True)
        offloaded = pdp.Loader(
            path, pre, BATCH_SIZE, shuffle=True, service=service, offload_preprocessing=True
        )
        for ours, theirs in zip(offloaded, local, strict=True):
            assert torch.equal(ours.dense, theirs.dense) and torch.equal(ours.ids, theirs.ids)
        cpu = _cpu_seconds({"pdp": lambda: offloaded, "pdp without offload": lambda: local})

        peer = RayDataClicks(path)
        dense = torch.cat([tensors[0] for tensors in peer.epoch()])
        torch.testing.assert_close(profile(dense), profile(pre(path).dense), atol=1e-4, rtol=1e-4)
        speed = race({"pdp": lambda: drain(offloaded), "Ray Data": lambda: drain(peer.epoch())})
    return [
        Result("clicks: trainer's CPU time for an epoch with offload", cpu, target=5),
        Result("clicks: offloaded epoch", speed, target=5, rows=rows),
    ]
