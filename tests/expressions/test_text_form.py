"""The text of an expression is parsed, and never run."""

import datetime as dt
import pickle

import pytest

import pdp
from pdp import col, lit, when
from pdp.cli import main
from pdp.inference import read_spec

A, B = col("a"), col("b")


def spec(text):
    return pdp.CategoricalFeature(column={"expression": text})


@pytest.mark.parametrize(
    ("text", "expression"),
    [
        ("a / b  # per unit", A / B),
        ("\n  a - (b - 1)\n  + -2 ** a", A - (B - 1) + -(lit(2) ** A)),
        ("(-2) ** (a ** b) ** -0.5", lit(-2) ** (A**B) ** -0.5),
        ("a > 1 and not b or a in [1, 2]", (A > 1) & ~B | A.is_in([1, 2])),
        ("a not in ('x',)", ~A.is_in(["x"])),
        ("pdp.col('unit price').cast(int)", col("unit price").cast(int)),
        ("when(a).then('b').otherwise(lit('b'))", when(A).then(B).otherwise(lit("b"))),
        ("a < date(2024, 1, 31)", dt.date(2024, 1, 31) > A),
        ("a.mean().over(b, 'c')", A.mean().over(["b", "c"])),
        ("distance(a, b, 1, feature('c'))", pdp.distance("a", "b", 1, pdp.feature("c"))),
        (r"""a.str.contains("\\d'\"\n")""", A.str.contains("\\d'\"\n")),
    ],
)
def test_text_means_what_python_does(text, expression):
    own = pdp.CategoricalFeature(column=expression)
    assert spec(text) == own == spec(str(own.column)) == pickle.loads(pickle.dumps(own))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os')", "no function '__import__'"),
        ("a.__class__()", "no method '__class__'"),
        ("a._term", "must be called"),
        ("'{0}'.format(a)", "no method 'format'"),
        ("date(2024, 1, 1).today()", "no method 'today'"),
        ("a.str._call('x')", "no method '_call'"),
        ("(lambda: 1)()", "can call only functions and methods"),
        ("[x for x in a]", "cannot hold Python's ListComp"),
        ("a[0]", "cannot hold Python's Subscript"),
        ("a] + [b", "one expression"),
        ("a, b", "one expression"),
        ("", "one expression"),
        ("a +", "syntax is wrong"),
        ("a\0", "syntax is wrong"),
        ("1 < a < 2", "cannot chain"),
        ("sqrt(a)", r"as in price.sqrt\(\)"),
        ("a.sqr()", "Did you mean 'sqrt'"),
        ("a.round(1, 2)", "arguments of round are wrong"),
        ("date(2024, 13, 1)", "arguments of date are wrong"),
        ("a + 1j", "must be a number"),
        ("a + " + "9" * 30, "fit in 64 bits"),
        (3, "must be text"),
        *(
            pytest.param(text, "may nest 100 deep", id=text[:9])
            for text in (
                "(" * 5000 + "a" + ")" * 5000,
                "-" * 100_000 + "a",
                "a" + " + a" * 100_000,
                "a" + ".abs()" * 101,
                "a or " * 20_000 + "a",
                "b" * 2_000_000,
            )
        ),
    ],
)
def test_other_text_is_refused(text, message):
    with pytest.raises(pdp.OptionError, match=message):
        spec(text)


def test_the_deepest_expression_works():
    deep = pdp.PassthroughFeature(
        column={"expression": "a" + ".clip(0, 9).abs()" * 49}, dtype="int64"
    )
    assert pdp.Preprocessor({"it": deep})({"a": 12})["it"].tolist() == [9]


@pytest.mark.parametrize("suffix", [".toml", ".py"])
def test_spec_files_hold_expressions(suffix, tmp_path):
    features = {
        "ratio": pdp.NumericalFeature(column=A / B),
        "pair": pdp.CrossFeature(columns=["a", B.cast(str) + 'say "\\"']),
    }
    data = {"a": [1, 2, 3, 4], "b": [4, 4, 6, 7], "y": [1, 5, 2, 6]}
    label = {"high": pdp.ClassLabel(col("y") > 3)}
    pdp.inspect(data, features=features, label=label).save(file := tmp_path / f"spec{suffix}")
    pre = pdp.Preprocessor(**read_spec(file)).fit(data)
    assert pre.features == features
    assert pre(data).labels.tolist() == [0, 1, 0, 1]


def test_the_command_derives_features_and_labels(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = (f"{i * 1.5},{1 + i % 4},{'ab'[i % 2]}x,{i % 5}\n" for i in range(40))
    (tmp_path / "rows.csv").write_text("".join(["sales,count,shop,stars\n", *rows]))
    derived = ["price=sales / count", "first = shop.str.slice(0, 1)", "many:categorical=count >= 3"]
    flags = [f"--derive={text}" for text in (*derived, "liked=stars == 4")]
    with pytest.raises(SystemExit, match="0"):
        main(["fit", "rows.csv", "--label", "liked:class", *flags])
    pre = pdp.load("model.pdp")
    assert set(pre.features) == {"sales", "count", "shop", "price", "first", "many"}
    assert (set(pre.vocabulary("first")), set(pre.vocabulary("many"))) == (
        {"a", "b"},
        {True, False},
    )
    assert pre("rows.csv").labels.tolist() == [i % 5 == 4 for i in range(40)]
    with pytest.raises(SystemExit, match="1"):
        main(["fit", "rows.csv", "--derive", "count == 3"])
    assert "takes NAME=EXPRESSION" in capsys.readouterr().err
