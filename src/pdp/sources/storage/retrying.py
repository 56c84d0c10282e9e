"""Repeats a read that failed for a reason that may pass."""

import itertools
from collections.abc import Callable
from typing import TypeVar

from pdp.background import pause
from pdp.errors import FileError

T = TypeVar("T")

RETRIES = 3
FIRST_PAUSE_SECONDS = 0.25
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)


class MissingFileError(FileError):
    """A file or folder does not exist, or may not be read."""


def retrying(read: Callable[[], T], name: str, retries: int) -> T:
    """Calls ``read`` until it raises no ``OSError``, or gives up with a ``FileError``."""
    for attempt in itertools.count():
        try:
            return read()
        except _LASTING as error:
            raise MissingFileError(
                f"{name} cannot be opened: {error}. Check the path and its permissions."
            ) from error
        except OSError as error:
            if attempt >= retries:
                raise FileError(
                    f"Reading {name} failed {attempt + 1} times, last with: {error}. Check the "
                    "storage, and try again."
                ) from error
        pause(FIRST_PAUSE_SECONDS * 2**attempt)
    raise AssertionError
