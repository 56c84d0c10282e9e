"""Self-supervised pre-training of an encoder."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pdp.errors import OptionError
from pdp.nn.block import Selection
from pdp.nn.encoder import Encoder
from pdp.nn.layer import ExactBuffers, check_positive, check_rates, check_sizes
from pdp.tensors.batch import Batch


class ContrastivePretrainer(ExactBuffers):
    """Trains an encoder on rows without labels: call it on a batch to get the loss.

    Each row is seen in two views, in which some features are swapped for those of other rows. A
    view has to pick out its twin among the whole batch, and to restore the row. After Bahri et al.
    (2022), "SCARF". The encoder is trained in place; this module's own weights can be thrown away.

    Args:
        encoder: The encoder, such as ``model.encoder``.
        features: The features that may be swapped: a list of names, or ``"dense"``, ``"id"`` or
            ``"jagged"``. All by default.
        corruption: The chance that a feature is swapped in a view.
        hidden_dim: The width of the networks on top of the encoder.
        projection_dim: The width in which views are compared.
        temperature: What cosine similarities are divided by.
        reconstruction: The weight of the loss for restoring the row's embeddings.
    """

    owners: Tensor
    chances: Tensor

    def __init__(
        self,
        encoder: Encoder,
        *,
        features: Selection | None = None,
        corruption: float = 0.5,
        hidden_dim: int = 128,
        projection_dim: int = 32,
        temperature: float = 0.5,
        reconstruction: float = 0.1,
    ) -> None:
        super().__init__()
        if not isinstance(encoder, Encoder):
            raise OptionError(
                f"ContrastivePretrainer takes an Encoder, got {type(encoder).__name__}. "
                "For a PreprocessingModel, pass its encoder."
            )
        check_rates(self, corruption=corruption)
        check_sizes(self, hidden_dim=hidden_dim, projection_dim=projection_dim)
        check_positive(self, corruption=corruption, temperature=temperature)
        if not isinstance(reconstruction, int | float) or not reconstruction >= 0:
            raise OptionError(
                f"ContrastivePretrainer: reconstruction must be at least 0, got {reconstruction!r}."
            )
        self.encoder, self.temperature, self.reconstruction = encoder, temperature, reconstruction
        widths = encoder._embedded_widths
        everything = range(len(widths))
        chosen = everything if features is None else encoder._tokens(0).select(self, features)
        self._hold("chances", [corruption * (i in chosen) for i in everything], torch.float32)
        self._hold("owners", [i for i in everything for _ in range(widths[i])])
        self.trunk = nn.Sequential(nn.Linear(sum(encoder.widths.values()), hidden_dim), nn.ReLU())
        self.projector = nn.Linear(hidden_dim, projection_dim)
        self.decoder = nn.Linear(hidden_dim, sum(widths)) if reconstruction else None
        self.to(encoder._anchor.device, encoder._anchor.dtype)

    def forward(self, batch: Batch) -> Tensor:
        """The loss. The batch's other rows are the negatives, so shuffle and use a few hundred."""
        clean = torch.cat(self.encoder._embed(batch), 1)
        views = torch.cat([self._corrupt(clean), self._corrupt(clean)])
        encoded = self.encoder._mix(views.split(self.encoder._embedded_widths, 1))
        hidden = self.trunk(encoded.flatten(1))
        first, second = F.normalize(self.projector(hidden).float(), dim=1).chunk(2)
        similarities = first @ second.t() / self.temperature
        twins = torch.arange(clean.shape[0], device=clean.device)
        loss = (F.cross_entropy(similarities, twins) + F.cross_entropy(similarities.t(), twins)) / 2
        if self.decoder is None:
            return loss
        # Standardised, or shrinking the embeddings would be a way to restore them.
        target = clean.detach().float()
        target = (target - target.mean(0)) / (target.var(0, correction=0) + 1e-6).sqrt()
        restored = self.decoder(hidden).float()
        return loss + self.reconstruction * F.mse_loss(restored, target.repeat(2, 1))

    def _corrupt(self, embedded: Tensor) -> Tensor:
        """Swapping whole embeddings equals swapping raw values, and works for every kind."""
        rows, device = embedded.shape[0], embedded.device
        shape = (rows, self.chances.shape[0])
        swapped = torch.rand(shape, device=device) < self.chances
        own = torch.arange(rows, device=device).unsqueeze(1)
        sources = torch.where(swapped, torch.randint(rows, shape, device=device), own)
        return embedded.gather(0, sources.index_select(1, self.owners))
