"""What is read reaches the tensors."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import pdp
from tests.sources.helpers import write


def test_a_saved_form_gives_the_tensors_of_the_clean_file(tmp_path):
    clean = write(tmp_path, "city,price\nKöln,1250.5\nOslo,NA\nNA,3\n", "clean.csv")
    saved = "Orders;\r\n\r\nPrice ;CITY\r\n1.250,50;Köln\r\n\r\n?;Oslo\r\n3;NA\r\n"
    saved = write(tmp_path, gzip.compress(saved.encode("utf-16")), "saved.csv.gz")
    features = {"city": "categorical", "price": "numerical"}
    first, second = (pdp.Preprocessor(features).fit_transform(path) for path in (clean, saved))
    assert torch.equal(first.dense, second.dense)
    assert first.ids.tolist() == second.ids.tolist() == [[3], [5], [4]]


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "rows"])
def test_large_ids_beside_a_null_stay_distinct(tmp_path, form):
    ids = [2**53, 2**53 + 1, None]
    data = rows = [{"id": value, "n": 1} for value in ids]
    if form == "csv":
        data = write(tmp_path, "id,n\n" + "".join(f"{value or ''},1\n" for value in ids))
    elif form == "jsonl":
        data = write(tmp_path, "\n".join(map(json.dumps, rows)), "data.jsonl")
    elif form == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), data := tmp_path / "data.parquet")
    pre = pdp.Preprocessor({"id": "categorical"}).fit(data)
    assert pre(data)["id"].tolist() == pre(rows)["id"].tolist() == [3, 4, 1]


def test_types_do_not_come_from_the_first_block(tmp_path):
    path = write(tmp_path, "a,b\n" + "1,\n" * 400_000 + "2.5,x\n")
    features = {"a": pdp.NumericalFeature(scale=None), "b": "categorical"}
    batch = pdp.Preprocessor(features).fit_transform(path)
    assert batch.dense[-2:].flatten().tolist() == [1, 2.5]
    assert batch["b"][-2:].tolist() == [1, 3]


def test_a_short_list_is_not_a_decimal_comma(tmp_path):
    path = write(tmp_path, "items;price\n3,17;3,17\n3;4\n")
    features = {"items": pdp.ListFeature(separator=","), "price": pdp.NumericalFeature(scale=None)}
    batch = pdp.Preprocessor(features).fit_transform(path)
    assert batch["items"].lengths().tolist() == [2, 1]
    assert batch.dense.flatten().tolist() == pytest.approx([3.17, 4])


def test_bare_words_in_brackets_are_one_item_alone_as_among_others():
    cells = [
        "[New York, Oslo]",
        "[New York]",
        "['New York' 'Oslo']",
        "[3 Kings]",
        "[3, 4]",
        "[3 4]",
    ]
    rows = pdp.Preprocessor({"x": "list"}).fit_transform({"x": cells})["x"].tolist()
    assert rows[1] == rows[0][:1] and rows[2] == rows[0]
    assert len(rows[3]) == 1 and rows[5] == rows[4]
