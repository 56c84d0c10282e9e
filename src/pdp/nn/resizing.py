"""Changes the sizes of a module in place, so that optimizers, hooks and wrappers still hold it."""

import torch
from torch import Tensor, nn

# The attributes in which every module keeps its weights, children, hooks and mode.
_TORCH_ATTRIBUTES = frozenset(vars(nn.Module()))

# For each weight whose rows have changed, where its kept rows were and where they are: [2, kept].
Moved = dict[Tensor, Tensor]


def resize(parameter: Tensor, data: Tensor) -> None:
    """Gives a parameter data of another shape."""
    parameter.grad = None
    # Autograd forgets the shape that it has seen only when the dtype changes.
    parameter.data = data.new_empty(0, dtype=torch.complex64)
    parameter.data = data


def weight_shapes(module: nn.Module) -> dict[str, tuple[int, ...]]:
    return {name: tuple(weight.shape) for name, weight in module.named_parameters()}


def reshape_like(module: nn.Module, model: nn.Module) -> None:
    """Gives ``module`` the attributes, children and weight shapes of ``model``.

    A weight that already has the right shape keeps its values. The others take those of ``model``.
    """
    if module is model:
        return
    vars(module).update({k: v for k, v in vars(model).items() if k not in _TORCH_ATTRIBUTES})
    weights, children = dict(module._parameters), dict(module._modules)
    module._parameters.clear()
    module._modules.clear()
    for name, new in model._parameters.items():
        old = weights.get(name)
        if old is not None and new is not None and old.shape != new.shape:
            resize(old, new.data)
        module._parameters[name] = new if old is None or new is None else old
    for name, child in model._modules.items():
        kept = children.get(name)
        if kept is not None and child is not None and isinstance(kept, type(child)):
            reshape_like(kept, child)
            child = kept
        module._modules[name] = child
