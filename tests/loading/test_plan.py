from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from pdp.loading import plan as planning
from pdp.loading.plan import Plan


def plan_of(rows, **options):
    defaults = {
        "sources": [range(len(rows))],
        "weights": None,
        "ages": None,
        "batch_size": 4,
        "world_size": 1,
        "drop_last": False,
        "shuffle": True,
        "shuffle_buffer": None,
        "seed": 0,
    }
    return Plan(rows=rows, **defaults | options)


def windows_of(plan, epoch=0, rank=0, lanes=1):
    return [
        window
        for lane in range(lanes)
        for _, steps in plan.steps_from(epoch, lane, lanes, repeat=False)
        for window in plan.windows(epoch, rank, steps)
    ]


def pieces_of(window):
    return [piece for stream in window.streams for piece in stream]


@settings(max_examples=300)
@given(
    rows=st.lists(st.integers(0, 40), min_size=1, max_size=12),
    batch_size=st.integers(1, 9),
    ranks=st.integers(1, 5),
    lanes=st.integers(1, 3),
    shuffle=st.booleans(),
    drop_last=st.booleans(),
    by_age=st.booleans(),
)
def test_rows_come_once_in_equal_steps(rows, batch_size, ranks, lanes, shuffle, drop_last, by_age):
    plan = plan_of(
        rows,
        batch_size=batch_size,
        world_size=ranks,
        shuffle=shuffle,
        shuffle_buffer=1,
        drop_last=drop_last,
        ages=[split // 3 for split in range(len(rows))] if by_age else None,
    )
    seen, sizes = Counter(), []
    least, planning._LEAST_WINDOW_ROWS = planning._LEAST_WINDOW_ROWS, 1
    try:
        of_ranks = [windows_of(plan, 3, rank, lanes) for rank in range(ranks)]
    finally:
        planning._LEAST_WINDOW_ROWS = least
    for windows in of_ranks:
        assert sorted(step for w in windows for step in w.steps) == list(range(plan.steps))
        for window in windows:
            held = [(p.split, row) for p in pieces_of(window) for row in range(p.start, p.stop)]
            assert len(held) == sum(window.sizes) or (drop_last and len(held) > sum(window.sizes))
            seen.update(held)
            sizes += window.sizes
    everything = Counter((split, row) for split, size in enumerate(rows) for row in range(size))
    assert seen == everything or not plan.steps
    if drop_last:
        assert set(sizes) <= {batch_size}
        assert sum(rows) - sum(sizes) < ranks * batch_size
    else:
        assert max(sizes, default=0) <= batch_size
        assert all(sizes) or sum(rows) < ranks * plan.steps


def test_every_window_draws_evenly_on_all_the_data_from_few_splits():
    for window in windows_of(plan_of([100_000] * 40, batch_size=1000)):
        quarters = Counter()
        for piece in pieces_of(window):
            quarters[piece.split // 10] += piece.rows
        assert sorted(quarters.values()) == [25_000] * 4
        assert len(window.splits) <= 8


def test_ranks_share_few_splits():
    plan = plan_of([100_000] * 61 + [17], batch_size=512, world_size=8)
    read = [{s for w in windows_of(plan, rank=rank) for s in w.splits} for rank in range(8)]
    assert sum(map(len, read)) < 62 + 8


def test_a_position_in_a_billion_rows_is_reached_without_listing_batches():
    plan = plan_of([131_072] * 8000, batch_size=8, world_size=512)
    (window,) = plan.windows(0, 511, range(plan.steps - 1, plan.steps))
    assert window.steps[-1] == plan.steps - 1


def test_a_rare_source_is_spread_over_the_epoch():
    sources = [range(1), range(1, 101)]
    plan = plan_of([20] + [65_536] * 100, sources=sources, weights=[3e-6, 1], batch_size=4096)
    rare = [sum(p.rows for p in pieces_of(window) if p.split == 0) for window in windows_of(plan)]
    assert sum(rare) == 20
    assert 8 <= sum(rare[: len(rare) // 2]) <= 12
