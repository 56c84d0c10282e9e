import numpy as np
import pyarrow as pa
import pytest
import scipy.special
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import preprocessing

import pdp
from pdp import NumericalFeature
from tests.helpers import fitted

RNG = np.random.default_rng(0)
POSITIVE = RNG.lognormal(0.5, 0.8, 3000)
SIGNED = POSITIVE - 2


def column(pre, values):
    return pre({"x": values})["x"][:, 0].numpy()


@pytest.mark.parametrize(
    ("scale", "reference"),
    [
        ("standard", preprocessing.StandardScaler()),
        ("minmax", preprocessing.MinMaxScaler()),
        ("robust", preprocessing.RobustScaler()),
        ("quantile", preprocessing.QuantileTransformer()),
        (None, preprocessing.FunctionTransformer()),
    ],
)
def test_scales_match_scikit_learn(scale, reference):
    new = np.linspace(-3, 30, 200)
    expected = reference.fit(SIGNED[:, None]).transform(new[:, None])[:, 0]
    found = column(fitted(NumericalFeature(scale=scale), SIGNED), new)
    assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "values", "reference"),
    [
        ("log", POSITIVE, np.log),
        ("log1p", SIGNED, lambda x: np.sign(x) * np.log1p(np.abs(x))),
        ("sqrt", POSITIVE, np.sqrt),
        ("cbrt", SIGNED, np.cbrt),
        ("arcsinh", SIGNED, np.arcsinh),
        ("logit", POSITIVE / (1 + POSITIVE), scipy.special.logit),
        ("box_cox", POSITIVE + 1, lambda x: scipy.stats.boxcox(x)[0]),
        ("yeo_johnson", SIGNED, lambda x: scipy.stats.yeojohnson(x)[0]),
        ("yeo_johnson", -POSITIVE, lambda x: scipy.stats.yeojohnson(x)[0]),
        (
            "quantile_normal",
            SIGNED,
            lambda x: preprocessing.quantile_transform(x[:, None], output_distribution="normal")[
                :, 0
            ],
        ),
    ],
)
def test_transforms_match_their_references_and_invert(name, values, reference):
    expected = reference(values)
    raw = fitted(NumericalFeature(transform=name, scale=None), values)
    assert_allclose(column(raw, values), expected, rtol=1e-5, atol=1e-5)
    scaled = fitted(NumericalFeature(transform=name), values)
    assert_allclose(column(scaled, values), scipy.stats.zscore(expected), rtol=1e-5, atol=1e-5)
    assert_allclose(scaled.inverse_transform(scaled({"x": values}))["x"], values, 1e-3, 1e-4)


@given(st.lists(st.floats(5e-324, 1.7e308), min_size=1, max_size=40))
def test_logarithms_hold_over_all_of_float64(values):
    for name, reference in (("log", np.log), ("log1p", np.log1p)):
        pre = fitted(NumericalFeature(transform=name, scale=None), [1.0])
        assert_allclose(column(pre, values), reference(values).astype(np.float32), rtol=2e-7)


def test_a_learned_power_is_close_with_more_values_than_the_sketch_holds():
    values = RNG.gamma(2, 3, 200_000)
    power = fitted(NumericalFeature(transform="box_cox"), values).statistics("x")["power"]
    assert power == pytest.approx(scipy.stats.boxcox_normmax(values, method="mle"), abs=2e-3)


def test_a_learned_power_does_not_flatten_values_far_from_zero():
    years = 2000 + RNG.exponential(3, 500)
    for name in ("box_cox", "yeo_johnson"):
        found = column(fitted(NumericalFeature(transform=name), years), years)
        assert scipy.stats.spearmanr(found, years).statistic > 0.9999


@pytest.mark.parametrize(
    ("distribution", "values"),
    [
        ("normal", RNG.normal(50, 5, 5000)),
        ("normal", (RNG.normal(50, 12, 50_000).round() * 1.37).round()),
        ("uniform", RNG.uniform(-3, 8, 5000)),
        ("bounded", RNG.beta(4, 5, 5000)),
        ("skewed", RNG.lognormal(3, 1, 5000)),
        ("skewed", -RNG.exponential(1e-6, 5000)),
        ("heavy_tailed", RNG.standard_t(2, 5000)),
        ("multimodal", RNG.normal(RNG.choice([0, 8], 5000))),
        ("discrete", RNG.poisson(3, 5000)),
        ("binary", RNG.integers(0, 2, 5000)),
        ("zero_inflated", RNG.lognormal(5, 1.5, 5000) * (RNG.random(5000) < 0.5)),
        ("constant", np.full(100, 4.0)),
    ],
)
def test_auto_names_the_distribution_and_tames_it(distribution, values):
    pre = fitted(NumericalFeature(transform="auto"), values)
    facts, found = pre.statistics("x"), column(pre, values)
    assert facts["distribution"] == distribution
    assert facts["reason"]
    assert np.abs(found).max() < 6
    assert np.isfinite(column(pre, [-1e300, 0, 1e300])).all()


@pytest.mark.parametrize("whole", [True, False])
def test_variance_does_not_cancel(whole):
    values = [1e9, 1e9 + 1, 1e9 + 2]
    pre = pdp.Preprocessor({"x": "numerical"})
    for part in [values] if whole else [[value] for value in values]:
        pre.partial_fit({"x": part})
    assert pre.statistics("x")["spread"] == pytest.approx(0.8165, abs=1e-4)
    assert_allclose(column(pre, values), [-1.2247, 0, 1.2247], atol=1e-4)


def test_sums_do_not_drift():
    facts = fitted("numerical", np.tile(np.float32([1, 3]), 10_000_000)).statistics("x")
    assert (facts["center"], facts["spread"]) == pytest.approx((2, 1), abs=1e-6)


@pytest.mark.parametrize("scale", ["standard", "minmax", "robust"])
@pytest.mark.parametrize("value", [5, 0.1])
def test_a_constant_column_is_scaled_by_one(scale, value):
    pre = fitted(NumericalFeature(scale=scale), [value] * 1001)
    assert_allclose(column(pre, [value, value + 1]), [0, 1])


@pytest.mark.parametrize("gap", [None, np.nan, np.inf, -np.inf, "NA", " ? "])
def test_missing_values_are_left_out_and_imputed(gap):
    pre = fitted(NumericalFeature(indicator=True), [2, gap, 4])
    batch = pre({"x": [2, gap, 4]})
    assert batch.dense.tolist() == [[-1, 0], [0, 1], [1, 0]]
    assert pre.schema.dense_columns == ("x", "x.missing")
    assert pre.inverse_transform(batch) == {"x": [2, None, 4]}


@pytest.mark.parametrize(("impute", "value"), [("mean", 4), ("median", 2), (0, 0)])
def test_imputing_comes_before_the_transform(impute, value):
    pre = fitted(NumericalFeature(impute=impute, transform="log1p"), [1, 2, 9, None])
    logs = np.log1p([1, 2, 9])
    assert column(pre, [None])[0] == pytest.approx((np.log1p(value) - logs.mean()) / logs.std())


@pytest.mark.parametrize("transform", [None, "log", "logit", "box_cox", "quantile_normal", "auto"])
def test_a_column_without_values_warns(transform):
    with pytest.warns(UserWarning, match="no values"):
        pre = fitted(NumericalFeature(transform=transform), [None, None])
    assert np.isfinite(column(pre, [None, 0.5])).all()


def test_clip_bounds_the_scaled_value():
    assert column(fitted(NumericalFeature(clip=2), [-1, 1]), [-9, 1, 9]).tolist() == [-2, 1, 2]
    assert column(fitted(NumericalFeature(clip=(0, 1)), [-1, 1]), [-9, 9]).tolist() == [0, 1]


def test_huge_values_stay_finite_or_are_refused():
    assert np.isfinite(column(fitted("numerical", [0, 1e-9]), [1e300, -1e300])).all()
    with pytest.raises(pdp.PdpError, match="too large for float64 statistics"):
        fitted("numerical", [-1e300, 1e300])


def test_period_adds_a_point_on_the_circle():
    pre = fitted(NumericalFeature(period=24, scale=None), [0, 6])
    assert pre.schema.dense_columns == ("x", "x.sin", "x.cos")
    assert_allclose(pre({"x": [6, 36, None]}).dense, [[6, 1, 0], [36, 0, -1], [3, 0, 0]], atol=1e-7)


@pytest.mark.parametrize(
    ("name", "value"), [("log", 0), ("box_cox", -1), ("sqrt", -2), ("logit", 1.5)]
)
def test_a_value_outside_the_transform_names_its_row(name, value):
    message = rf"Column 'x', row 1: {value} is .* Use "
    with pytest.raises(pdp.PdpError, match=message):
        fitted(NumericalFeature(transform=name), [0.5, value])
    with pytest.raises(pdp.PdpError, match=message):
        fitted(NumericalFeature(transform=name), [0.5, 0.7])({"x": [0.5, value]})


def test_partial_fit_equals_one_fit():
    feature = NumericalFeature(scale="robust", impute="median", transform="log1p")
    parts = fitted(feature, SIGNED[:10]).partial_fit({"x": SIGNED[10:]})
    assert_allclose(column(parts, [None, 3]), column(fitted(feature, SIGNED), [None, 3]))


@pytest.mark.parametrize("binning", ["quantile", "uniform"])
def test_bins_match_scikit_learn(binning):
    reference = preprocessing.KBinsDiscretizer(
        7, encode="ordinal", strategy=binning, quantile_method="linear"
    )
    expected = reference.fit_transform(SIGNED[:, None])[:, 0] + 3
    pre = fitted(NumericalFeature(bins=7, binning=binning), SIGNED)
    assert pre({"x": SIGNED})["x"].tolist() == expected.tolist()
    assert pre.schema["x"].cardinality == 10


def test_given_edges_need_no_fit():
    pre = pdp.Preprocessor({"x": NumericalFeature(bins=[0, 10])})
    batch = pre({"x": [-1, 0, 9.9, 10, None, np.inf]})
    assert batch["x"].tolist() == [3, 4, 4, 5, 1, 1]
    assert pre.inverse_transform(batch)["x"] == [0, 5, 5, 10, None, None]


def test_a_frequent_value_gets_its_own_bin_and_edges_stay_put():
    pre = fitted(NumericalFeature(bins=4, output="one_hot"), [0] * 92 + list(range(1, 9)))
    assert pre({"x": [0, 1, None]}).dense.argmax(1).tolist() == [2, 3, 0]
    assert pre.partial_fit({"x": range(1000)}).statistics("x")["edges"] == [1]


@pytest.mark.parametrize("cast", ["half", "bfloat16"])
def test_casting_the_parent_keeps_the_statistics(cast):
    parent = torch.nn.Sequential(fitted("numerical", [100002, 100004]))
    assert getattr(parent, cast)()({"x": [100004]}).dense.item() == 1.0


def test_passthrough_keeps_values_and_types():
    data = {
        "id": [2**63 - 1, None],
        "weight": pa.array([0.5, None], pa.float32()),
        "time": [1.7e9 + 0.25, 2.0],
        "flag": [True, None],
    }
    pre = pdp.Preprocessor(dict.fromkeys(data, pdp.PassthroughFeature(impute=0))).fit(data)
    batch = pre(data)
    dtypes = [torch.int64, torch.float32, torch.float64, torch.bool]
    assert [batch[name].dtype for name in data] == dtypes
    expected = [[2**63 - 1, 0], [0.5, 0], [1.7e9 + 0.25, 2], [True, False]]
    assert list(pre.inverse_transform(batch).values()) == expected
    assert batch.dense.shape == (2, 0)


@pytest.mark.parametrize("value", [2.5, 2**63, 2.0**60, None])
def test_passthrough_refuses_what_it_would_change(value):
    pre = pdp.Preprocessor({"x": pdp.PassthroughFeature(dtype=torch.int64, impute=None)})
    for data in ({"x": [value]}, {"x": value}):
        with pytest.raises(pdp.PdpError, match="Column 'x', row 0"):
            pre(data)
