"""What the learned layers share: recorded options, exact buffers and checks of options."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from pdp.errors import NotFittedError, OptionError, SavedFileError, suggest


class ExactBuffers(nn.Module):
    """A module whose buffers follow it between devices but are never rounded by a cast.

    The buffers derive from a schema, so they stay out of ``state_dict``.
    """

    def _hold(self, name: str, values: Any, dtype: torch.dtype = torch.int64) -> None:
        """Sets a buffer, on the device of the one that it replaces."""
        old = self._buffers.get(name)
        tensor = torch.as_tensor(values, dtype=dtype, device=None if old is None else old.device)
        self.register_buffer(name, tensor, persistent=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = dict(self._buffers)
        super()._apply(fn, recurse)
        for name, old in before.items():
            new = self._buffers[name]
            if old is not None and new is not None and new.dtype != old.dtype:
                self._buffers[name] = old.to(new.device)
        return self


class Layer(ExactBuffers):
    """A layer that can be declared before its sizes are known, and saved without pickle.

    Given its sizes it has weights at once. Without them it is a template, which an encoder
    copies and sizes.
    """

    _kinds: ClassVar[dict[str, type["Layer"]]] = {}

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("pdp."):
            Layer._kinds[cls.__name__] = cls

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.options = options
        self.is_sized = False

    def _twin(self) -> Self:
        """A new layer with the same options."""
        return type(self)(**self.options)

    def _require_sized(self, sizes: str) -> None:
        """Refuses to run a template."""
        if not self.is_sized:
            raise NotFittedError(
                f"This {type(self).__name__} has no weights, because it was made without {sizes}. "
                "Give that to use it alone, or use the sized copy that an Encoder makes of it."
            )

    def extra_repr(self) -> str:
        shown = (item for item in self.options.items() if isinstance(item[1], int | float | str))
        return ", ".join(f"{name}={value!r}" for name, value in shown)


def to_json(value: Any) -> Any:
    """Options, with any layers among them, as JSON values."""
    if isinstance(value, nn.Module):
        name = type(value).__name__
        if not isinstance(value, Layer) or Layer._kinds.get(name) is not type(value):
            raise OptionError(
                f"{name} is not one of pdp's layers, so a saved file could not rebuild it. Save "
                "the model's state_dict() instead, and load that into a model made the same way."
            )
        return {"layer": name, "options": to_json(value.options)}
    if isinstance(value, Mapping):
        # Pairs, because the keys of a JSON object can only be text.
        return {"items": [[key, to_json(item)] for key, item in value.items()]}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [to_json(item) for item in value]
    return value.item() if hasattr(value, "item") else value


def from_json(value: Any) -> Any:
    """The inverse of `to_json`."""
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "layer" not in value:
        return {key: from_json(item) for key, item in value["items"]}
    if value["layer"] not in Layer._kinds:
        raise SavedFileError(
            f"it has a layer {value['layer']!r}, which this pdp does not know. Upgrade pdp"
        )
    return Layer._kinds[value["layer"]](**from_json(value["options"]))


def is_tracing() -> bool:
    """Whether TorchScript is tracing, when a check of a size would be recorded as a constant."""
    return torch.jit.is_tracing()  # type: ignore[attr-defined]


def is_exporting() -> bool:
    """Whether a graph is being recorded for another runtime, which may lack fused operators."""
    return torch.compiler.is_exporting() or is_tracing()


def uniform(*shape: int, fan_in: int) -> nn.Parameter:
    """Weights drawn as ``nn.Linear`` draws them."""
    bound = max(fan_in, 1) ** -0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


class FeatureLinear(nn.Module):
    """One linear layer per feature, in one product: ``[B, F, inputs]`` to ``[B, F, outputs]``."""

    def __init__(self, num_features: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = uniform(num_features, inputs, outputs, fan_in=inputs)
        self.bias = uniform(num_features, 1, outputs, fan_in=inputs)

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x.transpose(0, 1), self.weight).transpose(0, 1)


def check_sizes(owner: object, **sizes: Any) -> None:
    """Refuses sizes that are not positive whole numbers."""
    for name, size in sizes.items():
        if isinstance(size, bool) or not isinstance(size, Integral) or int(size) < 1:
            raise OptionError(
                f"{_name(owner)}: {name} must be a whole number of at least 1, got {size!r}."
            )


def check_optional_sizes(owner: object, **sizes: Any) -> None:
    """Like `check_sizes`, but None is allowed."""
    check_sizes(owner, **{name: size for name, size in sizes.items() if size is not None})


def check_rates(owner: object, **rates: Any) -> None:
    """Refuses probabilities outside ``[0, 1)``."""
    for name, rate in rates.items():
        if not isinstance(rate, Real) or not 0 <= float(rate) < 1:
            raise OptionError(
                f"{_name(owner)}: {name} must be at least 0 and below 1, got {rate!r}."
            )


def check_positive(owner: object, **values: Any) -> None:
    """Refuses numbers that are not above zero."""
    for name, value in values.items():
        if not isinstance(value, Real) or not float(value) > 0:
            raise OptionError(f"{_name(owner)}: {name} must be above 0, got {value!r}.")


def check_flags(owner: object, **flags: Any) -> None:
    """Refuses anything but True and False."""
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise OptionError(f"{_name(owner)}: {name} must be True or False, got {flag!r}.")


def check_choice(owner: object, name: str, value: Any, choices: Sequence[str]) -> None:
    """Refuses a value that is not among the choices."""
    if value not in choices:
        raise OptionError(f"{_name(owner)}: {name} cannot be {value!r}. {suggest(value, choices)}")


def _name(owner: object) -> str:
    return owner if isinstance(owner, str) else type(owner).__name__
