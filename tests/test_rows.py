"""One row of plain values takes a path of its own, which must give what a table gives."""

import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pdp
from pdp.preprocessor import pipeline_of
from tests.helpers import assert_same

WORDS = ["the", "Red", "fox", "naïve", "a-very-long-compound-word", "3.0"]
ROWS = [
    {
        "x": i * 1.5,
        "c": WORDS[i % 5],
        "text": " ".join(WORDS[i % 3 :]),
        "items": list(range(i % 7)),
        "start": f"2020-0{1 + i % 9}-1{i % 9}",
        "end": f"2{i % 9}/03/2021",
        "y": i % 2,
    }
    for i in range(40)
]
NATIVE = {
    "last": pdp.ListFeature(column="items", max_length=2, keep="last"),
    "x": pdp.NumericalFeature(indicator=True, period=7),
    "hot": pdp.CategoricalFeature(column="c", output="one_hot"),
    "month": pdp.DateFeature(column="end", parts=["month"], output="id"),
    "text": pdp.TextFeature(stop_words="english", max_length=3, keep="last"),
    "bin": pdp.NumericalFeature(column="x", bins=4),
    "end": pdp.DateFeature(since="start", indicator=True, timezone="Europe/Oslo"),
    "c": pdp.CategoricalFeature(oov_buckets=3),
    "ranked": pdp.NumericalFeature(column="x", scale="quantile"),
    "hot_bin": pdp.NumericalFeature(column="x", bins=[3, 9], output="one_hot"),
    "items": pdp.ListFeature(max_length=4),
    "grams": pdp.TextFeature(column="text", analyzer="char", ngrams=(2, 3), hash_buckets=50),
    "start": pdp.DateFeature(parts=["weekday"]),
}
# Stages without native steps, among those with.
MIXED = {
    "pair": pdp.CrossFeature(columns=["c", "y"], hash_buckets=9),
    **NATIVE,
    "weighed": pdp.TextFeature(column="text", output="tfidf", sparse=True),
    "raw": pdp.PassthroughFeature(column="y"),
}

keys = st.none() | st.sampled_from(WORDS) | st.text(max_size=20)
integers = st.none() | st.integers(-2, 8) | st.integers(-(2**63), 2**63 - 1)
rows = st.fixed_dictionaries(
    {
        "x": st.none() | st.floats() | st.integers(-99, 99),
        "c": keys | integers | st.booleans(),
        "text": keys | st.lists(st.sampled_from(WORDS), max_size=600).map(", ".join),
        "items": st.none() | st.lists(integers, max_size=9) | st.lists(keys, max_size=9),
        "start": st.none() | st.datetimes().map(str),
        "end": st.none() | st.just("31/12/1999") | st.dates().map(str),
        "y": st.integers(0, 1),
    }
)


@pytest.fixture(scope="module", params=[NATIVE, MIXED], ids=["native", "mixed"])
def pre(request):
    return pdp.Preprocessor(request.param, label="y").fit(ROWS)


@given(row=rows)
def test_a_row_gives_what_a_table_of_it_gives(pre, row):
    assert_same(pre(row), pre([row]))


def test_plain_rows_call_no_operator():
    pre = pdp.Preprocessor(NATIVE).fit(ROWS)
    pre(ROWS[0])
    with torch.profiler.profile(acc_events=True) as profile:
        pre(ROWS[5])
    called = {event.name for event in profile.events()}
    assert called
    assert not any(name.startswith("pdp::") for name in called)


@pytest.mark.parametrize(
    "change", [{"x": "2.5"}, {"c": 1.0}, {"items": (1, 2)}, {"items": "[1, 2]"}, {"items": [1.0]}]
)
def test_other_values_take_the_general_path(pre, change):
    row = ROWS[3] | change
    assert pipeline_of(pre).transform_row(row) is None
    assert_same(pre(row), pre([row]))


def test_a_bad_row_is_explained(pre):
    with pytest.raises(pdp.PdpError, match=r"'start', row 0: .*soon"):
        pre(ROWS[0] | {"start": "soon"})
    with pytest.raises(pdp.PdpError, match="start"):
        pre({name: value for name, value in ROWS[0].items() if name != "start"})


def test_results_do_not_share_memory(pre):
    first = pre(ROWS[5])
    pre(ROWS[6]).jagged.values().zero_()
    assert_same(first, pre([ROWS[5]]))


def test_copies_and_refits_make_their_own_program(pre):
    new = ROWS[3] | {"c": "wolf", "x": 500.0}
    before = pre(new)
    assert_same(pickle.loads(pickle.dumps(pre))(new), before)
    grown = copy.copy(pre).partial_fit([new])
    assert_same(grown(new), grown([new]))
    assert grown(new)["c"] != before["c"]


def test_a_row_follows_tables_that_move_to_shared_memory():
    pre = pdp.Preprocessor({"c": "categorical"}).fit({"c": list(range(20_000))})
    assert pre({"c": 19_999}).ids.item() == 20_002
    for tensor in pre.state_dict().values():
        tensor.share_memory_()
    assert pre({"c": 19_999}).ids.item() == 20_002
