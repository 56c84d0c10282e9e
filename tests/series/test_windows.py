"""Each operation against pandas, NumPy, SciPy or PyWavelets."""

import numpy as np
import pandas as pd
import pytest
import pywt
import scipy.stats

from pdp.features.series.statistics import WAVELETS, low_pass
from tests.series.helpers import EVERY_STAT, assert_close, columns, fit, sales

FRAME = sales(1200)
SHUFFLED = FRAME.sample(frac=1, random_state=0)
PANDAS = {
    "mean": "mean",
    "std": "std",
    "var": "var",
    "min": "min",
    "max": "max",
    "median": "median",
}


def per_shop(function):
    """A function of each shop's values, indexed by time, in the order of SHUFFLED."""
    parts = [
        pd.Series(np.asarray(function(own.set_index("at")["x"])), own.index)
        for _, own in FRAME.groupby("shop")
    ]
    return pd.concat(parts)[SHUFFLED.index]


def test_lags_come_first_and_in_input_order():
    frame = pd.DataFrame({"shop": ["A", "B", "A"], "at": [2, 1, 1], "x": [20, 5, 10]})
    found = columns(frame, lags=[2, 1], rolling_stats=["mean"], window=2)
    assert list(found) == [
        "lag_2",
        "lag_1",
        "mean_2",
        "lag_2.missing",
        "lag_1.missing",
        "window_2.missing",
    ]
    assert found.to_numpy().tolist() == [[-99, 10, 10, 1, 0, 1]] + [[-99, -99, -99, 1, 1, 1]] * 2
    assert list(columns(frame, indicator=False)) == ["lag_1"]


def test_lags_and_differences():
    found = columns(SHUFFLED, lags=[7, 300, "24h"], differences=[1, 3, "5h"], difference_order=2)
    back = lambda x, time: x.shift(freq=time).reindex(x.index)  # noqa: E731
    for name, function in {
        "lag_7": lambda x: x.shift(7),
        "lag_300": lambda x: x.shift(300),
        "lag_24h": lambda x: back(x, "24h"),
        "difference_1": lambda x: x.diff().diff().shift(),
        "difference_3": lambda x: x.diff(3).diff(3).shift(),
        "difference_5h": lambda x: (x - 2 * back(x, "5h") + back(x, "10h")).shift(),
    }.items():
        assert_close(found[name], per_shop(function), -99 if "lag" in name else 0)
        assert_close(found[f"{name}.missing"], per_shop(function).isna())


@pytest.mark.parametrize("current", [False, True])
@pytest.mark.parametrize("window", [7, 290, "10h", "400h"])
def test_rolling_statistics(window, current):
    names = [*PANDAS, "sum", "count", "skewness", "kurtosis", "quantile_25"]
    found = columns(
        SHUFFLED,
        rolling_stats=names,
        window=window,
        moving_averages=[window],
        include_current=current,
    )
    options = {"min_periods": 0, "closed": "right" if current else "left"}

    def rolled(method, *arguments):
        return per_shop(lambda x: getattr(x.rolling(window, **options), method)(*arguments))

    for name in (*PANDAS, "sum", "count"):
        assert_close(found[f"{name}_{window}"], rolled(name), 0 if name in ("std", "var") else -99)
    assert_close(found[f"quantile_25_{window}"], rolled("quantile", 0.25))
    for name, method in (("skewness", pd.Series.skew), ("kurtosis", pd.Series.kurt)):
        if window in (7, "10h"):
            assert_close(found[f"{name}_{window}"], rolled("apply", method), 0)
    assert_close(found[f"average_{window}"], rolled("mean"))
    assert_close(
        found[f"window_{window}.missing"],
        rolled("count") < (4 if isinstance(window, str) else window),
    )
    if current:
        assert_close(found["current"], SHUFFLED["x"])


def test_the_other_statistics():
    x = np.array([3, 9, np.nan, 1, 4, 4, 9, 2, 0])
    frame = pd.DataFrame({"shop": 1, "at": pd.date_range("2020", periods=9, freq="h"), "x": x})
    places = np.flatnonzero(np.isfinite(x[:8]))
    v = x[places]
    slope, intercept = np.polyfit(places, v, 1)
    away = v - v.mean()
    expected = {
        "iqr": scipy.stats.iqr(v),
        "energy": (v**2).sum(),
        "abs_mean": v.mean(),
        "count_above_mean": 2,
        "count_below_mean": 5,
        "first_location_of_max": 1 / 8,
        "first_location_of_min": 3 / 8,
        "slope": slope,
        "intercept": intercept,
        "peak_count": 2,
        "valley_count": 1,
        "autocorrelation_lag_2": (away[2:] * away[:-2]).mean() / v.var(),
    }
    found = columns(frame, rolling_stats=EVERY_STAT, window=[8, "8h"]).iloc[-1]
    assert_close([found[f"{name}_8"] for name in expected], list(expected.values()))
    assert_close(
        [found[f"{name}_8h"] for name in expected], list((expected | {"slope": 8 * slope}).values())
    )


def test_a_large_offset_or_outlier_leaves_no_trace():
    x = np.concatenate([[1e15], 1e9 + np.arange(40) % 2])
    frame = pd.DataFrame({"shop": 1, "at": pd.date_range("2020", periods=41, freq="h"), "x": x})
    found = columns(frame, rolling_stats=["std"], window=[4, "4h"])[5:]
    assert_close(found[["std_4", "std_4h"]], np.full((36, 2), np.std([0, 1, 0, 1], ddof=1)))


def test_exponential_averages():
    found = columns(SHUFFLED, exponential_averages=[5, "3h"])
    assert_close(found["exponential_5"], per_shop(lambda x: x.ewm(span=5).mean().shift()))
    by_time = per_shop(lambda x: x.ewm(halflife="3h", times=x.index).mean().shift())
    assert_close(found["exponential_3h"], by_time)


def seasonal(x, period):
    return x.groupby(np.arange(len(x)) % period).ffill()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"fill": "forward", "lags": [1]}, lambda x: x.ffill().shift()),
        ({"fill": "forward", "lags": ["3h"]}, lambda x: x.asof(x.index - pd.Timedelta("3h"))),
        ({"fill": "seasonal", "period": 4}, lambda x: seasonal(x, 4).shift()),
        (
            {"fill": "rolling_mean", "fill_window": 3},
            lambda x: x.fillna(x.rolling(3, min_periods=1, closed="left").mean()).shift(),
        ),
        (
            {"fill": "rolling_mean", "fill_window": "3h", "lags": ["1h"]},
            lambda x: (
                (y := x.asfreq("h")).fillna(y.rolling("3h", closed="left").mean()).shift()[x.index]
            ),
        ),
    ],
)
def test_gaps_fill_from_the_past(options, expected):
    assert_close(columns(SHUFFLED, **options).iloc[:, 0], per_shop(expected))


def test_a_seasonal_fill_by_time_and_its_flags():
    at = pd.Timestamp("2020") + pd.to_timedelta([0, 1, 2, 4, 5], "h")
    frame = pd.DataFrame({"shop": 1, "at": at, "x": [0, 7, np.nan, np.inf, 3]})
    found = columns(frame, lags=["1h"], fill="seasonal", period="2h")
    assert found.to_numpy().tolist() == [[-99, 1], [0, 0], [7, 0], [7, 1], [0, 1]]


def one_window(size, **options):
    """Some values, and the features of the row after them."""
    x = np.random.default_rng(size).normal(20, 2, size + 1)
    frame = pd.DataFrame({"shop": 1, "at": range(size + 1), "x": x})
    return x[:-1], columns(frame, window=size, indicator=False, **options).iloc[-1]


@pytest.mark.parametrize("size", [8, 15, 31, 168])
@pytest.mark.parametrize("taper", [None, "hann", "hamming"])
def test_spectra(size, taper):
    x, amplitude = one_window(size, fft="amplitude", fft_count=size // 2, fft_taper=taper)
    weights = {None: 1, "hann": np.hanning(size), "hamming": np.hamming(size)}[taper]
    bins = np.fft.rfft((x - x.mean()) * weights)[1:]
    power = abs(bins) ** 2 / max(abs(bins)) ** 2
    assert_close(amplitude, abs(bins))
    assert_close(one_window(size, fft="power", fft_taper=taper)[1], power[:5])
    top = np.argsort(-power)[:2]
    dominant = np.stack([abs(bins[top]), (top + 1) / size, np.angle(bins[top])], 1).ravel()
    assert_close(one_window(size, fft="dominant", fft_count=2, fft_taper=taper)[1], dominant)
    shape = pd.Series(power).agg(["mean", "median", "std", "skew", "kurt"]).tolist()
    bands = [
        band.sum() / power.sum() for band in np.split(power, [len(power) // 5, len(power) * 3 // 5])
    ]
    assert_close(one_window(size, fft="stats", fft_taper=taper)[1], shape + bands)


@pytest.mark.parametrize("wavelet", WAVELETS)
def test_wavelet_filters(wavelet):
    np.testing.assert_allclose(low_pass(wavelet), pywt.Wavelet(wavelet).dec_lo, atol=1e-11)


@pytest.mark.filterwarnings("ignore:Level value")
@pytest.mark.parametrize(("wavelet", "size"), [("haar", 8), ("haar", 13), ("db2", 32), ("db10", 9)])
def test_wavelets(wavelet, size):
    x, found = one_window(size, wavelet=wavelet)
    runs = pywt.wavedec(x, wavelet, level=3)
    assert_close(found, np.concatenate(runs))
    assert_close(one_window(size, wavelet=wavelet, wavelet_keep=[1, 3])[1], [*runs[1], *runs[3]])
    assert_close(one_window(size, wavelet=wavelet, wavelet_keep="approximation")[1], runs[0])
    assert_close(
        one_window(size, wavelet=wavelet, wavelet_keep="rms")[1],
        [np.sqrt(np.mean(r**2)) for r in runs],
    )


@pytest.mark.parametrize(
    ("method", "without"), [("additive", np.subtract), ("multiplicative", np.divide)]
)
def test_decomposition(method, without):
    x, found = one_window(23, decompose=method, period=5)
    trend = pd.Series(x).rolling(5).mean()
    seasons = without(x, trend).groupby(np.arange(23) % 5).mean()
    seasons = without(seasons, seasons.mean())
    assert_close(
        found, [trend[22], seasons[2], without(without(x[22], trend[22]), seasons[2]), seasons[3]]
    )


def test_a_window_on_a_grid_of_times():
    pre = fit(FRAME, output="window", window="6h", step="2h", scale=None, impute=-99)
    found = pre(SHUFFLED)["x"]
    assert found.shape == (len(FRAME), 3, 2)
    for at, hours in enumerate((6, 4, 2)):
        expected = per_shop(lambda x, hours=hours: x.shift(freq=f"{hours}h").reindex(x.index))
        assert_close(found[:, at, 0], expected)
        assert_close(found[:, at, 1], expected.isna())
    spectrum = columns(SHUFFLED, fft="amplitude", window="6h", step="2h")
    np.testing.assert_allclose(
        spectrum["fft_amplitude_1"], abs(np.fft.rfft(found[..., 0].double()))[:, 1], atol=1e-4
    )
    assert_close(spectrum["fft.missing"], found[..., 1].amax(1))


def test_scales():
    x, options = FRAME["x"], {"lags": [1], "rolling_stats": ["sum", "std"], "window": 4}
    raw = columns(FRAME, **options, impute="mean")
    for scale, center, spread in [
        ("standard", x.mean(), x.std(ddof=0)),
        ("minmax", x.min(), x.max() - x.min()),
        ("robust", x.median(), x.quantile(0.75) - x.quantile(0.25)),
    ]:
        found = columns(FRAME, **options, scale=scale, impute="mean")
        assert_close(found["lag_1"], (raw["lag_1"] - center) / spread)
        assert_close(found["sum_4"], (raw["sum_4"] / 4 - center) / spread)
        assert_close(found["std_4"], raw["std_4"] / spread)
    assert columns(FRAME, impute="median")["lag_1"][0] == pytest.approx(x.median())
    by_time = {"rolling_stats": ["sum"], "window": "9h"}
    expected = np.arcsinh(columns(FRAME, **by_time)["sum_9h"] / np.sqrt((x**2).mean()))
    assert_close(columns(FRAME, **by_time, scale="standard")["sum_9h"], expected)


def test_one_long_series_and_many_short_ones_agree_with_pandas():
    rng = np.random.default_rng(0)
    for shops in (1, 9000):
        frame = pd.DataFrame(
            {
                "shop": rng.integers(0, shops, 40_000),
                "at": rng.permutation(40_000),
                "x": rng.random(40_000),
            }
        )
        expected = frame.sort_values("at").groupby("shop")["x"].shift(2).sort_index()
        assert_close(columns(frame, lags=[2])["lag_2"], expected)
