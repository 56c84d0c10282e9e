"""What a request holds reaches the model, or is refused."""

import pytest
import torch

import pdp
from tests.helpers import assert_same

ROWS = [
    {"price": 1.0, "city": "Oslo", "tags": ["a"], "item_1": 2},
    {"price": 3.0, "city": "Rome", "tags": ["b"], "item_1": 4},
]
FEATURES = {"price": "numerical", "city": "categorical", "tags": "list", "item_1": "numerical"}


@pytest.fixture(scope="module")
def pre():
    return pdp.Preprocessor(FEATURES).fit(ROWS)


@pytest.mark.parametrize("key", FEATURES)
def test_an_absent_key_is_missing_alone_and_in_a_list(pre, key):
    row = {name: value for name, value in ROWS[0].items() if name != key} | {"item_2": 1}
    expected = pre(row | {key: None})
    assert_same(pre([ROWS[1], row]).slice_rows(1), expected)
    for call in (pre, pre.stream(), lambda own: pre(pre.pack(own))):
        for data in (row, [row]):
            with pytest.warns(UserWarning, match=f"No row has the key '{key}'"):
                assert_same(call(data), expected)
    shared = "city" if key == "price" else "price"
    with pytest.warns(UserWarning, match=f"No row has the key '{key}',"):
        assert_same(
            pre([{k: v for k, v in row.items() if k != shared}], context={shared: row[shared]}),
            expected,
        )
    with pytest.raises(pdp.DataError, match=f"'{key}' is missing"):
        pdp.Preprocessor(FEATURES).fit([row, row])


def test_a_misspelled_key_is_refused_alone_and_in_a_list(pre):
    row = {"prcie": 1.0, "city": "Oslo", "tags": [], "item_1": 2}
    for data in (row, [row], [ROWS[0], row]):
        with pytest.raises(pdp.DataError, match=r"'price' is missing.*Did you mean 'prcie'"):
            pre(data)


@pytest.mark.parametrize("value", [7, 0.5, True])
def test_a_missing_passthrough_value_needs_a_fill(value):
    pre = pdp.Preprocessor({"id": "passthrough"}).fit({"id": [value]})
    with pytest.raises(pdp.DataError, match=r"row 1: the value is missing.*impute="):
        pre({"id": [value, None]})
    filled = pdp.Preprocessor({"id": pdp.PassthroughFeature(impute=1)}).fit({"id": [value]})
    assert filled({"id": [value, None]})["id"].tolist() == [value, 1]


SIGNED = {
    "-5 and 5, +5 or \u22125": "-5 and 5 +5 or -5",
    "good👍 bad👎\ufe0f👎": "good 👍 bad 👎 👎",
    "2024-03 A-5 é-5 well-known - yes --7 (-1)": "2024 03 a 5 é 5 well known yes -7 -1",
    "Don't pay $5, €5 or 5%! -$2 -.5": "don t pay $ 5 € 5 or 5 % - $ 2 - 5",
    "x" * 63 + " -1 " + "y" * 61 + "-2": "x" * 63 + " -1 " + "y" * 61 + " 2",
    "-": "",
}


def test_text_keeps_signs_and_emoji():
    data = {"text": list(SIGNED)}
    pre = pdp.Preprocessor({"text": "text"}).fit(data)
    assert list(map(" ".join, pre.inverse_transform(pre(data))["text"])) == list(SIGNED.values())


def test_onnx_keeps_them_too(tmp_path):
    from tests.export.helpers import assert_same_in_onnx, opened

    data = {"text": list(SIGNED)}
    pre = pdp.Preprocessor({"text": "text"}).fit(data)
    assert_same_in_onnx(opened(pre, tmp_path), pre, data)


STATISTICS = {
    "max": lambda x: x.max(),
    "min": lambda x: x.min(),
    "mean": lambda x: x.mean(),
    "squares": lambda x: (x - x.mean()).square().sum(),
    "distinct": lambda x: x.unique(),
    "sum": lambda x: (x - 10 / 3).float().sum(),
}


class Reduced(pdp.CustomFeature, kind="reduced"):
    statistic: str

    def reads(self, column):
        return {"word": "text", "tags": "text_list", "sizes": "number_list", column: "number"}

    def summarize(self, data, lengths, counts, tag_data, tag_lengths, sizes, values, x):
        assert (len(data), len(tag_data)) == (lengths.clamp(min=0).sum(), tag_lengths.sum())
        assert (len(tag_lengths), len(values)) == (counts.sum(), sizes.sum())
        return {"own": STATISTICS[self.statistic](x), "bytes": data.sum() + tag_data.sum()}

    def transform(self, state, *tensors):
        return tensors[-1]


@pytest.mark.parametrize("statistic", STATISTICS)
def test_only_a_sum_is_merged_by_default(statistic, tmp_path):
    data = {"x": [1, 2, 7], "word": ["ab", None, "c"], "tags": [["a", "bc"], [], ["d"]]}
    data["sizes"] = [[1], [2, 3], []]
    pre = pdp.Preprocessor({"x": Reduced(statistic=statistic)}).fit(data)
    x = torch.tensor(data["x"], dtype=torch.float64)
    assert pre.statistics("x")["own"] == STATISTICS[statistic](x).tolist()
    pre.save(tmp_path / "a.pdp")
    zero = {"x": [0], "word": [""], "tags": [[]], "sizes": [[]]}
    if statistic == "sum":
        assert pre.partial_fit(zero).statistics("x")["own"] == pytest.approx(-10 / 3)
        return
    with pytest.raises(pdp.OptionError, match=r"'own' .* not a sum.*merge\(a, b\)"):
        pdp.load(tmp_path / "a.pdp").partial_fit(zero)
