import datetime as dt
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import OneHotEncoder

import pdp
from pdp import CategoricalFeature
from pdp.analyzers import counts
from pdp.backends.packing import pack_values
from pdp.program.layout import Form
from tests.helpers import assert_same, fitted

# Around the lengths at which a key leaves its slot and the hash changes its loop.
KEYS = (
    st.text("ab\0é", max_size=3)
    .flatmap(lambda tail: st.sampled_from(["k" * n + tail for n in (0, 1, 7, 9, 11, 31, 40)]))
    .filter(bool)
)


def ids(pre, values):
    return pre({"x": values})["x"].tolist()


def ranked(values):
    seen = Counter(value for value in values if value is not None)
    return sorted(seen, key=lambda key: (-seen[key], key.encode())), seen


@given(st.lists(st.none() | KEYS, min_size=1), st.lists(st.none() | KEYS), st.integers(1, 3))
def test_ids_follow_falling_counts_then_values(train, new, min_count):
    order, seen = ranked(train)
    expected = {key: i for i, key in enumerate((k for k in order if seen[k] >= min_count), 3)}
    pre = fitted(CategoricalFeature(min_count=min_count), train)
    assert pre.vocabulary("x") == expected
    assert ids(pre, train + new) == [1 if v is None else expected.get(v, 2) for v in train + new]


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-20, 20), min_size=1))
def test_integers_tie_by_value_and_decode_exactly(values):
    seen = Counter(values)
    pre = fitted("categorical", values)
    assert list(pre.vocabulary("x")) == sorted(seen, key=lambda key: (-seen[key], key))
    assert pre.inverse_transform(pre({"x": values})) == {"x": values}


@pytest.mark.parametrize("prefix", ["", "https://example.org/a/long/common/prefix/"])
def test_many_keys_over_many_chunks(prefix, monkeypatch):
    monkeypatch.setattr(counts, "_LEAST_WAITING_KEYS", 1000)
    draws = np.exp(np.random.default_rng(0).random(400_000) * 13).astype(int) * 4096
    values = [f"{prefix}{draw:x}_" for draw in draws.tolist()]
    expected = {key: i for i, key in enumerate(ranked(values)[0], 3)}
    pre = fitted("categorical", values)
    assert pre.vocabulary("x") == expected
    assert ids(pre, values) == [expected[value] for value in values]


def test_many_small_files(tmp_path):
    for i in range(70):
        pq.write_table(pa.table({"x": [f"k{i}", "all"]}), tmp_path / f"{i:02}.parquet")
    found = pdp.Preprocessor({"x": "categorical"}).fit(tmp_path).vocabulary("x")
    assert list(found) == ["all", *sorted(f"k{i}" for i in range(70))]


@given(st.lists(st.binary(max_size=100).map(b"k".__add__), min_size=1), st.integers(0, 2**63 - 1))
def test_buckets_are_xxh64(values, seed):
    pre = fitted(CategoricalFeature(hash_buckets=2**62, hash_seed=seed), values)
    assert ids(pre, values) == [2 + xxhash.xxh64_intdigest(v, seed) % 2**62 for v in values]


def test_buckets_are_pinned():
    pre = pdp.Preprocessor({"x": CategoricalFeature(hash_buckets=1000)})
    assert ids(pre, [42]) + ids(pre, ["café", "42", "42.0", None]) == [403, 12, 403, 403, 1]
    assert pre.schema["x"].cardinality == 1002


def test_unknown_buckets_come_before_the_vocabulary():
    pre = fitted(CategoricalFeature(oov_buckets=5), ["a"])
    assert ids(pre, ["a", "zebra"]) == [7, 2 + xxhash.xxh64_intdigest(b"zebra") % 5]


@pytest.mark.parametrize("form", ["csv", "parquet", "rows"])
def test_large_ids_beside_a_null_stay_apart(form, tmp_path):
    values = [9007199254740992, 9007199254740993, None]
    data = [{"x": value, "other": 1} for value in values]
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(data), data := tmp_path / "a.parquet")
    elif form == "csv":
        (data := tmp_path / "a.csv").write_text(f"x,other\n{values[0]},1\n{values[1]},1\n,1\n")
    pre = pdp.Preprocessor({"x": "categorical"}).fit(data)
    assert pre(data)["x"].tolist() == [3, 4, 1]
    assert pre.inverse_transform(pre(data)) == {"x": values}


def test_large_ids_that_became_floats_are_refused():
    frame = pd.DataFrame({"x": [1, 9007199254740993, None]})
    with pytest.raises(pdp.PdpError, match=r"row 1.*came as a float.*Int64"):
        pdp.Preprocessor({"x": "categorical"}).fit(frame)


def csv_values(tmp_path, cells, **options):
    path = tmp_path / "a.csv"
    path.write_text("x,other\n" + "".join(f"{cell},1\n" for cell in cells))
    source = pdp.Source(path, **options)
    pre = pdp.Preprocessor({"x": "categorical"}).fit(source)
    return pre, pre.inverse_transform(pre(source))["x"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["NA", "EU", ""], ["NA", "EU", None]),
        (["007", "07", "7"], ["007", "07", "7"]),
        (["12e45678", "12e4"], ["12e45678", "12e4"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["3.0", "4", "3"], [3, 4, 3]),
        (["2.50", "-1"], [2.5, -1.0]),
        (["True", "False"], [True, False]),
        (["18446744073709551615", "1"], [2**64 - 1, 1]),
        (["1" * 30, "1" * 29 + "2"], ["1" * 30, "1" * 29 + "2"]),
    ],
)
def test_text_files_keep_codes_and_give_back_values(cells, values, tmp_path):
    pre, found = csv_values(tmp_path, cells)
    assert [(type(v), v) for v in found] == [(type(v), v) for v in values]
    assert ids(pre, values) == ids(pre, [cell or None for cell in cells])


def test_null_markers_can_be_set(tmp_path):
    assert csv_values(tmp_path, ["NA", "EU"], null_values=["NA"])[1] == [None, "EU"]


@pytest.mark.parametrize(
    "values",
    [
        ["sku-4", "sku-9"],
        ["1", "2"],
        [1.5, -2.0, 1e-9],
        [True, False],
        [b"\xff", b"a"],
        [dt.date(2020, 2, 29), dt.date(1, 1, 1)],
        [dt.datetime(2020, 2, 29, 1, 2, 3, 400)],
        [dt.datetime(1950, 1, 1, tzinfo=dt.UTC)],
    ],
)
def test_decoding_gives_the_original_values_and_types(values):
    pre = fitted("categorical", values)
    found = pre.inverse_transform(pre({"x": values}))["x"]
    assert [(type(v), v) for v in found] == [(type(v), v) for v in values]


def test_a_value_has_one_id_in_every_type():
    pre = fitted("categorical", [7, 0.1])
    assert {ids(pre, values)[0] for values in ([7], [7.0], ["7"], ["7.00"], np.uint8([7]))} == {4}
    assert ids(pre, np.float32([0.1])) == ids(pre, np.float32([0.1]).tolist()) == [3]


def test_an_unseen_value_is_not_its_neighbour():
    assert ids(fitted("categorical", [10, 30]), [5, 20, 40]) == [2, 2, 2]


def test_missing_unknown_and_rare_values():
    pre = fitted(CategoricalFeature(min_count=2), ["p", "p", "q", None])
    assert ids(pre, ["p", "q", "z", None]) == [3, 2, 2, 1]
    assert pre.vocabulary("x") == {"p": 3}
    assert pre.statistics("x") == {"size": 1, "cells": 4, "missing": 1, "unknown": 1}
    assert pre({"x": None}).ids.tolist() == [[1]]


@given(st.permutations(["pear", "fig", "kiwi"]), st.integers(0, 3))
def test_ties_do_not_depend_on_order_or_chunks(values, cut):
    column = pa.chunked_array([values[:cut], values[cut:]], pa.string())
    assert fitted(CategoricalFeature(max_size=2), column).vocabulary("x") == {"fig": 3, "kiwi": 4}


def test_partial_fit_appends():
    pre = fitted("categorical", ["a", "b"]).partial_fit({"x": ["c", "c", "c"]})
    assert pre.vocabulary("x") == {"a": 3, "b": 4, "c": 5}


@given(st.lists(st.lists(KEYS, min_size=1), min_size=1, max_size=4))
def test_partial_fits_admit_the_keys_of_one_fit(parts):
    pre, before = pdp.Preprocessor({"x": CategoricalFeature(min_count=2)}), {}
    for part in parts:
        now = pre.partial_fit({"x": part}).vocabulary("x")
        assert before.items() <= now.items()
        before = now
    whole = fitted(CategoricalFeature(min_count=2), [key for part in parts for key in part])
    assert set(before) == set(whole.vocabulary("x"))
    assert pre.statistics("x") == whole.statistics("x")


def test_a_full_vocabulary_does_not_grow_or_keep_the_rest():
    pre = fitted(CategoricalFeature(max_size=1), ["a", "a", "secret"]).partial_fit({"x": ["c"] * 5})
    assert pre.vocabulary("x") == {"a": 3}
    assert not any(b"secret" in t.numpy().tobytes() for t in pre.state_dict().values())


def test_a_given_vocabulary_needs_no_fit():
    pre = pdp.Preprocessor({"x": CategoricalFeature(vocabulary=["w", "k", "d"])})
    assert ids(pre, ["w", "k", "d", "z"]) == [3, 4, 5, 2]
    assert pre.fit({"x": ["z"]}).vocabulary("x") == {"w": 3, "k": 4, "d": 5}


def test_outputs_keep_the_declared_order():
    data = {"zone": list(range(50)), "aisle": ["a", "b"] * 25}
    pre = pdp.Preprocessor(dict.fromkeys(data, "categorical")).fit(data)
    assert [(o.name, o.cardinality) for o in pre.schema] == [("zone", 53), ("aisle", 5)]
    assert pre(data).ids.amax(0).tolist() == [52, 4]


def test_one_hot_matches_scikit_learn():
    values = ["b", "a", "c"]
    pre = fitted(CategoricalFeature(output="one_hot"), values)
    expected = OneHotEncoder(sparse_output=False).fit_transform([[v] for v in values])
    batch = pre({"x": [*values, None, "z"]})
    assert batch.dense[:3, 2:].tolist() == expected.tolist()
    assert batch.dense[3:, :2].tolist() == [[1, 0], [0, 1]]
    assert pre.schema.dense_columns == ("x=<missing>", "x=<unknown>", "x=a", "x=b", "x=c")
    assert pre.inverse_transform(batch) == {"x": [*values, None, None]}


def test_a_shared_table_counts_all_its_columns():
    features = {
        "a": CategoricalFeature(shared="t", min_count=2),
        "b": CategoricalFeature(shared="t"),
    }
    pre = pdp.Preprocessor(features).fit({"a": ["x", "y"], "b": ["y", "z"]})
    assert pre.vocabulary("a") == pre.vocabulary("b") == {"y": 3}
    assert {output.table for output in pre.schema} == {"t"}
    with pytest.raises(pdp.PdpError, match="other options"):
        pdp.Preprocessor({**features, "b": CategoricalFeature(shared="t", min_count=3)})


def test_serving_a_million_entries_builds_nothing(monkeypatch):
    pre = fitted("categorical", np.arange(1_000_000))
    monkeypatch.delattr("pdp.analyzers.vocabulary._table")
    values = range(0, 1_000_000, 1000)
    assert [pre({"x": value}).ids.item() for value in values] == [value + 3 for value in values]


def test_what_a_fit_holds_follows_its_keys_and_not_its_rows(monkeypatch):
    monkeypatch.setattr(counts, "_LEAST_WAITING_KEYS", 100)
    chunk = counts.KeyCounts((counts.Counted.of(*pack_values(range(500), Form.TEXT, "x")),))
    total = chunk
    for _ in range(99):
        total = total.merge(chunk)
        assert sum(len(part.counts) for part in total.parts) <= 1000
    assert total.total().counts.tolist() == [100] * 500


@given(
    st.none() | KEYS | st.booleans() | st.integers() | st.just("\ud800"),
    st.none() | st.floats() | st.integers() | st.booleans(),
)
def test_one_row_equals_a_list_of_it(key, number):
    features = {"x": CategoricalFeature(oov_buckets=50), "n": pdp.NumericalFeature(indicator=True)}
    pre = pdp.Preprocessor(features).fit({"x": ["k", "0", "true"], "n": [1, 2, 4]})
    row = {"x": key, "n": number}
    if key == "\ud800":
        with pytest.raises(pdp.PdpError, match="Column 'x'"):
            pre(row)
        return
    assert_same(pre(row), pre([row]))


def test_a_wide_table_is_counted_exactly_in_groups_of_columns_and_slices_of_rows():
    rng = np.random.default_rng(0)
    columns = {f"c{i}": np.minimum(rng.zipf(1.5, 9000), 50) + i for i in range(90)}
    shared = {name: CategoricalFeature(shared="ends") for name in ("c0", "c89")}
    pre = pdp.Preprocessor(dict.fromkeys(columns, "categorical") | shared).fit(columns)
    batch = pre(columns)
    for name, values in columns.items():
        seen = Counter(np.concatenate([columns[n] for n in (shared if name in shared else [name])]))
        ranked = sorted(seen, key=lambda value: (-seen[value], value))
        assert batch[name].tolist() == [3 + ranked.index(value) for value in values]


def test_a_bad_cell_in_a_later_group_and_slice_is_named():
    columns = {f"c{i}": ["[1]"] * 9000 for i in range(45)}
    columns["c43"][8500] = "[1, 2"
    with pytest.raises(pdp.PdpError, match="Column 'c43', row 8500"):
        pdp.Preprocessor(dict.fromkeys(columns, "list")).fit(columns)
