"""Loaders in forked children, and under a default device."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch.utils.data import DataLoader

import pdp
from pdp import Loader, MapDataset
from tests.loading.helpers import assert_same, flat, in_forked_child, table


def everything(data):
    features = {
        "row": pdp.PassthroughFeature(),
        "items": pdp.ListFeature(),
        "rate": pdp.TargetEncodedFeature(column="city"),
        "x": pdp.TimeSeriesFeature(sort_by="row", group_by="city", lags=[1]),
    }
    return pdp.Preprocessor(features, label="y").fit(data)


def exercise(data, pre, batch_size):
    """Returns batches from every path that runs in the caller's thread."""
    options = {"shuffle": True, "filter": pc.field("x") > -0.9}
    loader, resumed = (Loader(data, pre, batch_size, **options) for _ in range(2))
    first = next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    return [first, *resumed, *MapDataset(data, pre).__getitems__(range(-len(data), 9))]


def test_the_default_device_changes_nothing():
    pre = everything(data := table(200))
    torch.set_default_device("meta")
    try:
        batches = exercise(data, pre, 64)
    finally:
        torch.set_default_device(None)
    assert_same(batches, exercise(data, pre, 64))


def test_a_forked_child_loads_what_its_parent_did(request):
    def summary():
        batches = exercise(data, pre, 50_000)
        return [(b.dense.numpy().tobytes(), b.jagged.values().numpy().tobytes()) for b in batches]

    def check():
        assert summary() == expected

    # Torch's operators use several threads only for tens of thousands of values.
    data = pa.concat_tables([table(1000)] * 70).set_column(0, "row", pa.array(np.arange(70_000)))
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(2)
    torch.ones(1_000_000).sum()
    pre = everything(data)
    expected = summary()
    in_forked_child(check)


def test_forked_children_move_only_their_own_position(files, pre):
    def check():
        assert flat(loader) == second
        assert sorted(flat(DataLoader(loader, None, num_workers=1))) == list(range(1000))
        assert loader.epoch == 2

    loader, twin = (Loader(files, pre, 100, shuffle=True) for _ in range(2))
    first, second = flat(twin), flat(twin)
    batches = iter(loader)
    taken = [next(batches)]
    in_forked_child(check)
    in_forked_child(check)
    assert flat([*taken, *batches]) == first
    assert flat(loader) == second
