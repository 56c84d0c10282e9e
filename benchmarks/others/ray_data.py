"""Ray Data's preprocessors, on one node with this machine's cores."""

import os

import numpy as np
import pyarrow as pa

from benchmarks.local_cluster import on_loopback
from benchmarks.others.measuring import BATCH, Library, main


class RayData(Library):
    """Ray is imported late, once the settings that keep it on loopback are in force."""

    def form(self, table):
        import ray

        # Small batches are transformed in this process, as a server would.
        if len(table) <= BATCH:
            return table
        size = -(-len(table) // (2 * os.cpu_count()))
        parts = [pa.Table.from_batches([part]) for part in table.combine_chunks().to_batches(size)]
        return ray.data.from_arrow(parts).materialize()

    def cleaner(self):
        numbers, categories = self.numbers, self.categories

        def cleaned(table):
            logs = {
                n: np.log1p(table[n].fill_null(0).to_numpy(), dtype=np.float32) for n in numbers
            }
            # Its encoder refuses nulls.
            return pa.table(logs | {name: table[name].fill_null("") for name in categories})

        return cleaned

    def cleaned(self, data):
        if isinstance(data, pa.Table):
            import ray

            data = ray.data.from_arrow(data)
        return data.map_batches(self.cleaner(), batch_format="pyarrow", batch_size=None)

    def fit(self, data):
        from ray.data.preprocessors import OrdinalEncoder, StandardScaler

        # Not a Chain, which puts its fit off until the first transform.
        cleaned = self.cleaned(data).materialize()
        self.scaler = StandardScaler(self.numbers).fit(cleaned)
        self.encoder = OrdinalEncoder(self.categories).fit(cleaned)
        assert self.scaler.has_stats() and self.encoder.has_stats()

    def __call__(self, data):
        if isinstance(data, pa.Table):
            scaled = self.scaler.transform_batch(self.cleaner()(data))
            return self.matrices(self.encoder.transform_batch(scaled))
        encoded = self.encoder.transform(self.scaler.transform(self.cleaned(data)))
        blocks = map(self.matrices, encoded.iter_batches(batch_size=None))
        return tuple(map(np.concatenate, zip(*blocks, strict=True)))


if __name__ == "__main__":
    with on_loopback():
        # A busy machine needs more than the default 30 seconds.
        os.environ["RAY_raylet_start_wait_time_s"] = "180"  # noqa: SIM112
        import ray.data

        quiet = {"include_dashboard": False, "log_to_driver": False}
        with ray.init("local", _node_ip_address="127.0.0.1", **quiet):
            context = ray.data.DataContext.get_current()
            context.enable_progress_bars, context.execution_options.preserve_order = False, True
            main(RayData)
