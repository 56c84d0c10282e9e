"""group_by keeps the rows of a query in one batch."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import pdp
from pdp.loading import groups

PRE = pdp.Preprocessor({"row": "passthrough"}).fit({"row": [0]})


def write(folder, queries, files):
    table = pa.table({"row": np.arange(len(queries)), "query": pa.array(queries, pa.int64())})
    for at, rows in enumerate(np.array_split(np.arange(len(queries)), files)):
        pq.write_table(table.take(rows), folder / f"{at}.parquet")
    return str(folder)


def rows_of(batches):
    return [batch["row"].flatten().tolist() for batch in batches]


def assert_whole(batches, queries, batch_size, kept=None):
    kept = range(len(queries)) if kept is None else kept
    assert sorted(row for batch in batches for row in batch) == list(kept)
    for batch in batches:
        for query in (own := {queries[row] for row in batch}) - {None}:
            rows = [row for row in kept if queries[row] == query]
            assert batch[batch.index(rows[0]) :][: len(rows)] == rows
        assert len(batch) <= batch_size or (len(own) == 1 and None not in own)


@pytest.mark.filterwarnings("ignore:.*end with an empty one")
@settings(max_examples=40, deadline=None)
@given(
    st.lists(st.none() | st.integers(0, 25), min_size=4, max_size=80),
    st.booleans(),
    st.booleans(),
    st.integers(1, 24),
    st.integers(1, 4),
    st.integers(1, 3),
)
def test_groups_stay_whole(tmp_path_factory, queries, ordered, shuffle, size, files, ranks):
    queries = sorted(queries, key=str) if ordered else queries
    data = write(tmp_path_factory.mktemp("data"), queries, files)
    loaders = [
        pdp.Loader(data, PRE, size, group_by="query", shuffle=shuffle, rank=rank, world_size=ranks)
        for rank in range(ranks)
    ]
    found = list(map(rows_of, loaders))
    assert {len(own) for own in found} == {len(loaders[0])}
    assert_whole([batch for own in found for batch in own], queries, size)


def test_batches_are_full_and_in_order_without_shuffling():
    data = {"row": list(range(7)), "a": list("ppppqqq"), "b": [1, 1, 2, 2, 2, 3, 3]}
    assert rows_of(pdp.Loader(data, PRE, 5, group_by="a")) == [[0, 1, 2, 3], [4, 5, 6]]
    assert rows_of(pdp.Loader(data, PRE, 5, group_by=["a", "b"])) == [[0, 1, 2, 3, 4], [5, 6]]


def test_epochs_mix_groups_anew_and_resume_with_a_filter(tmp_path):
    queries = np.repeat(np.arange(300), np.random.default_rng(0).integers(1, 6, 300)).tolist()
    data = write(tmp_path, queries, 3)
    options = {"group_by": "query", "shuffle": True, "filter": pc.field("row") >= 10}
    loader = pdp.Loader(data, PRE, 100, **options)
    first, second = rows_of(loader), rows_of(loader)
    assert_whole(first, queries, 100, range(10, len(queries)))
    assert not {*map(frozenset, first)} & {*map(frozenset, second)}
    assert len(first) <= 1.25 * len(queries) / 100 + 1
    loader.set_epoch(0)
    next(steps := iter(loader))
    resumed = pdp.Loader(data, PRE, 100, **options)
    resumed.load_state_dict(state := loader.state_dict())
    steps.close()
    assert rows_of(resumed) == first[1:]
    with pytest.raises(pdp.FileError, match="group_by"):
        pdp.Loader(data, PRE, 100, **options | {"group_by": None}).load_state_dict(state)
    workers = DataLoader(loader, batch_size=None, num_workers=2)
    assert_whole(rows_of(workers), queries, 100, range(10, len(queries)))


def test_groups_that_lie_too_far_apart_are_refused(monkeypatch):
    monkeypatch.setattr(groups, "_FARTHEST_APART", 2)
    with pytest.raises(pdp.DataError, match=r"3 rows apart.*Sort the data"):
        pdp.Loader({"row": [0, 1, 2, 3], "query": [1, 2, 3, 1]}, PRE, 2, group_by="query")
    with pytest.raises(pdp.DataError, match="qeury"):
        pdp.Loader({"row": [0], "query": [1]}, PRE, 2, group_by="qeury")
