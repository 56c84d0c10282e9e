"""Makes an optimizer's state follow weights that have gained or reset rows."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.optim import LBFGS, Optimizer

from pdp.errors import OptionError
from pdp.nn.resizing import Moved

Optimizers = Optimizer | Sequence[Optimizer] | None

# The states that do not start at 0, with the option that they start at: Adagrad's and Rprop's.
_STARTS = {"sum": "initial_accumulator_value", "step_size": "lr"}


def checked(optimizers: Optimizers) -> list[Optimizer]:
    """The optimizers as a list, if the state of each can follow."""
    listed = [] if optimizers is None else optimizers
    listed = list(listed) if isinstance(listed, list | tuple) else [listed]  # type: ignore[list-item]
    for optimizer in listed:
        if not isinstance(optimizer, Optimizer):
            raise OptionError(
                "optimizer must be a torch optimizer or a list of them, got "
                f"{type(optimizer).__name__}."
            )
        if isinstance(optimizer, LBFGS):
            raise OptionError(
                "LBFGS keeps one state for all weights, which cannot follow a table that changes. "
                "Leave out optimizer=, and make a new one afterwards."
            )
    return listed


@torch.no_grad()
def follow(optimizer: Optimizer, shapes: Mapping[Tensor, torch.Size], moved: Moved) -> None:
    """Keeps the state of each kept row, and gives the other rows that of a new optimizer.

    Args:
        shapes: The shape that each weight had. One that is not in ``moved`` changed at its end.
    """
    for group in optimizer.param_groups:
        for weight in group["params"]:
            before, state = shapes.get(weight, weight.shape), optimizer.state.get(weight, {})
            if weight in moved:
                axis, kept = 0, moved[weight]
            elif before != weight.shape:
                axis = next(at for at, size in enumerate(before) if size != weight.shape[at])
                kept = torch.arange(min(before[axis], weight.shape[axis])).expand(2, -1)
            else:
                continue
            for name, old in state.items():
                if isinstance(old, Tensor) and old.shape[axis : axis + 1] == (before[axis],):
                    start = group.get(_STARTS.get(name, ""), 0)
                    state[name] = _followed(old, axis, weight.shape[axis], kept, start)


def _followed(old: Tensor, axis: int, size: int, kept: Tensor, start: float) -> Tensor:
    dense, (sources, targets) = old.to_dense(), kept.to(old.device)
    new = dense.new_full((*old.shape[:axis], size, *old.shape[axis + 1 :]), start)
    new.index_copy_(axis, targets, dense.index_select(axis, sources))
    return new.to_sparse(old.sparse_dim()) if old.is_sparse else new
