import pytest
import torch
from sklearn.metrics import roc_auc_score

from examples import flights


def test_the_demo_reads_every_flight_and_learns(capsys):
    assert len(flights.read_flights()) == 336_776
    assert flights.main(epochs=2, rows=20_000) > 0.62
    assert "rows/s" in capsys.readouterr().out


def test_its_auc_is_scikit_learns():
    generator = torch.Generator().manual_seed(0)
    scores, labels = (torch.randint(n, (500,), generator=generator).float() for n in (9, 2))
    assert flights.auc(scores, labels) == pytest.approx(roc_auc_score(labels, scores))
