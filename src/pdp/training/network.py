"""The model that ``pdp.train`` makes: the mean of a few small networks."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from pdp.nn.encoder import Encoder
from pdp.nn.numbers import PiecewiseLinearEmbedding
from pdp.schema import Output, Schema
from pdp.tensors.batch import Batch

_LAYERS, _DROPOUT, _ID_DROPOUT = 3, 0.15, 0.05
_NUMBER_DIM = 6
_LARGEST_INPUT = 5.0


class Network(nn.Module):
    """An `Encoder`, a learned scale for each of its outputs, and an MLP.

    The scales let the network turn off useless inputs quickly, as in RealMLP (Holzmüller et al.,
    2024, "Better by Default").

    Args:
        schema: A fitted preprocessor's, with one label.
        width: Of the hidden layers.
        bins: The most bins in the embedding of a number.
    """

    center: Tensor
    spread: Tensor

    def __init__(self, schema: Schema, *, width: int, bins: int) -> None:
        super().__init__()
        self.options = {"width": width, "bins": bins}
        tables = (o for o in schema if o.cardinality is not None and not o.passthrough)
        self.encoder = Encoder(
            schema,
            numbers=PiecewiseLinearEmbedding(dim=_NUMBER_DIM, bins=bins),
            embedding_dim=dict(sorted((o.table or o.name, _table_width(o)) for o in tables)),
            id_dropout=_ID_DROPOUT,
        )
        size = self.encoder.output_dim
        self.register_buffer("center", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))
        self.scale = nn.Parameter(torch.ones(size))
        classes = schema.labels[0].cardinality
        self.hidden = nn.Sequential()
        for inputs in [size] + [width] * (_LAYERS - 1):
            self.hidden.extend([nn.Linear(inputs, width), nn.ReLU()])
            if classes:  # Dropout's noise would blur a number that can be predicted closely.
                self.hidden.append(_ByteDropout())
        self.output = nn.Linear(width, classes or 1)

    def tables(self) -> list[Tensor]:
        return [m.weight for m in self.encoder.modules() if isinstance(m, nn.Embedding)]

    @torch.no_grad()
    def start_from(self, sample: Batch) -> None:
        """Suits a new network to some training rows, whatever the scale of their features."""
        for table in self.tables():
            table.mul_(0.3)
        encoded = self.encoder.eval()(sample)
        self.center.copy_(encoded.mean(0))
        self.spread.copy_(encoded.std(0, correction=0).clamp(min=1))
        labels = labels_of(sample)
        if not labels.is_floating_point():
            counts = labels.bincount(minlength=self.output.out_features)
            self.output.bias.copy_((counts + 1).log())

    def from_encoded(self, encoded: Tensor) -> Tensor:
        inputs = ((encoded - self.center) / self.spread).clamp(-_LARGEST_INPUT, _LARGEST_INPUT)
        return self.output(self.hidden(inputs * self.scale))

    def forward(self, batch: Batch) -> Tensor:
        return self.from_encoded(self.encoder(batch))


class Ensemble(nn.Module):
    """Maps a `Batch` to the mean of its networks: logits, or the scaled label as ``[B, 1]``."""

    def __init__(self, networks: Iterable[Network]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)

    def forward(self, batch: Batch) -> Tensor:
        return torch.stack([network(batch) for network in self.networks]).mean(0)


class _ByteDropout(nn.Module):
    """Dropout that draws one byte for each value. Torch's own takes a fifth of a step on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        words = torch.empty(x.numel() // 8, dtype=torch.int64, device=x.device)
        draws = words.random_(-(2**63), None).view(torch.uint8).view_as(x)
        least = round(256 * _DROPOUT)
        return x * ((draws >= least) * (256 / (256 - least)))


def _table_width(output: Output) -> int:
    if output.kind != "id":
        return 32
    size = output.cardinality or 0
    return 4 if size < 8 else 8 if size < 30 else 16


def labels_of(batch: Batch) -> Tensor:
    assert isinstance(batch.labels, Tensor)
    return batch.labels


def mean_loss(outputs: Tensor, labels: Tensor) -> Tensor:
    """Squared error for numbers, and cross-entropy for classes."""
    if labels.is_floating_point():
        return nn.functional.mse_loss(outputs[:, 0], labels)
    return nn.functional.cross_entropy(outputs, labels)
