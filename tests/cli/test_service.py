import pyarrow.parquet as pq
import pytest

from benchmarks.local_cluster import local_cluster
from pdp.cli import main
from tests.inference.helpers import orders, write_csv


def test_a_cluster_gives_the_same_file(tmp_path):
    pytest.importorskip("ray")
    parts = [str(write_csv(tmp_path / f"{seed}.csv", orders(seed=seed))) for seed in range(3)]

    def written(name, *flags):
        model, output = str(tmp_path / f"{name}.pdp"), str(tmp_path / f"{name}.parquet")
        for line in (["fit", "--label=bought", "-o", model], ["transform", model, "-o", output]):
            with pytest.raises(SystemExit, match="0"):
                main([*line, *parts, *flags])
        return pq.read_table(output)

    with local_cluster(1) as cluster:
        remote = written("remote", "--service", cluster.address)
    assert remote.equals(written("local"))
