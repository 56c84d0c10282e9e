import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.preprocessing import MinMaxScaler, OrdinalEncoder, StandardScaler

import pdp
from pdp import OrdinalFeature
from pdp.inference import read_spec

ORDER = ["poor", "fair", "good", "great"]
GRADES = np.random.default_rng(0).choice(ORDER, 50).tolist()


@pytest.mark.parametrize(
    ("scale", "scaler"), [("standard", StandardScaler()), ("minmax", MinMaxScaler()), (None, None)]
)
def test_ranks_agree_with_scikit_learn(scale, scaler):
    ranks = OrdinalEncoder(categories=[ORDER]).fit_transform(np.array(GRADES)[:, None])
    pre = pdp.Preprocessor({"x": OrdinalFeature(order=ORDER, scale=scale)})
    batch = pre.fit_transform({"x": GRADES})
    expected = scaler.fit_transform(ranks) if scaler else ranks
    np.testing.assert_allclose(batch.dense, expected, atol=1e-6)
    assert pre.inverse_transform(batch) == {"x": GRADES}


def test_values_outside_the_order_are_named_and_get_the_mean():
    pre = pdp.Preprocessor({"x": OrdinalFeature(order=ORDER, scale=None, indicator=True)})
    with pytest.warns(UserWarning, match="1 of 3 values are not in its order, such as 'Good'"):
        batch = pre.fit_transform({"x": ["poor", "great", "Good", None]})
    assert batch.dense.tolist() == [[0, 0], [3, 0], [1.5, 1], [1.5, 1]]
    with pytest.raises(pdp.DataError, match="not in its order"):
        pre.fit({"x": ["a", "b"]})


@pytest.mark.parametrize("order", [(), "abc", ["a", "a"], [1, "1"], ["a", None], {"a", "b"}])
def test_a_bad_order_is_refused(order):
    with pytest.raises(pdp.OptionError, match="order"):
        OrdinalFeature(order=order)


def test_it_is_inferred_from_an_ordered_categorical(tmp_path):
    frame = pd.DataFrame({"x": pd.Categorical(GRADES, [*ORDER, "unused"], ordered=True)})
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=20)
    enum = pl.DataFrame({"x": pl.Series(GRADES, dtype=pl.Enum([*ORDER, "unused"]))})
    expected = {"x": OrdinalFeature(order=[*ORDER, "unused"])}
    for data in (frame, enum, tmp_path / "t.parquet"):
        assert pdp.Preprocessor().fit(data).features == expected
    pdp.inspect(frame).save(tmp_path / "spec.toml")
    assert read_spec(tmp_path / "spec.toml")["features"] == expected


def test_no_order_is_inferred_where_there_is_none_or_files_disagree(tmp_path):
    for name, order in {"a": ORDER, "b": ORDER[::-1]}.items():
        frame = pd.DataFrame({"x": pd.Categorical(GRADES, order, ordered=True)})
        pq.write_table(pa.table(frame), tmp_path / f"{name}.parquet")
    for data in (tmp_path, pd.DataFrame({"x": pd.Categorical(GRADES)})):
        assert pdp.Preprocessor().fit(data).features == {"x": pdp.CategoricalFeature()}
