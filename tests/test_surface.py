"""The public names are a promise. `python -m tests.test_surface` prints them for surface.txt."""

import ast
import dataclasses
import enum
import inspect
import re
import subprocess
import sys
from pathlib import Path

import typer.main

import pdp
from pdp.cli import app
from pdp.inference import read_spec
from pdp.inspection.columns import Report
from pdp.inspection.drift import Drift
from pdp.integrations.lightning import DataModule
from pdp.pipeline.stream import Stream
from pdp.schema import Output
from pdp.serving import ExportedModel

ROOT = Path(__file__).parent.parent
# Users meet these through the docs or as results, though pdp does not export them.
RETURNED = (Output, Stream, Report, Drift, ExportedModel, DataModule)


def signature(function):
    found = inspect.signature(function)
    parameters = [
        p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"
    ]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def members(kind):
    """The public members that pdp's own classes define."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("pdp.")]
    if dataclasses.is_dataclass(kind) and hasattr(kind, "stage"):
        # A spec promises its options. Its methods serve the pipeline, except for a user's own kind.
        own = [kind] if kind is pdp.CustomFeature else []
    names = {name for base in own for name in vars(base) if not name.startswith("_")}
    hooks = {"extra_repr", "get_extra_state", "set_extra_state", "stage"}
    return sorted(names - hooks - set(getattr(kind, "__dataclass_fields__", ())))


def lines_of(name, value):
    if not inspect.isclass(value):
        yield name + signature(value)
    elif issubclass(value, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in value)
    else:
        yield name if issubclass(value, Exception) else name + signature(value.__init__)
        for member in members(value):
            found = getattr(value, member)
            yield f"{name}.{member}{signature(found) if inspect.isroutine(found) else ''}"


def public():
    yield from ((f"{kind.__module__}.{kind.__name__}", kind) for kind in RETURNED)
    yield "pdp.inference.read_spec", read_spec
    for module in (pdp, pdp.nn, pdp.nn.series):
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                yield f"{module.__name__}.{name}", value


def surface():
    lines = [line for name, value in public() for line in lines_of(name, value)]
    for name, command in typer.main.get_command(app).commands.items():
        lines += [f"$ pdp {name} {' '.join(option.opts)}" for option in command.params]
    return lines


def test_the_surface_is_as_pinned():
    assert surface() == (ROOT / "tests/surface.txt").read_text().splitlines()


def test_type_checkers_see_the_same_names():
    stub = ast.parse(Path(pdp.__file__).with_suffix(".pyi").read_text())
    homes = {a.name: node.module for node in stub.body for a in getattr(node, "names", ())}
    assert homes == {**pdp._HOMES, "nn": "pdp"}
    assert dir(pdp) == sorted([*homes, "__version__"])


def test_the_reference_has_every_name():
    documented = re.findall(r"^::: (\S+)", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert {re.sub(r"(?<=series)\..*", "", name) for name, _ in public()} <= set(documented)


def test_importing_registers_the_operators_and_imports_no_extra():
    script = """
import sys, pdp, torch
assert torch.ops.pdp.lookup
[getattr(pdp, name) for name in pdp.__all__]
extras = {"ray", "lightning", "onnx", "h5py", "pandas", "polars", "torchrec", "rich", "typer"}
assert not extras & set(sys.modules), extras & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


if __name__ == "__main__":
    print(*surface(), sep="\n")
