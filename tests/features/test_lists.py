import json
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import MultiLabelBinarizer

import pdp
from pdp import ListFeature, VectorFeature
from tests.helpers import fitted


def lists(pre, values):
    return pre.inverse_transform(pre(pa.table({"x": values})))["x"]


@given(
    st.lists(st.none() | st.lists(st.none() | st.integers(0, 9), max_size=6), min_size=1),
    st.none() | st.integers(1, 4),
    st.booleans(),
)
def test_lists_match_plain_python(rows, most, last):
    keep = "last" if last and most else "first"
    cut = slice(-most, None) if keep == "last" else slice(most)
    column = pa.array(rows, pa.list_(pa.int64()))
    pre = fitted(ListFeature(max_length=most, keep=keep), column)
    assert lists(pre, column) == [(row or [])[cut] for row in rows]
    numeric = pdp.Preprocessor({"x": ListFeature(numeric=True, max_length=most, keep=keep)})
    assert lists(numeric, column) == [[x or 0 for x in (row or [])[cut]] for row in rows]


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, pa.list_view, pa.large_list_view])
def test_a_slice_leaves_out_the_rows_cut_off(kind):
    column = pa.array([[9, 9], [4], [5, 6]], kind(pa.int64())).slice(1)
    pre = fitted("list", column)
    assert pre.vocabulary("x") == {4: 3, 5: 4, 6: 5}
    assert pre({"x": column})["x"].offsets().tolist() == [0, 1, 3]


def test_items_under_a_null_list_are_left_out():
    column = pa.ListArray.from_arrays([0, 2, 3], [9, 9, 4], mask=pa.array([True, False]))
    assert lists(fitted("list", column), column) == [[], [4]]


@pytest.mark.parametrize(("rows", "offsets"), [([], [0]), ([[], []], [0, 0, 0])])
def test_empty_batches_have_sound_offsets(rows, offsets):
    pre = pdp.Preprocessor({"a": "list", "b": "list"}).fit({"a": [[1]], "b": [[2]]})
    batch = pre(pa.table({"a": rows, "b": rows}))
    for name in "ab":
        assert batch[name].offsets().tolist() == offsets
        assert (batch[name].values().dtype, batch[name].values().numel()) == (torch.int64, 0)


def test_delimited_text():
    cells = ["a|b", " b | c |", "", None]
    pre = fitted(ListFeature(separator="|"), cells)
    assert lists(pre, cells) == [["a", "b"], ["b", "c", None], [], []]
    with pytest.raises(pdp.PdpError, match=r"row 0: 'a\|b' is not a list.*separator="):
        fitted("list", pa.array(cells))


@given(st.lists(st.none() | st.text(st.characters(codec="utf-8")), max_size=5))
def test_lists_as_json_and_python_write_them(items):
    items = [
        item if item is None else unicodedata.normalize("NFC", f"x {item} x") for item in items
    ]
    pre = fitted("list", pa.array([items], pa.list_(pa.string())))
    assert lists(pre, [json.dumps(items), repr(items)]) == [items, items]


def test_lists_as_numpy_prints_them():
    pre = pdp.Preprocessor({"x": ListFeature(numeric=True)})
    assert lists(pre, [str(np.array([1.5, -2, 30]))]) == [[1.5, -2, 30]]
    for text in ("[[1], [2]]", "['open]", '{"a": 1}', "(1) or (2)", "{{1,2},{3,4}}"):
        with pytest.raises(pdp.PdpError, match="is not a list"):
            lists(pre, [text])


@pytest.mark.parametrize("separator", [None, ",", " "])
def test_a_shortened_array_is_refused(separator):
    pre = pdp.Preprocessor({"x": ListFeature(numeric=True, separator=separator)})
    for text in (str(np.arange(2000)), repr(np.arange(2000))):
        with pytest.raises(pdp.PdpError, match="shortened when it was printed"):
            lists(pre, [text])


@pytest.mark.parametrize("separator", [None, ","])
@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("{a,b}", ["a", "b"]),
        ("{}", []),
        (r'{"a, b",NULL,"NULL","q\"t",New York}', ["a, b", None, "NULL", 'q"t', "New York"]),
        (repr(("a",)), ["a"]),
        (repr({"a"}), ["a"]),
        (repr([np.int64(1), np.float64("nan"), np.str_("a, (b)")]), ["1", None, "a, (b)"]),
        (repr(np.array(["a", "b"], object)), ["a", "b"]),
        (repr(torch.tensor([1, 2])), ["1", "2"]),
        (repr([b"a", b"b"]), ["a", "b"]),
        ('c("a", NA)', ["a", None]),
        ("character(0)", []),
        ("WrappedArray(a, null)", ["a", None]),
        ("[a,,b]", ["a", None, "b"]),
        ("[Up (2009), NA]", ["Up (2009)", "NA"]),
    ],
)
def test_lists_as_other_programs_print_them(text, items, separator):
    values = pa.array([[*items, "other"]])
    pre = fitted(ListFeature(separator=separator), values)
    assert lists(pre, pa.array([text])) == [items]


@pytest.mark.parametrize(
    ("separator", "text", "items"),
    [
        ("|", "x||z", ["x", None, "z"]),
        ("|", "|y|", [None, "y", None]),
        (" ", " x   z ", ["x", "z"]),
        ("|", "[x]|[z]", ["[x]", "[z]"]),
        ("|", "[deleted]", ["[deleted]"]),
        (",", "[x],[z]", ["[x]", "[z]"]),
        (",", "(none)", ["(none)"]),
    ],
)
def test_delimited_items_keep_their_places(separator, text, items):
    pre = fitted(ListFeature(separator=separator), pa.array([items]))
    assert lists(pre, pa.array([text])) == [items]


def test_one_row_of_lists_is_told_from_columns():
    pre = fitted("list", [[1, 2], [3]])
    for row in ([1, 2], (1, 2), np.array([1, 2]), torch.tensor([1, 2])):
        assert pre({"x": row})["x"].tolist() == [[3, 4]]
    assert pre({"x": []})["x"].tolist() == pre({"x": None})["x"].tolist() == [[]]
    assert pre({"x": [None, [1]]})["x"].tolist() == [[], [3]]
    assert pre({"x": np.array([[1], [2]])})["x"].tolist() == [[3], [4]]


def test_weights_follow_their_items():
    features = {"c": "categorical", "plain": ListFeature(column="x")}
    features["x"] = ListFeature(weights="w", max_length=2, keep="last")
    data = {"c": [1, 2], "x": [[7, 8, 9], [7]], "w": [[1, 2, 3], [None]]}
    pre = pdp.Preprocessor(features).fit(data)
    assert pre(data)["x"].weights().tolist() == [2, 3, 0]
    assert pre(data)["plain"].weights().tolist() == [1, 1, 1, 1]
    with pytest.raises(pdp.PdpError, match=r"Column 'x', row 1: .* 1 items but 2 weights"):
        pre({**data, "w": [[1, 2, 3], [1, 2]]})


def test_multi_hot_matches_scikit_learn():
    rows = [["b", "a"], [], ["c"]]
    pre = fitted(ListFeature(output="multi_hot"), rows)
    expected = MultiLabelBinarizer().fit_transform(rows)
    assert pre({"x": [["b", "a", "a"], [], ["c"]]}).dense[:, 2:].tolist() == expected.tolist()
    assert lists(pre, rows) == [["a", "b"], [], ["c"]]


def test_multi_hot_sums_weights():
    data = {"x": [["a", "a", "b"]], "w": [[1, 2, 5]]}
    features = {"x": ListFeature(output="multi_hot", weights="w")}
    features["plain"] = ListFeature(column="x", output="multi_hot")
    assert pdp.Preprocessor(features).fit_transform(data).dense.tolist() == [
        [0, 0, 3, 5, 0, 0, 1, 1]
    ]


def test_an_item_and_its_history_share_ids():
    data = {"item": [5, 6], "history": [[6, 7], [7, 7]]}
    pre = pdp.Preprocessor({"item": "categorical", "history": ListFeature(shared="item")}).fit(data)
    assert pre(data)["item"].tolist() == [5, 4]
    assert pre(data)["history"].tolist() == [[4, 3], [3, 3]]
    assert pre.schema["item"].table == pre.schema["history"].table


def test_vectors():
    matrix = np.arange(6.0).reshape(3, 2)
    pre = fitted(VectorFeature(), matrix)
    assert pre({"x": matrix}).dense.tolist() == matrix.tolist()
    assert lists(pre, [None, [1.0, None]]) == [[0, 0], [1, 0]]
    assert pre.schema.dense_columns == ("x.0", "x.1")


def test_a_vector_of_another_size_names_its_row():
    with pytest.raises(pdp.PdpError, match="row 0: the vector has 1 values, not 2"):
        fitted(VectorFeature(), [[1], [1, 2], [3, 4]])
    with pytest.raises(pdp.PdpError, match="Set size="):
        fitted(VectorFeature(), [None])
