"""Target encoding against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.preprocessing import TargetEncoder

import pdp
from pdp import TargetEncodedFeature

ROWS = 300


def table(target="continuous", seed=0):
    rng = np.random.default_rng(seed)
    labels = {
        "continuous": rng.normal(50, 10, ROWS),
        "binary": rng.choice(["no", "yes"], ROWS),
        "multiclass": rng.choice(["a", "b", "c"], ROWS),
    }
    shop = rng.choice([None, *map(str, range(60))], ROWS)
    columns = {"shop": shop, "y": labels[target], "fold": rng.integers(0, 3, ROWS)}
    return pd.DataFrame(columns | {"id": np.arange(ROWS) + seed * ROWS})


def numbered(data, first=0):
    return data | {"id": range(first, first + len(data["shop"]))}


def new(*shops):
    return {"shop": list(shops), "id": [None] * len(shops)}


def encoder(label="y", **options):
    if not {"fold_column", "output"} & set(options):
        options["row_id"] = "id"
    return pdp.Preprocessor({"shop": TargetEncodedFeature(**options)}, label=label)


def reference(train, rows, target="continuous", smoothing=20):
    peer = TargetEncoder(smooth=smoothing, target_type=target)
    return peer.fit(train[["shop"]], train["y"]).transform(rows[["shop"]])


@pytest.mark.parametrize("smoothing", [0, 20])
@pytest.mark.parametrize("target", ["continuous", "binary", "multiclass"])
def test_new_rows_and_each_fold_agree_with_scikit_learn(target, smoothing):
    train, new = table(target), pd.DataFrame({"shop": ["1", None, "unseen"]})
    pre = encoder(folds=3, fold_column="fold", smoothing=smoothing)
    found = pre.fit_transform(train).dense.numpy()
    for fold in range(3):
        own = train["fold"] == fold
        expected = reference(train[~own], train[own], target, smoothing)
        np.testing.assert_allclose(found[own], expected, rtol=1e-6)
    np.testing.assert_allclose(pre(new).dense, reference(train, new, target, smoothing), rtol=1e-6)
    assert pre(new).labels is None
    assert pre.statistics("shop")["prior"] == pytest.approx(pre(new).dense[2].tolist())


def test_columns_are_named_by_class():
    assert encoder().fit(table("binary")).schema.dense_columns == ("shop=yes",)
    pre = encoder(smoothing=0).fit(numbered({"shop": ["p", "p"], "y": ["b", "c"]}))
    pre.partial_fit(numbered({"shop": ["p", "q"], "y": ["a", "a"]}, 2))
    assert pre.schema.dense_columns == ("shop=b", "shop=c", "shop=a")
    torch.testing.assert_close(pre(new("p", "q")).dense, torch.tensor([[1 / 3] * 3, [0, 0, 1]]))


def test_lists_of_classes_give_the_share_of_each():
    pre = encoder(smoothing=0).fit(numbered({"shop": list("ppq"), "y": [["a", "b"], ["a"], []]}))
    assert pre(new("p", "q")).dense.tolist() == [[1, 0.5], [0, 0]]


@pytest.mark.parametrize("options", [{}, {"fold_column": "fold"}, {"scale": "standard"}], ids=str)
@pytest.mark.parametrize("shops", ["abcdef", "aaaaaa"])
def test_a_row_never_sees_its_own_label(options, shops):
    def encoded(third):
        data = {"shop": list(shops), "y": [0, 1, third, 1, 0.3, 0], "fold": [0, 1, 2] * 2}
        return encoder(folds=3, **options).fit_transform(numbered(data)).dense[:, 0]

    assert encoded(0)[2] == encoded(1)[2] == encoded(1e30)[2]
    # On the standard scale, a category that the other folds lack is 0 whatever the prior is.
    assert torch.equal(encoded(0), encoded(1)) == ("scale" in options and shops == "abcdef")


def test_folds_are_even_and_do_not_follow_a_period():
    data = {"shop": list("abcde") * 200, "y": [0, 0, 0, 0, 1] * 200}
    found = encoder(smoothing=0).fit_transform(numbered(data)).dense[:, 0]
    assert found.tolist() == data["y"]
    distinct = numbered({"shop": range(1000), "y": np.arange(1000) ** 2})
    first, second = (encoder(seed=seed).fit_transform(distinct).dense for seed in (0, 1))
    assert first.unique(return_counts=True)[1].tolist() == pytest.approx([200] * 5, abs=40)
    assert not torch.equal(first, second)


def test_training_rows_that_stream_from_files_are_out_of_fold(tmp_path):
    train = table().rename(columns={"id": "row"})
    for start in range(0, ROWS, 70):
        train[start : start + 70].to_parquet(tmp_path / f"{start:03}.parquet", row_group_size=32)
    files = str(tmp_path / "*.parquet")
    pre = pdp.Preprocessor({"shop": "target_encoded", "row": "passthrough"}, label="y")
    expected = pre.fit_transform(train).dense
    torch.testing.assert_close(pre.fit_transform(files).dense, expected)
    epoch = pdp.Batch.cat_rows(list(pdp.Loader(files, pre, 64, shuffle=True)))
    torch.testing.assert_close(epoch.dense, expected[epoch["row"]])
    torch.testing.assert_close(pre(files).dense, expected)
    (batch,) = pdp.Loader(train, pre, ROWS, out_of_fold=False)
    np.testing.assert_allclose(batch.dense, reference(train, train), rtol=1e-6)


def test_partial_fit_adds_to_every_fold():
    first, second = table(), table(seed=1)
    options = {"folds": 3, "fold_column": "fold", "scale": "standard"}
    expected = encoder(**options).fit_transform(pd.concat([first, second])).dense
    pre = encoder(**options).fit(first).partial_fit(second)
    for part, own in ((first, expected[:ROWS]), (second, expected[ROWS:])):
        (batch,) = pdp.Loader(part, pre, ROWS, out_of_fold=True)
        torch.testing.assert_close(batch.dense, own)


def test_many_chunks_merge(monkeypatch, tmp_path):
    monkeypatch.setattr("pdp.analyzers.sums._LEAST_WAITING_KEYS", 1)
    for start in range(0, ROWS, 50):
        table()[start : start + 50].to_parquet(tmp_path / f"{start:03}.parquet")
    found = encoder().fit(tmp_path)(table().assign(id=-1)).dense
    np.testing.assert_allclose(found, reference(table(), table()), rtol=1e-6)


def test_standard_scale_keeps_the_precision_of_large_labels():
    train = table()
    expected = (reference(train, train) - train["y"].mean()) / train["y"].std(ddof=0)
    pre = encoder(scale="standard").fit(train.assign(y=train["y"] + 1e9))
    np.testing.assert_allclose(pre(train.assign(id=-1)).dense, expected, atol=1e-5)
    pre = encoder(scale="standard", smoothing=0).fit(
        numbered({"shop": list("pq"), "y": ["no", "yes"]})
    )
    assert pre(new("p", "q")).dense.tolist() == [[-1], [1]]


def test_one_row_has_no_other_fold():
    assert encoder().fit_transform(numbered({"shop": ["p"], "y": [5]})).dense.tolist() == [[0]]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("count", [2, 1, 1, 0]),
        ("frequency", [0.5, 0.25, 0.25, 0]),
        ("log_count", np.log([3, 2, 2, 1])),
    ],
)
def test_counts_need_no_label(output, expected):
    pre = encoder(None, output=output).fit({"shop": ["p", "q"]}).partial_fit({"shop": ["p", None]})
    assert pre({"shop": ["p", "q", None, "z"]}).dense[:, 0].tolist() == pytest.approx(expected)


def test_keys_may_be_combinations_and_bins():
    data = {
        "a": list("ppqq"),
        "b": [1, 2, 1, 9],
        "y": [1, 2, 4, 8],
        "z": [0, 0, 1, 1],
        "id": range(4),
    }
    features = {
        "band": pdp.NumericalFeature(column="b", bins=[5]),
        "pair": pdp.CrossFeature(columns=["a", "band"]),
        "by_band": TargetEncodedFeature(column="band", label="z", smoothing=0, row_id="id"),
        "by_cross": TargetEncodedFeature(column="pair", label="y", smoothing=0),
        "by_both": TargetEncodedFeature(columns=["a", "b"], label="y", smoothing=0),
    }
    found = pdp.Preprocessor(features, label=["y", "z"]).fit(data)(data | {"id": [9] * 4}).dense.T
    np.testing.assert_allclose(found, [[1 / 3, 1 / 3, 1 / 3, 1], [1.5, 1.5, 4, 8], [1, 2, 4, 8]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fold": [0, 5]}, "column 'fold', row 1: .* from 0 to 4, but is 5"),
        ({"fold": [0.5, 1]}, "row 0: .* but is 0.5"),
        ({"fold": [0, None]}, "row 1: .* but is missing"),
        ({"y": [1e308, 1e308]}, "too large"),
    ],
)
def test_bad_training_rows_are_named(changes, message):
    with pytest.raises(pdp.PdpError, match=message):
        encoder(fold_column="fold").fit({"shop": ["p", "q"], "y": [0, 1], "fold": [0, 1]} | changes)


@pytest.mark.parametrize(
    ("label", "options", "message"),
    [
        (None, {}, "Pass label="),
        (["y", "z"], {}, "must name one of"),
        ("sold", {"label": "sould"}, "Did you mean 'sold'"),
        ("y", {"folds": 1}, "at least 2"),
        ("y", {"smoothing": -1}, "smoothing must be"),
        ("y", {"output": "count", "smoothing": 1}, "smoothing has no effect"),
        ("y", {"fold_column": "f", "seed": 1}, "seed has no effect"),
    ],
)
def test_bad_options_are_refused(label, options, message):
    with pytest.raises(pdp.PdpError, match=message):
        pdp.Preprocessor({"shop": TargetEncodedFeature(**options)}, label=label)
