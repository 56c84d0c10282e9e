"""The examples and the quality benchmark run, and their models learn."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks import quality


def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))["main"]


@pytest.mark.parametrize("tables", [[], ["--torchrec"]])
def test_the_click_model_matches_items_to_histories(tables):
    if tables:
        pytest.importorskip("torchrec")
    assert example("click_model")(["--rows", "20000", *tables]) > 0.78


def test_the_lightning_model_serves_from_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monthly, yearly = example("lightning_model")(["--rows", "10000", "--epochs", "2"])
    assert yearly < 0.2 < 0.8 < monthly


def test_the_quality_benchmark_scores_each_method(tmp_path, capsys, monkeypatch):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": rng.normal(40, 9, 1000), "job": rng.choice(["a", "b"], 1000)})
    rows = rows.assign(duration=1, y=np.where(rows.age > 40, "yes", "no"))
    rows.to_csv(tmp_path / "bank.csv", sep=";", index=False)
    monkeypatch.setattr(quality, "MOST_EPOCHS", 15)
    quality.main([str(tmp_path), "--only", "bank", "--seeds", "1"])
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "| AUC |" in line)
    scores = [float(cell.split("±")[0]) for cell in line.split("|")[3:-1]]
    assert len(scores) == 3 and min(scores) > 0.95
    with pytest.raises(SystemExit):
        quality.main([str(tmp_path)])
    assert "adult.data is missing" in capsys.readouterr().err
