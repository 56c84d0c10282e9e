"""What any release saved opens, whole, in this one."""

import json
import math
from functools import cache

import pytest
import torch
from safetensors.torch import load_file

import pdp
from tests.saved import readers
from tests.saved.write import FOLDER, current_version, outputs

VERSIONS = sorted(FOLDER.glob("v[0-9]*"))
expected = cache(readers.expected)


def differences(found, wanted, place):
    """Names each value that differs. Dicts may have gained keys, and floats may round otherwise."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        for key in wanted:
            yield from differences(found.get(key, "<absent>"), wanted[key], f"{place}.{key}")
    elif isinstance(wanted, list) and isinstance(found, list) and len(found) == len(wanted):
        for at, pair in enumerate(zip(found, wanted, strict=True)):
            yield from differences(*pair, f"{place}[{at}]")
    elif isinstance(wanted, float) and isinstance(found, float):
        if not math.isclose(found, wanted, rel_tol=1e-5, abs_tol=5e-6):
            yield f"{place}: {found!r}, expected {wanted!r}"
    elif found != wanted:
        yield f"{place}: {found!r:.200}, expected {wanted!r:.200}"


@pytest.mark.parametrize(
    ("folder", "case"),
    [
        pytest.param(version / "cases", case, id=f"{version.name}-{case}")
        for version in VERSIONS
        for case in expected(version / "cases")
    ],
)
def test_a_saved_file_gives_what_it_gave_when_it_was_written(folder, case):
    found = list(differences(readers.READERS[case](folder), expected(folder)[case], case))
    assert not found, f"{len(found)} values differ:\n" + "\n".join(found[:30])


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_saved_files_give_their_outputs_and_fit_on(folder):
    pre, model = pdp.load(folder / "preprocessor.pdp"), pdp.load(folder / "model.pdp")
    rows = json.loads((folder / "rows.json").read_text())
    wanted = load_file(folder / "outputs.safetensors")
    torch.testing.assert_close(outputs(pre, model, rows), wanted, rtol=1e-4, atol=1e-5)
    before = pre.vocabulary("word")
    assert pre.partial_fit(rows | {"word": ["new"] * len(rows["x"])}).vocabulary("word") == {
        **before,
        "new": pre.schema["word"].cardinality - 1,
    }


@pytest.mark.parametrize("folder", [v for v in VERSIONS if v.name != "v1"], ids=lambda v: v.name)
def test_saved_predictors_predict_the_same(folder):
    rows = json.loads((folder / "rows.json").read_text())
    for label, wanted in load_file(folder / "predictions.safetensors").items():
        found = pdp.load(folder / f"predictor_{label}.pdp")(rows)
        torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-5)


def test_every_format_version_has_its_files():
    wanted = {f"v{version}" for version in range(1, current_version() + 1)}
    assert {folder.name for folder in VERSIONS} == wanted


def test_the_newest_file_has_every_kind():
    pre = pdp.load(FOLDER / f"v{current_version()}" / "preprocessor.pdp")
    kinds = {name for name in pdp.__all__ if name.endswith("Feature")} - {"CustomFeature"}
    assert {type(feature).__name__ for feature in pre.features.values()} == kinds
