"""The errors that bad data, options or files cause, and help in wording them."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class PdpError(Exception):
    """Base of every error that bad data, options or files cause."""


class OptionError(PdpError, ValueError):
    """An option is unknown, out of range, or at odds with another."""


class DataError(PdpError, ValueError):
    """The data, or a file that holds it, cannot be used as it is."""


class NotFittedError(PdpError, RuntimeError):
    """Something that needs a fit was used before it."""


class SavedFileError(PdpError):
    """A saved file or state is damaged, too new, or not ours."""


def suggest(name: object, choices: Iterable[object]) -> str:
    """A sentence that offers the choice closest to ``name``, or else lists them."""
    names = [str(choice) for choice in choices]
    folded = {choice.casefold(): choice for choice in names}
    if close := difflib.get_close_matches(str(name).casefold(), folded, n=1):
        return f"Did you mean {folded[close[0]]!r}?"
    shown = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    return f"Available: {shown or 'none'}."


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Imports an optional dependency, or says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PdpError(
            f"{purpose} needs the package {module!r}. Install pdp with its {extra!r} extra: "
            f'pip install ".[{extra}]"'
        ) from error
