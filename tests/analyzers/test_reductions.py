"""The native counts and moments against plain Python and NumPy."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pdp.analyzers.counts import Counted
from pdp.analyzers.moments import Moments
from pdp.ops.threads import single_threaded

keys = st.lists(st.none() | st.text("abé", min_size=1, max_size=20))


def counted(cells):
    encoded = [cell and cell.encode() for cell in cells]
    lengths = np.array([-1 if cell is None else len(cell) for cell in encoded], np.int32)
    return Counted.of(np.frombuffer(b"".join(filter(None, encoded)), np.uint8), lengths)


def pairs(found):
    return [
        (key.decode(), n) for key, n in zip(found.keys().to_pylist(), found.counts, strict=True)
    ]


@given(keys, keys)
def test_counts_add_up_and_rank(first, second):
    total = Counted.sum([counted(first), counted(second)])
    expected = Counter(filter(None, first + second))
    assert dict(pairs(total)) == expected
    assert pairs(total.ranked()) == sorted(expected.items(), key=lambda pair: (-pair[1], pair[0]))


def test_counts_of_a_column_that_several_threads_share():
    cells = [f"{n:x>{n % 30}}" for n in np.random.default_rng(0).zipf(1.3, 50_000) % 10**6]
    assert dict(pairs(counted(cells))) == Counter(cells)


def test_keys_are_respelled_only_if_all_are_values():
    assert pairs(counted(["1.0", "True"]).respelled()) == [("1", 1), ("true", 1)]
    assert counted(["1.0", "one"]).respelled() is None


@pytest.mark.parametrize("size", [1, 513, 100_000])
def test_moments_are_accurate_and_do_not_depend_on_threads(size):
    values = 1e9 + np.random.default_rng(0).normal(0, 1, size)
    with_gaps = np.r_[np.nan, values, np.inf]
    found = Moments.of(with_gaps)
    expected = (size, values.mean(), values.var() * size, values.min(), values.max())
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    with single_threaded():
        assert Moments.of(with_gaps) == found
