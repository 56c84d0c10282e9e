import json
import os
import random
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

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
        assert json.loads(file.metadata()["pdp"])["format_version"] == 2


def test_tensors_are_keyed_by_the_name_of_their_feature(path):
    owners = {name.rsplit("/", 2)[0] for name in load_file(path)} - {"spec"}
    assert owners == {"features/n", "features/c", "features/bin", "labels/y"}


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


@pytest.mark.parametrize("name", ["slots", "key_offsets", "key_data"])
def test_what_kernels_index_with_is_validated_behind_a_good_checksum(name, path):
    saved = file_format.read(path)
    key = next(key for key in saved.tensors if key.endswith("/" + name))
    saved.tensors[key] = saved.tensors[key] + 100
    file_format.write(path, saved)
    with pytest.raises(pdp.PdpError, match="Cannot load"):
        pdp.load(path)


def test_offsets_are_checked_before_a_one_hot_feature_reads_its_keys(tmp_path):
    path = tmp_path / "model.pdp"
    pdp.Preprocessor({"c": pdp.CategoricalFeature(output="one_hot")}).fit(DATA).save(path)
    saved = file_format.read(path)
    saved.tensors["features/c/vocabulary/key_offsets"][1] = 2**31 - 1
    file_format.write(path, saved)
    with pytest.raises(pdp.PdpError, match="key_offsets"):
        pdp.load(path)


def test_a_failed_save_leaves_the_old_file_whole(pre, path, monkeypatch):
    before = path.read_bytes()

    def full_disk(tensors, scratch, metadata):
        scratch.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(file_format.tensor_file, "save_file", full_disk)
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


def test_a_loaded_preprocessor_does_not_depend_on_its_file(path, tmp_path):
    data = {"c": torch.arange(300_000)}
    pdp.Preprocessor({"c": "categorical"}).fit(data).save(tmp_path / "m")
    loaded = pdp.load(tmp_path / "m")
    (tmp_path / "m").write_bytes(path.read_bytes())
    assert torch.equal(loaded(data)["c"], data["c"] + 3)


def test_a_loaded_model_keeps_the_weights_that_were_read_without_a_copy(tmp_path, monkeypatch):
    model = pdp.PreprocessingModel(FEATURES).fit(DATA).eval()
    model.save(tmp_path / "m")
    saved = file_format.read(tmp_path / "m")
    monkeypatch.setattr(file_format, "read", lambda path: saved)
    loaded = pdp.load(tmp_path / "m")
    read = {tensor.data_ptr() for tensor in saved.tensors.values()}
    assert all(weight.data_ptr() in read and weight.requires_grad for weight in loaded.parameters())
    assert torch.equal(loaded(DATA), model(DATA))


def test_a_file_that_shrinks_while_it_loads_is_refused(tmp_path, monkeypatch):
    pdp.Preprocessor({"c": "categorical"}).fit({"c": torch.arange(9000)}).save(tmp_path / "m")
    allocate = file_format.tensor_file._fill

    def truncating(*arguments):
        os.truncate(tmp_path / "m", 20_000)
        return allocate(*arguments)

    monkeypatch.setattr(file_format.tensor_file, "_fill", truncating)
    with pytest.raises(pdp.FileError, match="cut short"):
        pdp.load(tmp_path / "m")


def test_tensors_are_read_as_safetensors_reads_them(tmp_path):
    grid = torch.arange(12).reshape(3, 4)
    tensors = {str(dtype): grid.to(dtype).t() for dtype in file_format.tensor_file._DTYPES.values()}
    tensors |= {"whole": grid, "shared": grid[1], "scalar": grid[2, 1], "empty": torch.ones(0, 3)}
    file_format.write(tmp_path / "m", file_format.Saved("Test", {}, tensors))
    with torch.device("meta"):
        ours = file_format.read(tmp_path / "m").tensors
    for found in (ours, load_file(tmp_path / "m")):
        torch.testing.assert_close(found, tensors, rtol=0, atol=0)


def test_a_forked_child_saves_and_loads(tmp_path):
    script = """
import os, signal, sys, torch, pdp
from pdp import file_format
torch.set_num_threads(2)
large = torch.ones(1000, 600)
saved = file_format.Saved("Test", {}, {"whole": large, "shared": large, "strided": large.t()})
file_format.write(sys.argv[1], saved)
if os.fork() == 0:
    signal.alarm(20)
    file_format.write(sys.argv[1], saved)
    os._exit(int(file_format.read(sys.argv[1]).tensors["strided"].numpy().sum() != 600_000))
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "m"], check=True)


def test_a_pipe_is_not_replaced(pre, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    for name in ("pipe", "link"):
        with pytest.raises(pdp.FileError, match="a pipe or a device"):
            pre.save(tmp_path / name)
    assert stat.S_ISFIFO((tmp_path / "link").stat().st_mode)


@pytest.mark.parametrize("data", ["a.csv", ".", "*.csv"])
def test_nothing_is_written_over_the_data_it_came_from(data, tmp_path, monkeypatch):
    folder, text = tmp_path / "run[1]", "x\n1.5\n2.5\n"
    folder.mkdir()
    (folder / "a.csv").write_text(text)
    monkeypatch.chdir(folder)
    pre = pdp.Preprocessor({"x": "numerical"}).fit(data)
    streamed = pdp.Preprocessor({"x": "numerical"}).fit({"x": [1]}).stream()
    streamed(data)
    writers = [
        pre.save,
        pre.stream().save,
        streamed.save,
        lambda path: pdp.export(pre, path, format="torch_export"),
        pdp.Preprocessor().fit({"x": [0.5, 1]}).partial_fit(data).save,
        pdp.PreprocessingModel().fit(data).save,
        pdp.PreprocessingModel().fit(data).diagram,
        pdp.inspect(data).save,
        pdp.inspect(data).save,
        pdp.inspect(data, against=pre).save,
    ]
    monkeypatch.chdir(tmp_path)
    links = [
        "a.pdp",
        "s.pdp",
        "t.pdp",
        "a.pt2",
        "b.pdp",
        "c.pdp",
        "a.svg",
        "a.html",
        "a.toml",
        "b.html",
    ]
    for write, link in zip(writers, links, strict=True):
        Path(link).symlink_to(folder / "a.csv")
        with pytest.raises(pdp.FileError, match="already used as part of the data"):
            write(link)
    assert (folder / "a.csv").read_text() == text
    (folder / "a.csv").unlink()
    pre.save("gone.pdp")
    pdp.load("gone.pdp").save("gone.pdp")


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
