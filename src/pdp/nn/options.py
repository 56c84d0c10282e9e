"""Checks the options of the learned layers. An option's name means the same in every layer."""

from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from pdp.errors import OptionError, suggest

# A test of a value, and what it asks for in words.
_Check = tuple[Callable[[Any], bool], str]

_SIZE: _Check = (
    lambda value: isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1,
    "a whole number of at least 1",
)
_RATE: _Check = (lambda v: isinstance(v, Real) and 0 <= float(v) < 1, "at least 0 and below 1")
_POSITIVE: _Check = (lambda value: isinstance(value, Real) and float(value) > 0, "above 0")
_FLAG: _Check = (lambda value: isinstance(value, bool), "True or False")

_CHECKS: dict[str, _Check] = {
    **dict.fromkeys(["dim", "embedding_dim", "hidden_dim", "output_dim", "projection_dim"], _SIZE),
    **dict.fromkeys(["token_dim", "bins", "experts", "frequencies", "heads", "top_k"], _SIZE),
    "num_features": _SIZE,
    **dict.fromkeys(["dropout", "id_dropout"], _RATE),
    **dict.fromkeys(["scale", "temperature"], _POSITIVE),
    **dict.fromkeys(["across_rows", "sparse"], _FLAG),
    "corruption": (lambda v: isinstance(v, Real) and 0 < float(v) < 1, "above 0 and below 1"),
    "reconstruction": (lambda value: isinstance(value, Real) and float(value) >= 0, "at least 0"),
}


def check_options(
    owner: object, options: Mapping[str, Any], optional: Collection[str] = ()
) -> None:
    """Refuses a size, rate or flag that is out of range. Those named ``optional`` may be None."""
    for name, value in options.items():
        if name in _CHECKS and not (value is None and name in optional):
            holds, wanted = _CHECKS[name]
            if not holds(value):
                raise option_error(owner, f"{name} must be {wanted}, got {value!r}.")


def check_choice(owner: object, name: str, value: Any, choices: Sequence[str]) -> None:
    """Refuses a value that is not among the choices."""
    if value not in choices:
        raise option_error(owner, f"{name} cannot be {value!r}. {suggest(value, choices)}")


def option_error(owner: object, message: str) -> OptionError:
    """An error that starts with the name of ``owner``, which is a layer or its name."""
    return OptionError(f"{owner if isinstance(owner, str) else type(owner).__name__}: {message}")
