"""Members of JSON objects, structs and dicts are columns, from every container alike."""

import json

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pdp
from pdp.errors import DataError
from pdp.sources.opening import open_data
from tests.sources.helpers import read, write

ROWS = [
    {"user": {"age": 30, "home": {"city": "Oslo"}}, "items": [{"sku": "a", "n": 1}, {"n": 2}]},
    {"user": {"age": 41}, "items": []},
    {"user": None, "items": None},
    {"user": {"age": None, "home": {"city": "Rome"}}, "items": [None, {"sku": "b", "n": 3}]},
]
FLAT = {
    "user.age": [30, 41, None, None],
    "user.home.city": ["Oslo", None, None, "Rome"],
    "items.sku": [["a", None], [], None, [None, "b"]],
    "items.n": [[1, 2], [], None, [None, 3]],
}
FEATURES = {"user.age": "numerical", "user.home.city": "categorical", "items.sku": "list"}


def containers(rows, folder, schema=None):
    table = pa.Table.from_pylist(rows, schema)
    pq.write_table(table, folder / "a.parquet")
    pyarrow.feather.write_feather(table, folder / "a.arrow")
    return {
        "jsonl": write(folder, "\n".join(map(json.dumps, rows)), "a.jsonl"),
        "parquet": folder / "a.parquet",
        "feather": folder / "a.arrow",
        "rows": rows,
        "columns": {name: [row[name] for row in rows] for name in rows[0]},
        "table": table,
        "sliced": pa.concat_tables([table, table]).combine_chunks().slice(len(rows)),
        "batch": table.to_batches()[0],
        "pandas": table.to_pandas(),
        "pandas on arrow": table.to_pandas(types_mapper=pd.ArrowDtype),
        "polars": pl.from_arrow(table),
        "query": pl.from_arrow(table).lazy(),
    }


def outputs(batch):
    items = batch["items.sku"]
    return (
        batch.dense.tolist(),
        batch.ids.tolist(),
        items.values().tolist(),
        items.lengths().tolist(),
    )


def test_every_container_gives_the_flat_table(tmp_path):
    flat = pdp.Preprocessor(FEATURES).fit(FLAT)
    for name, data in containers(ROWS, tmp_path).items():
        assert sorted(open_data(data).column_names) == sorted(FLAT), name
        assert read(data, list(FLAT)) == FLAT, name
        assert outputs(pdp.Preprocessor(FEATURES).fit_transform(data)) == outputs(flat(FLAT)), name
        assert read(data, ["User.Home.City"]) == {"User.Home.City": FLAT["user.home.city"]}, name
        with pytest.raises(DataError, match=r"'user.agee' is missing.*Did you mean 'user.age'"):
            pdp.Preprocessor({"user.agee": "numerical"}).fit(data)


def test_one_row():
    pre = pdp.Preprocessor(FEATURES).fit(ROWS)
    for at, row in enumerate(ROWS):
        expected = outputs(pre({name: cells[at : at + 1] for name, cells in FLAT.items()}))
        assert outputs(pre(row)) == outputs(pre([row])) == outputs(pre(pre.pack(row))) == expected


def test_one_row_may_spell_a_member_its_own_way():
    pre = pdp.Preprocessor(FEATURES).fit(ROWS)
    row = {"user": {"AGE": 30, "home.city": "Oslo"}, "items": [{"SKU": "a"}, {}]}
    assert outputs(pre(row)) == outputs(pre([row])) == outputs(pre(ROWS[0]))


def test_a_nested_label_and_a_nested_dict_of_columns():
    columns = {"user": {"age": [1, 3]}, "result": {"paid": [0.5, 2.5]}}
    pre = pdp.Preprocessor({"user.age": "numerical"}, label="result.paid").fit(columns)
    assert pre(columns).dense.tolist() == [[-1], [1]]
    row = pre({"user": {"age": 3}, "result": {"paid": 2.5}})
    assert torch.equal(row.labels, pre(columns).labels[1:])
    assert pre({"user": {"age": 3}, "result": {}}).labels is None


def test_lists_as_bigquery_returns_them(tmp_path):
    lists = [["a", None], [], None]
    rows = [
        {"tags": tags if tags is None else {"list": [{"element": t} for t in tags]}}
        for tags in lists
    ]
    for name, data in containers(rows, tmp_path).items():
        assert read(data) == {"tags": lists}, name
    pre = pdp.Preprocessor({"tags": "list"}).fit(rows)
    assert pre(rows[0])["tags"].values().tolist() == [3, 1]


def test_vectors_as_spark_writes_them(tmp_path):
    rows = [
        {"v": {"type": 0, "size": 3, "indices": [0, 2], "values": [1.0, 3.0]}},
        {"v": {"type": 1, "size": None, "indices": None, "values": [4.0, 5.0, 6.0]}},
        {"v": None},
        {"v": {"type": 0, "size": 3, "indices": [], "values": []}},
    ]
    expected = [[1, 0, 3], [4, 5, 6], [0, 0, 0], [0, 0, 0]]
    found = containers(rows, tmp_path)
    assert read(found.pop("jsonl"), ["v.indices"])["v.indices"] == [[0, 2], None, None, []]
    for name, data in found.items():
        pre = pdp.Preprocessor({"v": "vector"})
        assert pre.fit_transform(data).dense.tolist() == expected, name
        assert list(open_data(data).column_names) == ["v"], name
    assert pre(rows[0]).dense.tolist() == expected[:1]
    for size, message in ((2, "do not fit"), (2**31 - 1, "the limit")):
        with pytest.raises(DataError, match=message):
            pre(pa.Table.from_pylist([{"v": {**rows[0]["v"], "size": size}}]))


def test_a_name_with_a_dot_comes_before_a_member():
    rows = [{"a": {"b": 1, "c.d": 3}, "a.b": 2}]
    assert read(rows) == {"a.c.d": [3], "a.b": [2]}


def test_an_object_keyed_by_ids_does_not_block_other_columns(tmp_path):
    lines = (
        json.dumps({"n": 1, "seen": dict.fromkeys(range(at, at + 1000), 0)})
        for at in range(0, 120_000, 1000)
    )
    assert read(write(tmp_path, "\n".join(lines), "a.jsonl"), ["n"]) == {"n": [1] * 120}


OBJECTS = st.dictionaries(st.sampled_from("ab"), st.none() | st.integers(0, 9))


@settings(max_examples=30)
@given(st.lists(st.none() | OBJECTS | st.lists(st.none() | OBJECTS, max_size=3), max_size=5))
def test_json_agrees_with_a_plain_loop(tmp_path_factory, cells):
    cells = [[{"a": 1}], *cells]
    text = "\n".join(json.dumps({"x": cell}) for cell in cells)
    expected = [
        [(item or {}).get("a") for item in cell]
        if isinstance(cell, list)
        else None
        if (value := (cell or {}).get("a")) is None
        else [value]
        for cell in cells
    ]
    assert read(write(tmp_path_factory.mktemp("json"), text, "a.jsonl"), ["x.a"]) == {
        "x.a": expected
    }
