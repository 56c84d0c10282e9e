"""Ranks, and the workers of a DataLoader."""

import copy
from itertools import islice

import pyarrow.compute as pc
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, WeightedRandomSampler, random_split

from pdp import Loader, MapDataset, PdpError
from tests.loading.helpers import assert_same, flat, numbers, table, write

pytestmark = [
    pytest.mark.usefixtures("small_windows"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]


def in_workers(loader, count, context="fork", **options):
    return DataLoader(loader, None, num_workers=count, multiprocessing_context=context, **options)


def ranks(source, pre, batch_size, count, **options):
    return [
        Loader(source, pre, batch_size, rank=r, world_size=count, **options) for r in range(count)
    ]


def test_uneven_files_give_equal_steps(tmp_path, pre):
    got = [numbers(loader) for loader in ranks(write(tmp_path, 9, 2), pre, 2, 2)]
    assert got == [[[0, 1], [2, 3], [4, 5]], [[6, 7], [8, 9], [10]]]


def test_last_batches_shrink_so_that_no_row_repeats(pre):
    got = [numbers(loader) for loader in ranks(table(7), pre, 2, 3)]
    assert got == [[[0, 1], [2]], [[3], [4]], [[5], [6]]]


def test_where_rows_are_too_few_a_rank_ends_with_an_empty_batch(pre):
    with pytest.warns(UserWarning, match="an empty one"):
        got = [list(loader) for loader in ranks(table(2), pre, 4, 3)]
    assert list(map(numbers, got)) == [[[0]], [[1]], [[]]]
    assert got[2][0].ids.shape == (0, 1)
    assert got[2][0]["items"].lengths().shape == (0,)


def test_each_rank_sees_both_classes_of_sorted_rows_and_other_rows_each_epoch(tmp_path, pre):
    for source in (table(1000), write(tmp_path, 500, 500)):
        for loader in ranks(source, pre, 50, 2, shuffle=True):
            first, second = set(flat(loader)), set(flat(loader))
            assert 200 < sum(row < 500 for row in first) < 300
            assert 200 < len(first & second) < 300


def test_global_batch_size_and_unsharded(pre):
    options = {"global_batch_size": 8, "rank": 1, "world_size": 2}
    assert numbers(Loader(table(8), pre, **options)) == [[4, 5, 6, 7]]
    assert numbers(Loader(table(8), pre, shard=False, **options)) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_workers_do_not_replay_the_stream(pre):
    batches = in_workers(Loader(table(20), pre, 3), 3)
    got = list(batches)
    assert sorted(flat(got)) == list(range(20))
    assert len(got) == len(batches) == 7


def test_one_file_serves_two_ranks_with_two_workers_each(tmp_path, pre):
    got = [sorted(flat(in_workers(each, 2))) for each in ranks(write(tmp_path, 12), pre, 2, 2)]
    assert got == [list(range(6)), list(range(6, 12))]


@pytest.mark.parametrize(
    ("context", "persistent"), [("fork", False), ("fork", True), ("spawn", True)]
)
def test_workers_learn_the_epoch(pre, context, persistent):
    loader = Loader(table(60), pre, 5, shuffle=True, filter=pc.field("row") < 50)
    batches = in_workers(loader, 2, context, persistent_workers=persistent)
    first, second = flat(batches), flat(batches)
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second
    twin = copy.deepcopy(loader)
    loader.set_epoch(1)
    assert flat(batches) == second
    twin.set_epoch(0)
    assert flat(in_workers(twin, 2)) == first


@pytest.mark.parametrize("repeat", [False, True])
def test_resuming_inside_workers(files, pre, repeat):
    whole, before, after = (Loader(files, pre, 96, shuffle=True, repeat=repeat) for _ in range(3))
    expected, taken = numbers(islice(in_workers(whole, 3), 25)), 13 if repeat else 4
    assert sorted(row for batch in expected[:11] for row in batch) == list(range(1000))
    list(islice(in_workers(before, 3), taken))
    with pytest.raises(PdpError, match=r"state_dict\(batches=n\)"):
        before.state_dict()
    after.load_state_dict(before.state_dict(batches=taken))
    with pytest.raises(PdpError, match="saved with 3 DataLoader workers"):
        next(iter(after))
    assert numbers(islice(in_workers(after, 3), 25 - taken)) == expected[taken:]


class Checkpointing(IterableDataset):
    """Saves and loads the state within each worker, as torchdata's StatefulDataLoader does."""

    def __init__(self, loader, states=None):
        self.loader, self.states = loader, states

    def __iter__(self):
        if self.states:
            self.loader.load_state_dict(self.states[torch.utils.data.get_worker_info().id])
        return ((batch, self.loader.state_dict()) for batch in self.loader)


def test_each_worker_can_keep_its_own_state(files, pre):
    before, after = (Loader(files, pre, 96, shuffle=True) for _ in range(2))
    batches, states = zip(*in_workers(Checkpointing(before), 2), strict=True)
    resumed = [batch for batch, _ in in_workers(Checkpointing(after, states[2:4]), 2)]
    assert numbers(resumed) == numbers(batches[4:])


def test_a_device_is_refused_inside_workers(pre):
    with pytest.raises(PdpError, match="device cannot be used inside DataLoader workers"):
        list(in_workers(Loader(table(4), pre, 2, device="meta"), 1))


def test_map_dataset(files, pre):
    dataset, whole = MapDataset(files, pre), table(1000)
    assert len(dataset) == 1000
    assert_same([dataset[5], dataset[-1]], [pre(whole.take([5])), pre(whole.take([999]))])
    sampler = WeightedRandomSampler([1.0] * 10 + [0.0] * 990, 100)
    batches = list(DataLoader(dataset, batch_size=32, sampler=sampler))
    assert set(flat(batches)) <= set(range(10))
    assert_same(batches, [pre(whole.take(rows)) for rows in numbers(batches)])
    part, _ = random_split(dataset, [30, 970])
    assert flat(DataLoader(part, batch_size=8)) == part.indices
    assert flat(DataLoader(part + part, batch_size=8)) == part.indices * 2
    with pytest.raises(IndexError, match="Row 1000"):
        dataset[1000]
    with pytest.raises(PdpError, match="no rows"):
        MapDataset(table(0), pre)
