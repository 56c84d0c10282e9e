"""Brings the embeddings of all features to one width."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pdp.nn.layer import FeatureLinear
from pdp.nn.placement import Constant


class Projection(nn.Module):
    """Projects features of any widths to tokens, with one product for each distinct width."""

    def __init__(self, widths: list[int], dim: int) -> None:
        super().__init__()
        distinct = sorted(set(widths))
        self.groups = [[i for i, w in enumerate(widths) if w == width] for width in distinct]
        self.linears = nn.ModuleList(
            FeatureLinear(len(group), widths[group[0]], dim) for group in self.groups
        )
        grouped = [i for group in self.groups for i in group]
        self.order = Constant(sorted(range(len(grouped)), key=grouped.__getitem__))

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        tokens = []
        for linear, group in zip(self.linears, self.groups, strict=True):
            alike = [features[i] for i in group]
            # A wide feature is usually alone, and then it is not copied.
            tokens.append(linear(torch.stack(alike, 1) if alike[1:] else alike[0].unsqueeze(1)))
        return torch.cat(tokens, 1).index_select(1, self.order.on(features[0].device))
