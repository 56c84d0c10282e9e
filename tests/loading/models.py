from contextlib import contextmanager
from unittest import mock

import lightning
import torch

import pdp

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


class Recorder(lightning.LightningModule):
    """A small real model, sized by the fit, that notes the rows it is given."""

    def __init__(self):
        super().__init__()
        self.seen, self.validated = [], []

    def setup(self, stage):
        if not hasattr(self, "head"):
            torch.manual_seed(0)
            self.encoder = pdp.nn.Encoder(self.trainer.datamodule.preprocessor.schema, id_dropout=0)
            self.head = torch.nn.Linear(self.encoder.output_dim, 1)

    def training_step(self, batch):
        self.seen.append(batch["row"].tolist())
        return (self.head(self.encoder(batch))[:, 0] - batch.labels).square().mean()

    def validation_step(self, batch):
        self.validated += batch["row"].tolist()

    test_step = validation_step

    def predict_step(self, batch):
        return batch["row"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


@contextmanager
def counting_fits():
    fit = pdp.Preprocessor.fit
    with mock.patch.object(pdp.Preprocessor, "fit", autospec=True, side_effect=fit) as watched:
        yield watched.call_args_list
