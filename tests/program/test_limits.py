"""Huge options and inputs either take little memory or are refused before they take any."""

import numpy as np
import pyarrow as pa
import pytest

import pdp
from tests.helpers import assert_same, fitted
from tests.program.isolation import isolated

BILLION = 10**9


@isolated
def test_a_billion_columns_are_refused_when_they_are_declared():
    for kind, options in [
        (pdp.CategoricalFeature, {"hash_buckets": BILLION, "output": "one_hot"}),
        (pdp.CategoricalFeature, {"oov_buckets": BILLION, "output": "one_hot"}),
        (pdp.CrossFeature, {"columns": ["a", "b"], "hash_buckets": BILLION, "output": "one_hot"}),
        (pdp.ListFeature, {"hash_buckets": BILLION, "output": "multi_hot"}),
        (pdp.ListFeature, {"oov_buckets": BILLION, "output": "multi_hot"}),
        (pdp.TextFeature, {"max_length": BILLION, "output": "padded"}),
        *(
            (pdp.TextFeature, {option: BILLION, "output": output})
            for option in ("hash_buckets", "oov_buckets")
            for output in ("multi_hot", "counts", "tfidf")
        ),
        (pdp.TextFeature, {"hash_buckets": BILLION, "output": "tfidf", "sparse": True}),
        (pdp.VectorFeature, {"size": BILLION}),
        (pdp.NumericalFeature, {"bins": BILLION}),
        (pdp.TimeSeriesFeature, {"window": BILLION, "output": "window"}),
    ]:
        with pytest.raises(pdp.OptionError, match=next(n for n in options if n != "columns")):
            kind(**options)


@isolated
def test_a_batch_too_large_for_memory_is_refused():
    pre = pdp.Preprocessor(
        {"x": pdp.TextFeature(output="padded", max_length=2**24, hash_buckets=9)}
    )
    rows = {"x": ["a"] * 1000}
    for data in (rows, pre.pack(rows)):
        with pytest.raises(pdp.DataError, match="do not fit in memory"):
            pre(data)


@isolated
def test_ngrams_stop_at_max_length():
    options = {"analyzer": "char", "ngrams": (1, 32), "hash_buckets": 1000}
    text = "abcdefg hi" * 2_000_000
    for keep in ("first", "last"):
        pre = pdp.Preprocessor({"x": pdp.TextFeature(max_length=16, keep=keep, **options)})
        assert_same(pre({"x": text}), pre({"x": text[:100]}))
    options["ngrams"] = (32, 32)
    with pytest.raises(pdp.DataError, match="row 0: the n-grams of this text take over 256 MiB"):
        pdp.Preprocessor({"x": pdp.TextFeature(**options)})({"x": text})


@isolated
def test_a_text_over_256_mib_is_refused():
    text, pre = "x" * (257 << 20), fitted(pdp.TextFeature(), ["a"])
    table = pa.table({"x": ["a", text]})
    for call, data in [(pre.fit, table), (pre, table), (pre, {"x": text})]:
        with pytest.raises(pdp.DataError, match=r"'x', row \d: the text is longer than 256 MiB"):
            call(data)


@isolated
def test_a_dictionary_of_one_long_text_is_never_written_out():
    # Written out, these rows would take 2 GB.
    text, rows = "ab" * 500_000, 2000
    table = pa.table({"x": pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [text])})
    pre = pdp.Preprocessor({"x": pdp.TextFeature(max_length=4, hash_buckets=10)})
    assert pre(table)["x"].values().tolist() == pre({"x": text})["x"].values().tolist() * rows


def many_classes(keys, rows):
    table = pa.table({"x": np.arange(rows) % keys, "y": np.arange(rows) // 7 % 3000})
    pre = pdp.Preprocessor({"x": pdp.TargetEncodedFeature(row_id="id")}, label={"y": "class"})
    return pre, table.append_column("id", [np.arange(rows)])


@isolated
def test_a_target_encoding_of_too_many_keys_and_classes_is_refused():
    pre, table = many_classes(20_000, 40_000)
    with pytest.raises(pdp.DataError, match="20,000 keys, 5 folds and 3,000 classes"):
        pre.fit(table)


@isolated
def test_a_target_encoding_of_many_classes_and_rows_fits():
    pre, table = many_classes(50, 100_000)
    x, y = table["x"].to_numpy(), table["y"].to_numpy()
    prior = np.bincount(y) / len(y)
    expected = (np.bincount(y[x == 3], minlength=3000) + 20 * prior) / (np.sum(x == 3) + 20)
    np.testing.assert_allclose(pre.fit(table)({"x": 3, "id": None}).dense[0], expected, rtol=1e-6)
