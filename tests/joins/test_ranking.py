"""Contexts, selections and filters."""

from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import torch

import pdp
from tests.helpers import assert_same

ROWS = {
    "user": ["a", "b", "a", "c"],
    "seen": [[1, 2], [], [3], [2, 2, 1]],
    "now": ["2024-01-05", "2024-02-01", "2024-03-09", None],
    "budget": [5.0, None, 2.0, 9.0],
    "item": [1, 2, 3, 1],
    "y": [0, 1, 1, 0],
}
ITEMS = {"item": [1, 2], "price": [2.0, 7.0], "made": ["2020-01-01", "2023-06-30"]}
FEATURES = {
    "user": "categorical",
    "seen": pdp.ListFeature(shared="items"),
    "item": pdp.CategoricalFeature(shared="items", min_count=2),
    "pair": pdp.CrossFeature(columns=["user", "item"]),
    "share": pdp.NumericalFeature(column=pdp.col("price") / pdp.col("budget")),
    "now": pdp.DateFeature(parts=["month"], since="made"),
    "price": "numerical",
}
CONTEXT = {"user": "a", "seen": [2, 9, 1] * 50, "now": "2024-05-01", "budget": 4}


@pytest.fixture(scope="module")
def pre():
    return pdp.Preprocessor(FEATURES, label="y", joins=[pdp.Join(ITEMS, "item")]).fit(ROWS)


def written_out(items, context=CONTEXT):
    return {"item": items} | {name: [value] * len(items) for name, value in context.items()}


@pytest.mark.parametrize("count", [0, 1, 513, 3000])
def test_a_context_equals_its_rows_written_out(pre, count, tmp_path):
    items = np.arange(count) % 5
    pq.write_table(pa.table({"item": items}), tmp_path / "items.parquet")
    for candidates in ({"item": items}, tmp_path / "items.parquet"):
        assert_same(pre(candidates, context=CONTEXT), pre(written_out(items)))


def test_a_context_takes_what_a_row_takes(pre):
    others = {"now": datetime(2024, 5, 1, tzinfo=UTC), "budget": Decimal(4), "unread": object()}
    spelled = {name.upper(): value for name, value in CONTEXT.items()}
    for context in (CONTEXT | others, spelled):
        assert_same(pre({"item": [1, 2]}, context=context), pre(written_out([1, 2])))
    assert_same(pre({"item": 2}, context=CONTEXT), pre(written_out([2])))
    assert pre({"item": [1, 2]}, context=CONTEXT | {"y": 1}).labels.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("context", "message"),
    [
        (CONTEXT | {"budget": "much"}, "'budget', the context: 'much' is not a number"),
        (CONTEXT | {"budget": [1, 2]}, "'budget', the context: it holds a list"),
        (CONTEXT | {"item": 1}, "'item' is both in the rows and in the context"),
        ({"user": "a"}, "is missing"),
        ([CONTEXT], "context must be a dict"),
        ({3: 1}, "names of columns"),
    ],
)
def test_a_bad_context_is_named(pre, context, message):
    with pytest.raises(pdp.PdpError, match=message):
        pre({"item": [1, 2]}, context=context)


def test_a_context_may_be_nested():
    rows = [{"user": {"age": age}, "x": 1.0} for age in (20, 40)]
    pre = pdp.Preprocessor({"user.age": "numerical", "x": "numerical"}).fit(rows)
    assert pre({"x": [1, 1]}, context={"user": {"age": 40}})["user.age"].tolist() == [[1], [1]]


def test_a_model_takes_a_context(pre):
    model = pdp.PreprocessingModel(pre).eval()
    assert torch.equal(model({"item": [1, 2]}, context=CONTEXT), model(written_out([1, 2])))


def test_towers_have_the_same_ids_and_need_only_their_columns(pre, tmp_path):
    whole, users, items = (
        pre(ROWS),
        pre.select(["seen", "user"]),
        pre.select(["price", "item", "y"]),
    )
    users.save(tmp_path / "users.pdp")
    found = pdp.load(tmp_path / "users.pdp")({name: ROWS[name] for name in ("user", "seen")})
    assert [output.name for output in found.schema] == ["seen", "user"] and not users.joins
    assert torch.equal(found["seen"].values(), whole["seen"].values())
    assert torch.equal(found["user"], whole["user"]) and users(ROWS).labels is None
    found = items({"item": ROWS["item"], "y": ROWS["y"]})
    assert torch.equal(found["price"], whole["price"]) and torch.equal(found["item"], whole["item"])
    assert torch.equal(found.labels, whole.labels)
    assert torch.equal(items.select("item")({"item": ROWS["item"]}).ids[:, 0], whole["item"])
    items.refresh("item", ITEMS | {"price": [7.0, 2.0]})
    assert items({"item": 1})["price"] == whole["price"][1]
    assert_same(pre(ROWS), whole)
    assert users.partial_fit({"user": ["d"], "seen": [[]]}).vocabulary("user")["d"] == 6
    assert users.fit({"user": ["e"], "seen": [[]]}).vocabulary("user") == {"e": 3}
    with pytest.raises(pdp.OptionError, match="Did you mean 'user'"):
        pre.select(["users"])


@pytest.mark.parametrize(
    "options",
    [
        {"filter": pc.field("split") == "train"},
        {"filter": lambda table: pc.equal(table["split"], "train")},
        {"filter": lambda table: pc.equal(table[0], "train"), "filter_columns": ["split"]},
    ],
)
def test_a_filter_fits_on_the_rows_that_pass(options, tmp_path):
    rows = pa.table({"x": ["1.5", "bad", "3", "9.5"], "split": ["train", "test", "train", "train"]})
    pyarrow.csv.write_csv(rows, tmp_path / "rows.csv")
    kept = rows.filter(pc.field("split") == "train")
    expected = pdp.Preprocessor({"x": "numerical"}).fit(kept).statistics("x")
    for data in (rows, tmp_path / "rows.csv"):
        pre = pdp.Preprocessor({"x": "numerical"}).fit(data, **options)
        assert pre.statistics("x") == expected
        assert pre.partial_fit(data, **options).statistics("x")["rows"] == 6


def test_a_filter_keeps_the_places_of_rows():
    rows, pre = {"x": ["1", "2", "bad"], "n": [0, 1, 2]}, pdp.Preprocessor({"x": "numerical"})
    with pytest.raises(pdp.DataError, match="row 2: 'bad'"):
        pre.fit(rows, filter=pc.field("n") > 0)
    with pytest.raises(pdp.DataError, match="no rows to fit on"):
        pre.fit(rows, filter=pc.field("n") > 5)
    with pytest.raises(pdp.OptionError, match="fit: filter must be"):
        pre.fit(rows, filter="n > 0")
