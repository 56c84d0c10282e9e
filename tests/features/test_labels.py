import pytest
import torch

import pdp


def fit(labels, label="y"):
    data = {"x": list(range(len(labels))), "y": labels}
    pre = pdp.Preprocessor({"x": "numerical"}, label=label).fit(data)
    return pre, pre(data).labels


@pytest.mark.parametrize("values", [[0, 1], [0.0, 1.0], [False, True]])
def test_numbers_are_float32(values):
    torch.testing.assert_close(fit(values)[1], torch.tensor([0.0, 1.0]))


def test_text_gives_class_indexes_in_the_order_of_the_values():
    pre, labels = fit(["yes", "yes", "no", "maybe"])
    torch.testing.assert_close(labels, torch.tensor([2, 2, 1, 0]))
    assert pre.schema.labels[0].cardinality == 3
    assert pre.statistics("y") == {"size": 3, "cells": 4, "missing": 0, "unknown": 0}
    assert pre.inverse_transform({"y": torch.tensor([0, 2])}) == {"y": ["maybe", "yes"]}
    pre.partial_fit({"x": [0], "y": ["again"]})
    assert pre.vocabulary("y") == {"maybe": 0, "no": 1, "yes": 2, "again": 3}


def test_numbers_can_be_classes():
    assert fit([10, 9, 10], {"y": "class"})[1].tolist() == [1, 0, 1]


def test_lists_give_multi_hot_labels():
    pre, labels = fit([["b", "a"], [], ["b"]])
    assert labels.tolist() == [[1, 1], [0, 0], [0, 1]]
    assert pre.inverse_transform({"y": labels}) == {"y": [["a", "b"], [], ["b"]]}
    with pytest.raises(pdp.PdpError, match="row 2: 'c' is not a class"):
        pre({"x": [0, 0, 0], "y": [["a"], [], ["b", "c"]]})


def test_several_labels_and_none():
    data = {"x": [1, 2], "kind": ["b", "a"], "size": [0.5, 2], "rank": [1, 2]}
    pre = pdp.Preprocessor({"x": "numerical"}, label=["size", "kind", "rank"]).fit(data)
    labels = pre(data).labels
    assert {name: value.tolist() for name, value in labels.items()} == {
        "size": [0.5, 2],
        "kind": [1, 0],
        "rank": [1, 2],
    }
    assert list(labels) == ["size", "kind", "rank"]
    assert pre.inverse_transform(pre(data)) == data
    assert pre({"x": [1]}).labels is pre({"x": 1}).labels is None
    with pytest.raises(pdp.PdpError, match="'size' is missing"):
        pre({"x": 1, "kind": "a"})


@pytest.mark.parametrize(
    ("cells", "expected"), [("1 0", [1.0, 0.0]), ("b a", [1, 0]), ("[a] []", [[1.0], [0.0]])]
)
def test_a_text_file_is_judged_by_its_cells(cells, expected, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("x,y\n" + "".join(f"1,{cell}\n" for cell in cells.split()))
    labels = pdp.Preprocessor({"x": "numerical"}, label="y").fit_transform(path).labels
    torch.testing.assert_close(labels, torch.tensor(expected))


def test_an_unseen_class_is_named():
    with pytest.raises(pdp.PdpError, match=r"Column 'y', row 1: '>50K\.' is not a class"):
        fit([">50K", "<=50K"])[0]({"x": [1, 2], "y": [">50K", ">50K."]})


@pytest.mark.parametrize("values", [[1.0, None], ["a", None], [["a"], ["a", None]]])
def test_a_missing_label_is_refused(values):
    with pytest.raises(pdp.PdpError, match=r"Column 'y', row 1: .* missing"):
        fit(values)
    with pytest.raises(pdp.PdpError, match=r"Column 'y', row 1: .* missing"):
        fit(values[:1])[0]({"x": [0, 1], "y": values})
