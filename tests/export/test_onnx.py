"""ONNX files against eager output, in ONNX Runtime."""

import json
import math
import sys
import unicodedata
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, load, save
from torch import nn
from torch.testing import assert_close

import pdp
from pdp.backends.onnx.translation import STEPS
from pdp.features.date import PARTS
from pdp.features.transforms import TRANSFORMS
from pdp.serving.layout import batch_tensors
from tests.export.helpers import (
    Classifier,
    assert_same_in_onnx,
    opened,
    orders,
    orders_preprocessor,
    run_onnx,
    session,
)


def run_batch(runtime, batch):
    tensors = batch_tensors(batch)
    feed = {given.name: tensors[given.name].numpy() for given in runtime.get_inputs()}
    return torch.from_numpy(runtime.run(None, feed)[0])


@pytest.mark.filterwarnings("ignore:Feature")
def test_extreme_numbers(tmp_path):
    fitted = [1, 1, 1, 2, 3, 3, 5, 8, 13, 1000]
    sizes = [
        5e-324,
        1e-300,
        1e-9,
        1e-5,
        0.5,
        1,
        2.5,
        3,
        999.999,
        1000,
        1e9,
        1e200,
        1.7e308,
        math.inf,
    ]
    signed = [*sizes, *(-size for size in sizes), 0, math.nan]
    columns = {"x": signed, "size": [*sizes, *sizes, 1, 1], "share": [0, 1, 1e-9, 0.3, 0.5] * 6}
    domains = {name: definition.domain for name, definition in TRANSFORMS.items()}
    reads = {n: "size" if high > 1 else "share" for n, (low, high) in domains.items() if low >= 0}
    features = {
        str(name): pdp.NumericalFeature(column=reads.get(name, "x"), transform=name, scale=None)
        for name in TRANSFORMS
    }
    features |= {
        "rank": pdp.NumericalFeature(column="x", scale="quantile", period=7, indicator=True),
        "bins": pdp.NumericalFeature(column="x", bins=[0, 1, 2.5, 3]),
        **{
            t: pdp.PassthroughFeature(column="x", dtype=t, impute=0)
            for t in ("bool", "float32", "float64")
        },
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
        "100",
        "100.000",
        "1",
        "-0.0",
        "-0",
        "-2.50",
        "0.2500000",
        "7|",
    ]
    texts += ["TRUE", "False", "", None, "7." + "0" * 200, "a", "None"]
    assert_same_in_onnx(opened(pre, tmp_path), pre, dict.fromkeys(columns, texts))
    pre.partial_fit(dict.fromkeys(columns, ("7.0", "TRUE", "a")))
    assert_same_in_onnx(opened(pre, tmp_path), pre, dict.fromkeys(columns, texts))


def random_texts(pieces, count, longest):
    rng = np.random.default_rng(0)
    return [
        "".join(pieces[i] for i in rng.integers(len(pieces), size=n % longest))
        for n in range(count)
    ]


def test_hashes_agree_for_every_byte_and_length(tmp_path):
    # These characters have every byte that UTF-8 uses.
    codes = [*range(0x800), *range(0x800, 0xD000, 0x7FF), *range(0xD700, 0x110000, 0xF00)]
    characters = [chr(code) for code in codes if not 0xD800 <= code < 0xE000]
    texts = ["".join(characters[i : i + 8]) for i in range(0, len(characters), 8)]
    texts = [unicodedata.normalize("NFC", f"<{text}>") for text in texts]
    texts += [*random_texts("ab\0", 100, 100), None, "3.0", "3", "True", "a", "a"]
    features = {
        "x": pdp.CategoricalFeature(hash_buckets=2**62),
        "seeded": pdp.CategoricalFeature(column="x", hash_buckets=1009, hash_seed=2**63 - 1),
        "unknown": pdp.CategoricalFeature(column="x", oov_buckets=1000, max_size=20),
    }
    pre = pdp.Preprocessor(features).fit({"x": texts})
    assert_same_in_onnx(opened(pre, tmp_path), pre, {"x": texts})


def test_crosses_escape_their_separators(tmp_path):
    values = [None, "", "a", "\x1d", "\x1e", "\x1f", "a\x1fb", "\x1d\x1e\x1f\x1f", "b"]
    columns = dict(zip("xy", zip(*product(values, repeat=2), strict=True), strict=True))
    features = {
        "fitted": pdp.CrossFeature(columns=["x", "y"]),
        "hashed": pdp.CrossFeature(columns=["x", "y"], hash_buckets=2**40),
    }
    pre = pdp.Preprocessor(features).fit(columns)
    assert_same_in_onnx(opened(pre, tmp_path), pre, columns)


@pytest.mark.parametrize("punctuation", ["signs", "split", "remove", "keep", "tokens"])
def test_tokens_agree(punctuation, tmp_path):
    pieces = [*map(chr, range(128)), *"ÉéΣ日😀\u0301\xa0\x85", *[" ", "The", "a", "b", "it's"] * 20]
    texts = [*random_texts(pieces, 200, 17), None, "say <missing> it", " ", "!"]
    variants = [
        {"ascii_only": True},
        {"stop_words": "english", "min_word_length": 2, "ngrams": (2, 3)},
        {"lowercase": False, "ngrams": 2, "max_length": 5, "keep": "last"},
        {"analyzer": "char", "ngrams": (2, 3), "output": "padded", "max_length": 9},
        {"analyzer": "char_wb", "ngrams": (4, 5)},
        {"output": "tfidf", "norm": "l1", "max_size": 30},
    ]
    text = pdp.TextFeature(column="x", punctuation=punctuation)
    features = {str(index): replace(text, **own) for index, own in enumerate(variants)}
    pre = pdp.Preprocessor(features).fit({"x": texts})
    runtime = opened(pre, tmp_path)
    for own in (texts, [None], []):
        assert_same_in_onnx(runtime, pre, {"x": own})


# What these become depends on their neighbours: sigmas, marks, and parts that compose.
IN_CONTEXT = (
    "aAeEΣΣσΑ'._ \t\xa0\u2000\xad<=İßǅÅᾈ가각か"
    "\u0301\u0302\u0304\u0308\u0323\u0327\u0338\u0344\u0345\u05b4\u0915\u093c\u0958\u0cc2\u0cc6"
    "\u0cd5\u0dca\u0dcf\u0dd9\u0f73\u1100\u1161\u11a8\u212b\u302e\u3099"
    "\U00011099\U000110ba\U00010400\U0001d15e\U0001d165\U0002f800"
    # These are newer than Unicode 14, and so their classes and parts must not count.
    "\U0001e08f\U000105c9\U000105d2\u0307"
)


def test_text_from_all_planes_has_the_same_tokens(tmp_path):
    text = pdp.TextFeature(column="x", hash_buckets=2**40)
    features = {
        "default": text,
        "stripped": replace(text, strip_accents=True, punctuation="tokens"),
        "cased": replace(text, lowercase=False, punctuation="keep"),
        "removed": replace(text, punctuation="remove"),
    }
    pre = pdp.Preprocessor(features).fit({"x": ["a"]})
    runtime = opened(pre, tmp_path)
    letters = st.sampled_from(IN_CONTEXT) | st.characters(codec="utf-8")

    @given(st.lists(st.lists(letters, max_size=12).map("".join), min_size=1, max_size=20))
    def agree(texts):
        assert_same_in_onnx(runtime, pre, {"x": texts})

    agree()
    assert_same_in_onnx(runtime, pre, {"x": random_texts(IN_CONTEXT, 2000, 9)})


def test_every_character_that_changes_has_the_same_tokens(tmp_path):
    forms = [(c, unicodedata.normalize("NFD", c)) for c in map(chr, range(0x30000))]
    texts = [f"{c}Σ{parts}" for c, parts in forms if c.lower() != parts or c != parts]
    pre = pdp.Preprocessor({"x": pdp.TextFeature(punctuation="keep")}).fit({"x": texts})
    assert_same_in_onnx(opened(pre, tmp_path), pre, {"x": texts})


def test_text_that_is_not_utf8_fails_the_run(tmp_path):
    pdp.export(pdp.Preprocessor({"x": "text"}).fit({"x": ["a"]}), path := tmp_path / "model.onnx")
    for bad in (b"\xff", b"a\x80", b"\xc3", b"\xe0\x80\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"):
        # Python can feed only valid text, so the bytes go in as the input's default.
        model = load(path)
        model.graph.initializer.append(helper.make_tensor("x", TensorProto.STRING, [1], [bad]))
        save(model, tmp_path / "bad.onnx")
        with pytest.raises(Exception, match="Feature 'x': a text is not UTF-8"):
            session(tmp_path / "bad.onnx").run(None, {})


@pytest.mark.parametrize(
    "zones",
    [
        {},
        {"timezone": "Europe/Oslo"},
        {"timezone": "-03:30", "source_timezone": "Europe/Oslo"},
        {"timezone": "Europe/Oslo", "source_timezone": "UTC"},
    ],
    ids=str,
)
def test_dates_agree_in_every_part(zones, tmp_path):
    times = [datetime.min + timedelta(days=3651.3217 * i + 2) for i in range(1000)]
    times += [datetime(y, 12, 25) + timedelta(i) for y in (1899, 1999, 2020) for i in range(100)]
    # Clocks change on these days. The last two lie past the end of a zone's table.
    changes = [(2021, 3, 28), (2021, 10, 31), (2821, 3, 28), (9621, 10, 31)]
    times += [datetime(*day) + timedelta(minutes=30 * i) for day in changes for i in range(9)]
    times += [datetime.min, datetime.max, datetime(1969, 12, 31, 23, 59, 59, 999999)]
    cells = [None, *map(str, times), *(str(time.replace(tzinfo=UTC)) for time in times)]
    columns = {"at": cells, "from": cells[5:] + cells[:5]}
    parts = [part for part in PARTS if part != "since"]
    features = {
        "at": pdp.DateFeature(
            parts=parts, output="plain", scale=None, since="from", indicator=True, **zones
        ),
        "hour": pdp.DateFeature(column="at", parts="hour", output="id", **zones),
    }
    pre = pdp.Preprocessor(features).fit(columns)
    runtime = opened(pre, tmp_path)
    assert ("at.is_utc" in [given.name for given in runtime.get_inputs()]) == bool(zones)
    assert_same_in_onnx(runtime, pre, columns)


def test_a_time_out_of_range_fails_or_is_missing(tmp_path):
    columns = {"at": [datetime(2020, 1, 1)]}
    nanoseconds = {"at.microseconds": np.array(columns["at"], "datetime64[ns]").astype(np.int64)}
    pre = pdp.Preprocessor({"at": pdp.DateFeature()}).fit(columns)
    with pytest.raises(Exception, match="Feature 'at': a time in microseconds is outside"):
        opened(pre, tmp_path).run(None, nanoseconds)
    pre = pdp.Preprocessor({"at": pdp.DateFeature(errors="missing", indicator=True)}).fit(columns)
    (dense,) = opened(pre, tmp_path).run(None, nanoseconds)
    assert dense.tolist() == pre({"at": [None]}).dense.tolist()


def test_imports_from_kdp_export_unless_they_run_python(tmp_path):
    models = Path(__file__).parents[1] / "kdp" / "models"
    rows = json.loads((models / "rows.json").read_text())
    for name in ("attention", "bags", "chains"):
        pre = pdp.from_kdp(models / name).preprocessor
        assert_same_in_onnx(opened(pre, tmp_path), pre, rows)
    with pytest.raises(pdp.PdpError, match=r"Feature 'shop' cannot be exported.*Python"):
        opened(pdp.from_kdp(models / "hashing").preprocessor, tmp_path)


def test_a_python_tokenizer_is_refused_by_name(tmp_path):
    pre = pdp.Preprocessor({"x": pdp.TextFeature(tokenizer=str.split)}).fit({"x": ["a b"]})
    with pytest.raises(pdp.PdpError, match=r"Feature 'x'.*Python function"):
        opened(pre, tmp_path)


def test_a_step_without_an_onnx_form_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.delitem(STEPS, "trim")
    with pytest.raises(pdp.PdpError, match=r"Feature 'tags'.*'trim'.*inputs='batch'"):
        pdp.export(orders_preprocessor(), tmp_path / "model.onnx")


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
    assert_same_in_onnx(runtime, pre, {"n": [2, None, 5]})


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
        "id": pdp.PassthroughFeature(column="price", impute=0),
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
