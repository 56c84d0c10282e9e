"""Batches as tables, and the scikit-learn transformer."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks as checks

import pdp
from pdp.sklearn import Transformer

DATA = {"x": [1.0, 3.0], "c": ["a", "b"], "id": [2**60 + 1, 5], "t": ["p q", "q"], "y": [0, 1]}


def test_a_batch_gives_named_columns():
    features = {
        "c": "categorical",
        "x": pdp.NumericalFeature(indicator=True),
        "id": "passthrough",
        "padded": pdp.TextFeature(column="t", output="padded", max_length=2),
        "t": pdp.TextFeature(output="counts", sparse=True),
    }
    pre = pdp.Preprocessor(features, label="y").fit(DATA)
    frame, (x, gap) = pre(DATA).to_pandas(), pre.schema.dense_columns
    expected = {"c": [3, 4], x: [-1, 1], gap: [0, 0], "id": DATA["id"]}
    expected |= {"padded.0": [4, 3], "padded.1": [3, 0]}
    assert list(frame) == [*expected, "t", "t_weights"]
    assert frame[list(expected)].to_dict("list") == expected
    assert list(map(list, frame["t"])) == [[3, 4], [3]]
    assert pre(DATA).to_pandas(labels=True)["y"].tolist() == [0, 1]
    assert list(pre(DATA).slice_rows(0, 0).to_pandas()) == list(frame)
    with pytest.raises(pdp.DataError, match=r"'t' has lists.*multi_hot"):
        pre(DATA).to_numpy(names=True)
    fixed = pre.select(["c", "x", "id", "padded"])
    with pytest.raises(pdp.DataError, match="'id' has integers"):
        fixed(DATA).to_numpy(names=True)
    for ids, dtype in (([1, 2], np.float32), ([2**24 + 1, 2], np.float64)):
        matrix, names = fixed(DATA | {"id": ids}).to_numpy(names=True)
        assert dict(zip(names, matrix.T.tolist(), strict=True)) == expected | {"id": ids}
        assert matrix.dtype == dtype
    assert list(fixed(DATA).to_numpy())[:2] == ["dense", "ids"]


@checks.parametrize_with_checks([Transformer()])
def test_the_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "check",
    [
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_set_output_transform_polars,
        checks.check_global_output_transform_pandas,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_dataframe_column_names_consistency,
        checks.check_get_feature_names_out_error,
    ],
)
def test_the_checks_of_names_and_output(check):
    check("Transformer", Transformer())


def test_numbers_are_scaled_as_scikit_learn_scales_them():
    data = np.random.default_rng(0).normal(5, 3, (50, 3))
    expected = StandardScaler().fit_transform(data)
    np.testing.assert_allclose(Transformer().fit_transform(data), expected, atol=1e-6)


def table(rows=600):
    rng = np.random.default_rng(0)
    words = [f"w{own}" for own in range(300)]
    frame = {
        "x": rng.normal(size=rows),
        "city": rng.choice(["Oslo", "Rome", "Bern"], rows),
        "key": rng.integers(0, 200, rows).astype(str),
        "note": [" ".join(rng.choice(words, 9)) for _ in range(rows)],
        "tags": [list(rng.choice(["a", "b", "c"], row % 3)) for row in range(rows)],
    }
    return pd.DataFrame(frame, index=rng.permutation(rows))


def test_inferred_features_work_in_a_pipeline():
    data = table()
    model = make_pipeline(Transformer(exclude="key"), LogisticRegression(C=10))
    assert cross_val_score(model, data, data["city"] == "Rome", cv=2).min() == 1
    own = Transformer(exclude="key").set_output(transform="pandas")
    frame = own.fit_transform(data)
    assert frame.index.equals(data.index)
    assert frame["city=Rome"].equals((data["city"] == "Rome").astype("float32"))
    arrow = pa.Table.from_pandas(data, preserve_index=False)
    for other in (arrow, pl.from_arrow(arrow)):
        np.testing.assert_array_equal(Transformer(exclude="key").fit_transform(other), frame)


def test_a_target_encoding_leaks_nothing():
    data, y = table(), np.random.default_rng(1).integers(0, 3, 600)
    features = {"key": "target_encoded", "x": "numerical"}
    own = Transformer(features).fit(data, y)
    assert abs(np.corrcoef(own.transform(data)[:, 0], y)[0, 1]) < 0.15
    classes = ColumnTransformer([("a", Transformer(features, label=pdp.ClassLabel("y")), [0, 2])])
    names = classes.fit(data, y).get_feature_names_out()
    assert list(names) == ["a__key=0", "a__key=1", "a__key=2", "a__x"]
    with pytest.raises(pdp.OptionError, match="Pass y"):
        own.fit(data)
