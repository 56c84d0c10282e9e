"""One small compiled model, from Python and from the C++ example."""

import copy
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch._inductor.config
from torch.testing import assert_close

import pdp
from pdp.ops import library
from tests.export.helpers import Classifier, orders, orders_preprocessor, samples

EXAMPLE = Path(__file__).parents[2] / "examples" / "cpp"
KEY = 'ends a raw string in C++: )"'


class Keyed(Classifier):
    def forward(self, rows):
        return {KEY: super().forward(rows)}


@pytest.fixture(scope="module")
def model():
    cities = pdp.Join({"city": ["Oslo", "Łódź"], "size": [0.7, 0.6]}, on="city")
    features = orders_preprocessor().features | {"size": "numerical"}
    return Keyed(pdp.Preprocessor(features, joins=[cities]).fit(orders()), numbers=None).eval()


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    """Holds the compiled model and the example program, which are built side by side."""
    folder = tmp_path_factory.mktemp("compiled")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    def build():
        root = f"-DTORCH_ROOT={Path(torch.__file__).parent}"
        for arguments in (["-S", EXAMPLE, "-B", folder, "-G", "Ninja", root], ["--build", folder]):
            subprocess.run(["cmake", *arguments], check=True, env=os.environ | {"PATH": path})

    # Probing each instruction set and precompiling headers pay off only over many models.
    quick = {"cpp.vec_isa_ok": False, "aot_inductor.precompile_headers": False}
    with ThreadPoolExecutor(1) as pool, torch._inductor.config.patch(quick):
        built = pool.submit(build)
        pdp.export(model, folder / "model.pt2", format="aotinductor")
        built.result()
    return folder


def predict(folder, columns, **environment):
    def cell(value):
        return "|".join(value) if isinstance(value, list) else "" if value is None else str(value)

    lines = [columns, *zip(*columns.values(), strict=True)]
    return subprocess.run(
        [folder / "predict", library.PATH, folder / "model.pt2"],
        input="".join("\t".join(map(cell, line)) + "\n" for line in lines),
        capture_output=True,
        encoding="utf-8",
        env=environment,
    )


def test_it_equals_eager_at_any_size_and_from_many_threads(model, folder):
    loaded, inputs = pdp.load(folder / "model.pt2"), samples(orders())
    inputs.append({"price": None, "city": None, "tags": None})
    assert loaded.format == "aotinductor"
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(loaded, inputs * 20)), list(map(model, inputs)) * 20)
    with pytest.raises(pdp.PdpError, match="Column 'price', row 0: -1 is not positive"):
        loaded({"price": -1, "city": "Oslo", "tags": []})


@pytest.mark.parametrize("rows", [1, 13])
def test_the_cpp_example_equals_eager(model, folder, rows):
    columns = orders(rows)
    columns["city"] = [city or None for city in columns["city"]]
    done = predict(folder, columns)
    assert done.returncode == 0, done.stderr
    found = torch.tensor(list(map(float, done.stdout.split())))
    assert_close(found, model(columns)[KEY].flatten())


def test_the_cpp_example_reports_bad_rows(folder):
    done = predict(folder, {"price": [-1], "city": ["Oslo"], "tags": [[]]})
    assert (done.returncode, "-1 is not positive" in done.stderr) == (1, True)
    assert predict(folder, {"price": [1]}).stderr == "No column 'city'.\n"


@pytest.mark.skipif(sys.platform != "linux", reason="asks the GNU loader")
def test_the_cpp_example_loads_no_python(folder):
    lines = predict(folder, orders(1), LD_DEBUG="libs").stderr.splitlines()
    names = [Path(line.split()[-1]).name for line in lines if "calling init:" in line]
    assert "libpdp.so" in names
    assert not [name for name in names if "python" in name]


def test_a_compiled_model_takes_a_new_side_table(model, folder):
    cities = {"city": ["Rio de Janeiro", "Bergen", "Oslo"], "size": [6.2, 0.3, 0.8]}
    served, twin = pdp.load(folder / "model.pt2").refresh("city", cities), copy.deepcopy(model)
    twin.preprocessor.refresh("city", cities)
    assert_close(served(orders()), twin(orders()))
    assert not torch.allclose(served(orders())[KEY], model(orders())[KEY])
