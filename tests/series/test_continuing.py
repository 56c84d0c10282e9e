"""What a time series sees: the fit's tails, ties, conditions, horizons and retries."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pdp
from pdp.errors import DataError, OptionError
from pdp.features.series import tails
from tests.helpers import assert_same
from tests.series.helpers import KEYS, columns, everything, fit, sales

FRAME = sales(900, shops=2)
TIED = sales(90, shops=2).assign(at=lambda own: own["at"].dt.floor("3h"), row=np.arange(90))
TIED["kept"] = TIED["row"] % 5 > 0
DAYS = {"day": list(range(1, 101)), "x": [10.0 * day for day in range(1, 101)]}


def lag(**options):
    spec = pdp.TimeSeriesFeature(sort_by="day", scale=None, impute=-1, indicator=False, **options)
    return pdp.Preprocessor({"x": spec})


def values(batch):
    return batch["x"].flatten().tolist()


@pytest.fixture(scope="module")
def pre():
    return pdp.Preprocessor(everything()).fit(FRAME[:800])


def test_later_rows_continue_from_the_fit(pre, tmp_path, monkeypatch):
    expected = pre(FRAME, history=[]).slice_rows(800, 900)
    pre.save(tmp_path / "pre.pdp")
    for own in (pre, pdp.load(tmp_path / "pre.pdp"), pickle.loads(pickle.dumps(pre)), pre.stream()):
        assert_same(own(FRAME[800:]), expected)
    assert_same(pre(FRAME.iloc[800].to_dict()), expected.slice_rows(0, 1))
    assert_same(pdp.Batch.cat_rows(list(pdp.Loader(FRAME[800:], pre, 30))), expected)
    for start in (0, 500, 797):
        assert_same(pre(FRAME[start:]).slice_rows(800 - start, 900 - start), expected, 1e-6)
    monkeypatch.setattr(tails, "_LEAST_COMPACTED_ROWS", 10)
    for part, rows in FRAME[:800].groupby(np.arange(800) * 7 % 5):
        rows.to_parquet(tmp_path / f"{part}.parquet")
    scattered = pdp.Preprocessor(everything()).fit(tmp_path / "*.parquet")
    grown = pdp.Preprocessor(everything()).fit(FRAME[:780]).partial_fit(FRAME[770:800])
    for own in (scattered, grown):
        assert_same(own(FRAME[800:]), own(FRAME, history=[]).slice_rows(800, 900))
    assert_same(grown(FRAME[780:]), grown(FRAME, history=[]).slice_rows(780, 900))


def test_training_rows_see_only_each_other(pre):
    for rows in (FRAME[:800], FRAME[790:800], FRAME[795:796], FRAME[:800].assign(x=1.0)):
        assert_same(pre(rows), pre(rows, history=[]))
        assert_same(pre.stream()(rows), pre(rows))
    assert_same(pre.stream().prime(FRAME[:800])(FRAME[800:]), pre(FRAME[800:]))


def test_the_fit_keeps_only_what_later_rows_read():
    def size(rows):
        return len(
            lag(lags=[3]).fit({"day": range(rows), "x": [1] * rows}).state_dict()["_extra_state"]
        )

    assert size(5000) < size(10) + 200


@pytest.mark.parametrize("format", ["torch_export", "torchscript"])
def test_an_exported_program_continues_and_streams(tmp_path, format):
    path = tmp_path / ("pre.pt2" if format == "torch_export" else "pre.pt")
    pdp.export(lag().fit(DAYS), path, format=format)
    model = pdp.load(path)
    stream = model.stream()
    assert values(stream({"day": 101, "x": 7})) == [1000]
    assert values(stream.copy().peek({"day": 102, "x": None})) == [7]
    assert values(model({"day": 102, "x": None})) == [1000]
    assert values(model({"day": 102, "x": None}, history={"day": [5], "x": [3]})) == [3]


@settings(max_examples=12)
@given(st.integers(0, len(TIED) - 1), st.sampled_from([None, "kept"]))
def test_a_row_sees_neither_its_ties_nor_rows_that_fail_the_condition(at, where):
    fitted = _fitted_on_ties(where)
    row = TIED.iloc[[at]]
    earlier = TIED[(TIED["at"] < row["at"].item()) & (TIED["kept"] | (where is None))]
    alone = fitted(pd.concat([earlier, row.assign(kept=True)]), history=[])
    assert_same(fitted(TIED).slice_rows(at, at + 1), alone.slice_rows(len(earlier), len(alone)))


def _fitted_on_ties(where, made={}):  # noqa: B006
    if where not in made:
        features = everything(where=where)
        own = {"exponential_averages": [3, "2h"], "differences": [1, "3h"], "fill": "forward"}
        features["own"] = pdp.TimeSeriesFeature(
            column="x", **KEYS, **own, where=where, include_current=True
        )
        made[where] = pdp.Preprocessor(features | {"row": "passthrough"}).fit(TIED)
    return made[where]


@pytest.mark.parametrize("where", [None, "kept"])
def test_tied_rows_stream_as_they_run_together(where):
    fitted = _fitted_on_ties(where)
    stream = fitted.stream()
    rows = TIED.astype({"at": str}).to_dict("records")
    assert_same(pdp.Batch.cat_rows(list(map(stream, rows))), fitted(TIED))


def test_ties_on_request():
    rows = {"day": [1, 2, 2], "x": [1, 2, 3]}
    assert values(lag().fit_transform(rows)) == [-1, 1, 1]
    assert values(lag(ties="input_order").fit_transform(rows)) == [-1, 1, 2]


@pytest.mark.parametrize("ties", ["independent", "input_order"])
def test_a_retried_request_counts_once_and_gets_the_same_answer(ties):
    features = lag(ties=ties, lags=[1, 2, 3]).features | {"id": "passthrough"}
    pre = pdp.Preprocessor(features).fit(DAYS | {"id": DAYS["day"]})
    stream, event = pre.stream(), {"day": 101, "x": 5, "id": 1}
    requests = [event, event | {"id": 2}, event, [event | {"day": day} for day in (102, 103)]]
    answers = [[values(stream(request)) for _ in range(2)] for request in requests[:3]]
    assert values(stream.peek(event | {"day": 102})) == [5, 5, 1000]
    assert answers[0] == answers[2] == [[1000, 990, 980]] * 2
    restarted = pre.stream()
    restarted.load_state_dict(stream.state_dict())
    assert values(restarted.prime(event).peek(event | {"day": 102})) == [5, 5, 1000]
    assert values(stream(requests[3])) == values(stream(requests[3])) == [5, 5, 1000, 5, 5, 5]
    last = {"day": 100, "x": 1000, "id": 100}
    assert values(pre.stream().prime(last).prime(last).peek(event)) == [1000, 990, 980]


def test_equal_rows_of_one_call_all_count():
    stream = lag(lags=[1, 2, 3]).fit(DAYS).stream()
    for _ in range(2):
        stream({"day": [101, 101], "x": [5, 5]})
    assert values(stream.peek({"day": 102, "x": None})) == [5, 5, 1000]


@pytest.mark.parametrize("horizon", [3, "3h"])
def test_a_horizon_is_a_shift(horizon):
    frame = pd.DataFrame({"shop": 1, "at": pd.date_range("2024", periods=60, freq="h")})
    x = frame["x"] = pd.Series(np.random.default_rng(0).normal(size=60))
    timed = isinstance(horizon, str)
    options = {"window": "4h", "lags": [1, "5h"]} if timed else {"window": 4, "lags": [1, 3]}
    options |= {"rolling_stats": ["sum", "median"], "differences": [1], "exponential_averages": [5]}
    seen = x.shift(3)
    expected = [seen, x.shift(5), seen.rolling(4).sum(), seen.rolling(4).median(), seen.diff()]
    expected = pd.concat([*expected, seen.ewm(span=5).mean()], axis=1)
    found = columns(frame, horizon=horizon, **options)
    np.testing.assert_allclose(found.iloc[6:, :6], expected[6:], atol=1e-6)
    sampled = {"window": "4h", "step": "1h"} if timed else {"window": 4}
    window = fit(frame, horizon=horizon, output="window", scale=None, **sampled)(frame)["x"]
    np.testing.assert_allclose(window[9, :, 0], x[3:7], atol=1e-6)
    trend = columns(frame, horizon=horizon, decompose="additive", period=2, **sampled)["trend"]
    np.testing.assert_allclose(trend[9], x[5:7].mean(), atol=1e-6)
    pre = fit(frame[:30], horizon=horizon, **options)
    stream = pre.stream()
    parts = [stream(frame[at : at + 1]) for at in range(30, 60)]
    assert_same(pdp.Batch.cat_rows(parts), pre(frame).slice_rows(30, 60))


@pytest.mark.parametrize(
    "options",
    [
        {"horizon": 2, "include_current": True},
        {"horizon": 2, "lags": ["3h"]},
        {"horizon": "4h", "lags": ["3h"]},
        {"horizon": "4h", "lags": "auto"},
    ],
)
def test_a_horizon_that_cannot_hold_is_refused(options):
    with pytest.raises(OptionError, match="horizon"):
        pdp.TimeSeriesFeature(sort_by="at", **options)


@pytest.mark.parametrize(
    ("days", "idle"),
    [
        ([1, 2, 9, 20], 11),
        ([-3.5, -2.5, -1.5, 0.5], 2),
        ([f"2024-01-{d}" for d in (11, 12, 19, 30)], "11d"),
    ],
)
def test_a_stream_forgets_idle_entities(days, idle):
    pre = lag(group_by="who").fit({"who": ["a", "b"], "day": days[:1] * 2, "x": [1, 2]})
    stream = pre.stream().prime({"who": [*"bcd"], "day": days[1:], "x": [3, 4, 5]})
    asked = {"who": [*"abc"], "day": days[-1:] * 3, "x": [None] * 3}
    assert values(stream.peek(asked)) == [1, 3, 4]
    assert (stream.forget(idle), stream.entities) == (1, 2)
    restarted = pre.stream()
    restarted.load_state_dict(stream.state_dict())
    for own in (stream, restarted, copy.deepcopy(stream)):
        assert values(own.peek(asked)) == [-1, -1, 4]
    with pytest.raises(OptionError, match="idle must be"):
        stream.forget(3 if isinstance(idle, str) else "3d")


def test_a_failed_call_leaves_no_trace():
    pre = pdp.Preprocessor(lag().features | {"z": "numerical"}).fit(DAYS | {"z": DAYS["x"]})
    stream = pre.stream()
    with pytest.raises(DataError, match="'z'"):
        stream({"day": 101, "x": 1, "z": "bad"})
    assert torch.equal(stream({"day": 102, "x": 1, "z": 1})["x"], torch.tensor([[1000.0]]))
