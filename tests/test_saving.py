import json
import os
import random

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

import pdp
from pdp import file_format
from tests.helpers import assert_same

DATA = {"n": [1.0, 2.0, 5.0], "c": ["a", "b", "a key that is long"], "y": ["u", "v", "u"]}
FEATURES = {"n": "numerical", "c": "categorical", "bin": pdp.NumericalFeature(column="n", bins=6)}


@pytest.fixture(scope="module")
def pre():
    return pdp.Preprocessor(FEATURES, label="y").fit(DATA)


@pytest.fixture
def path(pre, tmp_path):
    pre.save(tmp_path / "model.pdp")
    return tmp_path / "model.pdp"


def test_the_file_is_safetensors_with_a_version(path):
    with safe_open(path, "pt") as file:
        assert json.loads(file.metadata()["pdp"])["format_version"] == 1


def test_a_loaded_preprocessor_can_be_refitted(pre, path):
    assert_same(pdp.load(str(path)).fit(DATA)(DATA), pre(DATA))


def test_a_truncated_file_is_refused(path):
    whole = path.read_bytes()
    for size in (0, 5, 8, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(pdp.PdpError, match=r"Cannot load .*model\.pdp: it is cut short"):
            pdp.load(path)


def test_any_altered_byte_is_noticed(pre, path):
    whole, rng = path.read_bytes(), random.Random(0)
    for place in rng.sample(range(len(whole)), 300):
        changed = bytearray(whole)
        changed[place] ^= 1 << rng.randrange(8)
        path.write_bytes(changed)
        with pytest.raises(pdp.PdpError, match="Cannot load"):
            pdp.load(path)


def test_a_newer_format_asks_for_an_upgrade(pre, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(file_format.container, "FORMAT_VERSION", 99)
        pre.save(path)
    with pytest.raises(pdp.PdpError, match=r"format version 99.*Upgrade pdp"):
        pdp.load(path)


def test_other_files_are_named(tmp_path):
    with pytest.raises(pdp.PdpError, match="no such file"):
        pdp.load(tmp_path / "absent.pdp")
    save_file({"w": torch.ones(1)}, tmp_path / "weights")
    with pytest.raises(pdp.PdpError, match="pdp did not write it"):
        pdp.load(tmp_path / "weights")


@pytest.mark.parametrize("name", ["slots", "key_offsets", "key_data", "offsets", "plan"])
def test_what_kernels_index_with_is_validated_behind_a_good_checksum(name, path):
    saved = file_format.read(path)
    key = next(key for key in saved.tensors if key.endswith("." + name))
    saved.tensors[key] = saved.tensors[key] + 100
    file_format.write(path, saved)
    with pytest.raises(pdp.PdpError, match="Cannot load"):
        pdp.load(path)


def test_a_failed_save_leaves_the_old_file_whole(pre, path, monkeypatch):
    before = path.read_bytes()

    def full_disk(tensors, scratch, metadata):
        scratch.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(file_format.container, "save_file", full_disk)
    with pytest.raises(pdp.PdpError, match=r"No space left.*unchanged"):
        pre.save(path)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_saving_keeps_a_link_and_the_files_rights(pre, path, tmp_path):
    path.chmod(0o640)
    (tmp_path / "latest").symlink_to(path)
    pre.save(tmp_path / "latest")
    assert (tmp_path / "latest").is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640


def test_a_mapped_model_outlives_a_save_over_its_file(tmp_path):
    data = {"c": torch.arange(300_000)}
    pdp.Preprocessor({"c": "categorical"}).fit(data).save(tmp_path / "m")
    loaded = pdp.load(tmp_path / "m")
    pdp.Preprocessor({"c": "categorical"}).fit({"c": [1]}).save(tmp_path / "m")
    assert torch.equal(loaded(data)["c"], data["c"] + 3)


def test_a_twin_takes_the_state_and_keeps_its_device(pre):
    twin = pdp.Preprocessor().to("meta")
    twin.load_state_dict(pre.state_dict())
    assert twin(DATA).ids.device.type == "meta"
    assert twin.schema == pre.schema


@pytest.mark.parametrize(
    "twin",
    [
        pdp.Preprocessor({**FEATURES, "n": pdp.NumericalFeature(scale=None)}, label="y"),
        pdp.Preprocessor({"n": "numerical"}, label="y"),
        pdp.Preprocessor(dict(reversed(FEATURES.items())), label="y"),
        pdp.Preprocessor(FEATURES, label="other"),
    ],
)
def test_the_state_of_other_features_is_refused(pre, twin):
    with pytest.raises(pdp.PdpError, match="Cannot load this state_dict: its"):
        twin.load_state_dict(pre.state_dict())
