"""ONNX files against eager output, in ONNX Runtime."""

import math
import sys

import onnx
import pyarrow as pa
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import pdp
from pdp.features.transforms import TRANSFORMS
from pdp.serving.layout import batch_tensors
from tests.contract.case import ROWS, all_cases
from tests.export.helpers import Classifier, orders, orders_preprocessor, run_onnx, session

CASES = all_cases()
EXPRESSIBLE = {
    "numerical",
    "categorical",
    "list",
    "vector",
    "passthrough",
    "cross",
    "target_encoded",
}


def expressible(feature):
    if isinstance(feature, pdp.CustomFeature):
        return all(form.startswith("number") for form in feature.reads("x").values())
    hashes = getattr(feature, "hash_buckets", None) or getattr(feature, "oov_buckets", 1) > 1
    return feature.kind in EXPRESSIBLE and not hashes


def opened(model, folder, **options):
    pdp.export(model, folder / "model.onnx", **options)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return session(folder / "model.onnx")


def assert_same_batch(runtime, pre, columns):
    assert_close(
        run_onnx(runtime, columns), batch_tensors(pre(pa.table(columns))), rtol=1e-6, atol=1e-7
    )


def run_batch(runtime, batch):
    tensors = batch_tensors(batch)
    feed = {given.name: tensors[given.name].numpy() for given in runtime.get_inputs()}
    return torch.from_numpy(runtime.run(None, feed)[0])


@pytest.mark.parametrize("case", CASES, ids=str)
def test_each_feature_is_exact_or_refused_by_name(case, tmp_path):
    features = case.unfitted().features
    kept = {name: feature for name, feature in features.items() if expressible(feature)}
    if kept != features:
        refused = "|".join(repr(name) for name in features.keys() - kept.keys())
        with pytest.raises(pdp.PdpError, match=f"Feature ({refused}) .*ONNX.*inputs='batch'"):
            pdp.export(case.fitted(), tmp_path / "model.onnx")
        assert not list(tmp_path.iterdir())
    if kept:
        pre = pdp.Preprocessor(kept, label=case.label).fit(case.part(0, 2 * ROWS // 3))
        runtime = opened(pre, tmp_path)
        for start, stop in [(0, ROWS), (ROWS - 13, ROWS), (0, 0), *((i, i + 1) for i in range(5))]:
            assert_same_batch(runtime, pre, case.part(start, stop))


@pytest.mark.filterwarnings("ignore:Feature")
def test_extreme_numbers(tmp_path):
    fitted = [1, 1, 1, 2, 3, 3, 5, 8, 13, 1000]
    sizes = [1e-300, 1e-9, 1e-5, 0.5, 1, 2.5, 3, 999.999, 1000, 1e9, 1e200, 1.7e308, math.inf]
    signed = [*sizes, *(-size for size in sizes), 0, math.nan]
    columns = {"x": signed, "size": [*sizes, *sizes, 1, 1], "share": [0, 1, 1e-9, 0.3] * 7}
    reads = {"log": "size", "box_cox": "size", "sqrt": "size", "logit": "share"}
    features = {
        str(name): pdp.NumericalFeature(column=reads.get(name, "x"), transform=name, scale=None)
        for name in TRANSFORMS
    }
    features |= {
        "rank": pdp.NumericalFeature(column="x", scale="quantile", period=7, indicator=True),
        "bins": pdp.NumericalFeature(column="x", bins=[0, 1, 2.5, 3]),
        **{t: pdp.PassthroughFeature(column="x", dtype=t) for t in ("bool", "float32", "float64")},
    }
    pre = pdp.Preprocessor(features).fit({"x": fitted, "size": fitted, "share": [0.1, 0.6] * 5})
    found = run_onnx(opened(pre, tmp_path), columns)
    assert_close(found, batch_tensors(pre(columns)), rtol=1e-6, atol=1e-30)


def test_numbers_as_categories_match_in_any_spelling(tmp_path):
    columns = {"n": [7, 0, 100, -2.5, 0.25], "flag": [True, False] * 2 + [None], "s": [*"abcd", ""]}
    pre = pdp.Preprocessor(dict.fromkeys(columns, "categorical")).fit(columns)
    texts = [
        "7",
        "7.0",
        "07",
        "7.",
        "100",
        "100.000",
        "1",
        "-0.0",
        "-0",
        "-2.50",
        "0.2500000",
        "7|",
    ]
    texts += ["TRUE", "False", "", None, "7." + "0" * 63, "a", "None"]
    assert_same_batch(opened(pre, tmp_path), pre, dict.fromkeys(columns, texts))
    pre.partial_fit(dict.fromkeys(columns, ("7.0", "TRUE", "a")))
    assert_same_batch(opened(pre, tmp_path), pre, dict.fromkeys(columns, texts))


class Heavy(pdp.CustomFeature, kind="test_heavy"):
    """An id from a list's length and a number."""

    def reads(self, column):
        return {column: "number_list", "extra": "number"}

    def cardinality(self, state):
        return 5

    def transform(self, state, counts, values, extra):
        return counts + (extra > 0)


def test_a_custom_kind_reads_lists_and_gives_checked_ids(tmp_path):
    columns = {"v": [[1.0, 2.0], [], [3.0]], "extra": [1.0, None, -1.0]}
    pre = pdp.Preprocessor({"v": Heavy()}).fit(columns)
    runtime = opened(pre, tmp_path)
    assert run_onnx(runtime, columns)["batch.ids"].tolist() == [[3], [0], [1]]
    with pytest.raises(Exception, match="Feature 'v': an id is out of range"):
        run_onnx(runtime, {"v": [[0.0] * 5], "extra": [0.0]})


def test_a_column_that_is_read_in_two_ways_is_two_inputs(tmp_path):
    features = {"n": "numerical", "id": pdp.CategoricalFeature(column="n")}
    pre = pdp.Preprocessor(features).fit({"n": [1, 2, 2]})
    runtime = opened(pre, tmp_path)
    assert [given.name for given in runtime.get_inputs()] == ["n", "n.text"]
    assert_same_batch(runtime, pre, {"n": [2, None, 5]})


@pytest.mark.parametrize(
    ("feature", "good", "bad"),
    [
        (pdp.NumericalFeature(transform="log"), 1, 0),
        (pdp.NumericalFeature(transform="sqrt"), 1, -1),
        (pdp.NumericalFeature(transform="logit"), 0.5, 2),
        (pdp.PassthroughFeature(impute=None), 0.5, None),
        (pdp.VectorFeature(), [1, 2], [1, 2, 3, 4]),
        (pdp.ListFeature(weights="w"), ["a"], ["a", "b"]),
    ],
)
def test_what_eager_refuses_fails_under_the_features_name(feature, good, bad, tmp_path):
    pre = pdp.Preprocessor({"x": feature}).fit({"x": [good], "w": [[1]]})
    columns = {"x": [good, bad], "w": [[1], [1]]}
    with pytest.raises(pdp.PdpError):
        pre(columns)
    with pytest.raises(Exception, match="Feature 'x': "):
        run_onnx(opened(pre, tmp_path), columns)


@pytest.mark.parametrize(("value", "why"), [("<missing>", "stands for"), (b"\xff", "UTF-8")])
def test_keys_that_onnx_cannot_hold_are_refused(value, why, tmp_path):
    pre = pdp.Preprocessor({"x": "categorical"}).fit({"x": [value]})
    with pytest.raises(pdp.PdpError, match=f"Feature 'x'.*{why}"):
        pdp.export(pre, tmp_path / "model.onnx")


class TwoHeads(Classifier):
    def forward(self, rows):
        batch = self.preprocessor(rows)
        return {"logits": self.head(self.encoder(batch)), "tags": batch["tags"].sum()}


def test_a_whole_model_takes_raw_numbers_and_strings(tmp_path):
    model = TwoHeads(orders_preprocessor()).eval()
    runtime = opened(model, tmp_path)
    assert {given.name: given.type for given in runtime.get_inputs()} == {
        "price": "tensor(double)",
        "city": "tensor(string)",
        "tags.values": "tensor(string)",
        "tags.lengths": "tensor(int64)",
    }
    for columns in (orders(1), orders(13), {name: cells[2:3] for name, cells in orders().items()}):
        expected = {f"output.{key}": value for key, value in model(columns).items()}
        assert_close(run_onnx(runtime, columns), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("alone", [False, True])
def test_the_learned_half_exports_whatever_the_features(alone, tmp_path):
    features = {
        "price": "numerical",
        "city": pdp.CategoricalFeature(hash_buckets=9),
        "tags": pdp.ListFeature(hash_buckets=5, weights="sizes"),
        "more": pdp.ListFeature(column="tags"),
        "sizes": pdp.ListFeature(numeric=True),
        "id": pdp.PassthroughFeature(column="price"),
    }
    columns = orders() | {"sizes": [[1.5] * len(tags) for tags in orders()["tags"]]}
    model = pdp.PreprocessingModel(features).fit(columns).eval()
    runtime = opened(model.encoder, tmp_path) if alone else opened(model, tmp_path, inputs="batch")
    for start, stop in ((0, 1), (2, 3), (0, 13)):
        batch = model.preprocessor(columns).slice_rows(start, stop)
        assert_close(run_batch(runtime, batch), model(batch), rtol=1e-4, atol=1e-5)


def test_an_operation_that_onnx_lacks_is_named(tmp_path):
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.pre = pdp.Preprocessor({"x": "numerical"}).fit({"x": [1, 2]})

        def forward(self, rows):
            return torch.special.zeta(self.pre(rows).dense, 2)

    with pytest.raises(pdp.PdpError, match=r"zeta.*\.pt2"):
        pdp.export(Odd(), tmp_path / "model.onnx")


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(pdp.PdpError, match="'onnx' extra"):
        pdp.export(orders_preprocessor(), tmp_path / "model.onnx")
