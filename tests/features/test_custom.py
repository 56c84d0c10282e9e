"""Feature kinds that a user writes."""

import dataclasses
import subprocess
import sys

import pytest
import torch

import pdp
from pdp.features.base import REGISTERED
from tests.features.custom_kinds import Centered, Longest, Sizes
from tests.helpers import assert_same, fitted


@pytest.fixture(autouse=True)
def forget_kinds():
    before = set(REGISTERED)
    yield
    for kind in set(REGISTERED) - before:
        if kind.startswith("made"):
            del REGISTERED[kind]


def made(**methods):
    methods = {"transform": lambda self, state, values: values} | methods
    return type("Made", (pdp.CustomFeature,), methods, kind="made")()


def test_statistics_merge_and_missing_values_become_zero():
    pre = fitted(Centered(factor=2), [1, None]).partial_fit({"x": [2, 6]})
    batch = pre({"x": [4, None, float("inf"), 1e300]})
    assert batch.dense[:, 0].tolist() == [2, 0, 0, torch.finfo(torch.float32).max]
    assert pre.statistics("x") == {"mean": 3}
    assert pre.inverse_transform(batch)["x"][:2] == [4, 3]


def test_ids_follow_the_merged_statistic():
    pre = fitted(Longest(), ["abc"]).partial_fit({"x": ["a"]})
    assert pre.schema["x"].cardinality == 6
    assert pre({"x": [None, "", "é", "abcdef"]})["x"].tolist() == [1, 1, 4, 5]
    assert pre.inverse_transform(pre({"x": "a"})) == {}


def test_a_kind_without_a_statistic_needs_no_fit():
    pre = pdp.Preprocessor({"x": {"kind": "test_sizes", "lists": ["a", "b"]}})
    assert pre({"a": ["p"], "b": [1, 2]}).dense.tolist() == [[1, 0.5]]
    assert pre.schema.dense_columns == ("x.count", "x.ratio")


def test_options_are_frozen_and_checked():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Centered().factor = 3
    with pytest.raises(pdp.PdpError, match="Did you mean 'factor'"):
        Centered(facter=3)
    with pytest.raises(pdp.PdpError, match="Nothing else can be saved"):
        fitted(Centered(factor=len), [1])
    assert repr(Sizes(lists=["a", "b"])) == "Sizes(lists=('a', 'b'))"


def test_a_kind_needs_a_name_of_its_own():
    class Nameless(Centered):
        pass

    with pytest.raises(pdp.PdpError, match="needs a name"):
        Nameless()
    for kind, message in [("Date", "built in"), ("test_centered", "taken"), (3, "must be text")]:
        with pytest.raises(pdp.PdpError, match=message):
            type("Other", (pdp.CustomFeature,), {}, kind=kind)


def test_a_new_process_loads_it_once_the_class_is_imported(tmp_path, request):
    fitted(Centered(factor=2), [1, 3]).save(tmp_path / "a.pdp")
    script = f"""
import pdp
try:
    pdp.load({str(tmp_path / "a.pdp")!r})
except pdp.PdpError as error:
    print(error)
import tests.features.custom_kinds
print(pdp.load({str(tmp_path / "a.pdp")!r})({{"x": 5}}).dense.item())
"""
    command = [sys.executable, "-c", script]
    run = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert "import the module that defines it" in run.stdout, run.stderr
    assert run.stdout.endswith("6.0\n")


def test_torch_operations_export():
    data = {"x": [1.0, None, 4.0], "word": ["a", "bcd", None]}
    pre = pdp.Preprocessor({"x": Centered(), "word": Longest()}).fit(data)
    program = torch.export.export(pre, pre.pack(data)).module()
    other = {"x": [7.0, 8.0, None], "word": [None, "abcd", ""]}
    assert_same(program(*pre.pack(other)), pre(other))


def test_python_in_a_transform_is_named_at_export():
    pre = fitted(made(transform=lambda self, state, x: torch.from_numpy(x.numpy() + 1)), [1])
    assert pre({"x": 1}).dense.item() == 2
    with pytest.raises(pdp.PdpError, match="'x' cannot be exported"):
        torch.export.export(pre, pre.pack({"x": [1, 2]}))


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"reads": lambda self, column: {column: "float"}}, "Made.reads must return"),
        ({"summarize": lambda self, x: {"n": 3}}, "Made.summarize must return a dict of tensors"),
        ({"transform": lambda self, state, x: x.tolist()}, "Made.transform must return"),
        ({"transform": lambda self, state, x: x[:1]}, r"for 2 row\(s\), but gave .* \[1\]"),
        ({"transform": lambda self, state, x: x * x[:, None]}, "of one width"),
        ({"column_names": lambda self, state: ["a", "b"]}, "1 different names"),
        ({"cardinality": lambda self, state: 0}, "a positive int"),
        ({"cardinality": lambda self, state: 3}, "integer ids"),
        (
            {"cardinality": lambda self, state: 3, "transform": lambda self, state, x: x.long()},
            "'x', row 1: Made gave the id 5, outside 0 to 2",
        ),
    ],
)
def test_what_the_methods_return_is_checked(methods, message):
    with pytest.raises(pdp.PdpError, match=message):
        fitted(made(**methods), [1, 5])({"x": [1, 5]})


def test_an_error_in_a_transform_names_the_feature():
    with pytest.raises(KeyError) as caught:
        fitted(made(transform=lambda self, state, x: state["absent"]), [1])
    assert "feature 'x'" in caught.value.__notes__[0]


def test_an_option_may_be_called_lower():
    def transform(self, state, values):
        return values.clamp(min=self.lower)

    feature = made(__annotations__={"lower": float}, lower=2.0, transform=transform)
    assert fitted(feature, [1])({"x": [1, 3]}).dense.tolist() == [[2], [3]]


@pytest.mark.parametrize("name", ["kind", "options", "reads", "merge"])
def test_an_option_cannot_take_the_name_of_a_member(name):
    with pytest.raises(pdp.PdpError, match=f"member '{name}'"):
        made(__annotations__={name: str})
