"""Trains with Lightning, then predicts raw rows from the checkpoint alone.

    python examples/lightning_model.py

Needs the ``lightning`` extra. The customers are made up; only their plan and their calls to
support bear on whether they leave.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import pdp
from pdp.integrations.lightning import DataModule

TOKEN_DIM = 16


def make_customers(rows: int, seed: int) -> pa.Table:
    rng = np.random.default_rng(seed)
    plan, calls = rng.choice(["monthly", "yearly"], rows), rng.poisson(2, rows)
    odds = np.exp(np.where(plan == "monthly", 2.5, 0.2) * calls - 4)
    return pa.table(
        {
            "plan": plan,
            "calls": calls,
            "spend": rng.lognormal(4, 1, rows),
            "region": rng.choice(["north", "south", "east", "west"], rows),
            "left": (rng.random(rows) < odds / (1 + odds)).astype(np.float32),
        }
    )


class Churn(lightning.LightningModule):
    """The head takes the mean token, so it can be made before the features are known."""

    def __init__(self) -> None:
        super().__init__()
        self.inputs = pdp.PreprocessingModel(
            label="left",
            output="tokens",
            token_dim=TOKEN_DIM,
            blocks=[pdp.nn.VariableSelection(), pdp.nn.TransformerBlock(heads=2)],
        )
        self.head = nn.Linear(TOKEN_DIM, 1)

    def forward(self, data: Any) -> Tensor:
        return self.head(self.inputs(data).mean(1)).squeeze(1)

    def training_step(self, batch: pdp.Batch) -> Tensor:
        return F.binary_cross_entropy_with_logits(self(batch), batch.labels)

    def validation_step(self, batch: pdp.Batch) -> None:
        accuracy = ((self(batch) > 0) == batch.labels).float().mean()
        self.log("accuracy", accuracy, batch_size=len(batch), prog_bar=True, sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=3e-3)


def main(arguments: list[str] | None = None) -> list[float]:
    parser = argparse.ArgumentParser(description="Trains a churn model with Lightning.")
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args(arguments)
    torch.manual_seed(0)
    train, validation = make_customers(options.rows, seed=0), make_customers(2000, seed=1)

    model = Churn()
    print(model.inputs.fit(train))
    data = DataModule(model.inputs.preprocessor, train, val=validation, batch_size=256)
    trainer = lightning.Trainer(
        max_epochs=options.epochs, devices=1, logger=False, enable_checkpointing=False
    )
    trainer.fit(model, data)
    for name, share in model.inputs.feature_importances(validation).items():
        print(f"importance of {name}: {share:.2f}")

    # The checkpoint holds the fit as well as the weights, so a new, unfitted Churn takes it.
    with tempfile.TemporaryDirectory() as folder:
        trainer.save_checkpoint(Path(folder, "churn.ckpt"))
        served = Churn.load_from_checkpoint(Path(folder, "churn.ckpt")).eval()
    rows = [
        {"plan": plan, "calls": 4, "spend": 60.0, "region": None} for plan in ("monthly", "yearly")
    ]
    chances = served(rows).sigmoid().tolist()
    for row, chance in zip(rows, chances, strict=True):
        print(f"{row} leaves with probability {chance:.2f}")
    return chances


if __name__ == "__main__":
    main()
