"""What any release saved opens, whole, in this one."""

import json

import pytest
import torch
from safetensors.torch import load_file

import pdp
from pdp.features.kinds import BUILT_IN
from pdp.file_format import FORMAT_VERSION
from tests.saved.write import FOLDER, outputs


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_saved_files_give_their_outputs_and_fit_on(version):
    folder = FOLDER / f"v{version}"
    pre, model = pdp.load(folder / "preprocessor.pdp"), pdp.load(folder / "model.pdp")
    rows = json.loads((folder / "rows.json").read_text())
    expected = load_file(folder / "outputs.safetensors")
    torch.testing.assert_close(outputs(pre, model, rows), expected, rtol=1e-4, atol=1e-5)
    before = pre.vocabulary("word")
    assert pre.partial_fit(rows | {"word": ["new"] * len(rows["x"])}).vocabulary("word") == {
        **before,
        "new": pre.schema["word"].cardinality - 1,
    }


def test_the_newest_file_has_every_kind():
    pre = pdp.load(FOLDER / f"v{FORMAT_VERSION}" / "preprocessor.pdp")
    assert {feature.kind for feature in pre.features.values()} == set(BUILT_IN)
