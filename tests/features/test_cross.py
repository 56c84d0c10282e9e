"""Crosses against counts in plain Python, and xxhash."""

from collections import Counter

import numpy as np
import pytest
import torch
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

import pdp
from pdp import CrossFeature, NumericalFeature


def crossed(a, b, **options):
    data = {"a": a, "b": b}
    pre = pdp.Preprocessor({"x": CrossFeature(columns=["a", "b"], **options)}).fit(data)
    return pre, pre(data)


def test_a_missing_part_is_a_value():
    pre, batch = crossed(["cat", None, "cat", None, "-"], [None, "cat", "dog", None, "-"])
    assert sorted(batch["x"].tolist()) == [3, 4, 5, 6, 7]
    pairs = [("cat", None), (None, "cat"), ("cat", "dog"), (None, None), ("-", "-")]
    assert pre.inverse_transform(batch) == {"x": pairs}


PARTS = st.none() | st.text("a\x1d\x1e\x1f", min_size=1, max_size=2)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(PARTS, PARTS), min_size=30, max_size=30))
def test_different_pairs_never_share_a_key(pairs):
    pre, batch = crossed(*map(list, zip(*pairs, strict=True)))
    assert pre.inverse_transform(batch)["x"] == pairs


def test_ids_go_by_falling_count_and_keep_their_types():
    rng = np.random.default_rng(0)
    a, b = rng.choice(["p", "q", "a long name"], 20_000).tolist(), rng.poisson(3, 20_000).tolist()
    pre, batch = crossed(a, b, min_count=20)
    counts, ids = Counter(zip(a, b, strict=True)), pre.vocabulary("x")
    assert [counts[pair] for pair in ids] == sorted(n for n in counts.values() if n >= 20)[::-1]
    assert batch["x"].tolist() == [ids.get(pair, 2) for pair in zip(a, b, strict=True)]
    assert pre.statistics("x")["unknown"] == (batch["x"] == 2).sum()


def test_hashing_is_xxh64_of_the_joined_parts_and_needs_no_fit():
    feature = CrossFeature(columns=["a", "b"], hash_buckets=1000, hash_seed=3)
    pre = pdp.Preprocessor({"x": feature})
    batch = pre({"a": ["café", None, "café"], "b": ["7", "7", "7.0"]})
    keys = ["café\x1f7", "\x1e\x1f7", "café\x1f7"]
    assert batch["x"].tolist() == [2 + xxhash.xxh64_intdigest(k.encode(), 3) % 1000 for k in keys]
    assert pre.inverse_transform(batch) == {}


@pytest.mark.parametrize("options", [{}, {"hash_buckets": 2**40}])
def test_bins_are_those_of_the_named_features(options):
    rng = np.random.default_rng(0)
    data = {"lat": [*rng.normal(size=500), None], "lon": rng.normal(size=501)}
    features = {
        "cell": CrossFeature(columns=["lat", "east"], **options),
        "lat": NumericalFeature(bins=4),
        "east": NumericalFeature(column="lon", bins=[0], output="one_hot"),
    }
    pre = pdp.Preprocessor(features).fit(data).partial_fit({"lat": [9] * 999, "lon": [1] * 999})
    batch = pre(data)
    triples = torch.stack([batch["cell"], batch["lat"], batch["east"].argmax(1)], 1)
    assert len(triples.unique(dim=0)) == len(batch["cell"].unique()) == 9
    assert len(triples[:, 1:].unique(dim=0)) == 9
    if not options:
        assert pre.inverse_transform(pre({"lat": -5, "lon": 5}))["cell"] == [(0, 1)]


def test_a_csv_keeps_codes_apart_and_reads_numbers_as_numbers(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1.10,2.0\n1.1,2\n1.1,2.00\n")
    pre = pdp.Preprocessor({"x": CrossFeature(columns=["a", "b"])}).fit(tmp_path / "a.csv")
    assert pre.vocabulary("x") == {("1.1", 2): 3, ("1.10", 2): 4}
    assert pre({"a": "1.10", "b": 2.0})["x"].tolist() == [4]


def test_one_hot():
    pre, batch = crossed(["p", "p", "q"], [1, 1, 2], output="one_hot", max_size=1)
    assert pre.schema.dense_columns == ("x=<missing>", "x=<unknown>", "x=('p', 1)")
    assert batch.dense.tolist() == [[0, 0, 1], [0, 0, 1], [0, 1, 0]]
    assert pre.inverse_transform(batch) == {"x": [("p", 1), ("p", 1), None]}


def test_an_id_that_is_out_of_range_has_no_inverse():
    with pytest.raises(pdp.PdpError, match="from 0 to 3"):
        crossed(["p"], [1])[0].inverse_transform({"x": [4]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "two or more"),
        ({"columns": "ab"}, "two or more"),
        ({"columns": ["a", "a"]}, "two or more different"),
        ({"columns": ["a", "b"], "column": "a"}, "column has no effect"),
        ({"columns": ["a", "b"], "vocabulary": [("p", "q")]}, "no given vocabulary"),
        ({"columns": ["a", "scaled"]}, "names 'scaled', which is a NumericalFeature"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(pdp.PdpError, match=message):
        pdp.Preprocessor({"x": CrossFeature(**options), "scaled": NumericalFeature(column="b")})
