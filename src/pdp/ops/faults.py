"""The error for a bad cell, and how it gets from native code to Python."""

from enum import IntEnum
from typing import Any

from pdp.errors import DataError
from pdp.ops.library import native


class Cause(IntEnum):
    """The faults that a caller acts on, as ``CellError::Cause`` in csrc/base/errors.h."""

    BAD_VALUE = 0
    MISSING_TIME = 1
    OUT_OF_ORDER = 2
    PAST_LIMIT = 3


class CellError(DataError):
    """A cell cannot be used.

    Attributes:
        row: Its row among those that were being processed, from 0.
        problem: What is wrong, and what to do about it.
        subject: The feature and column, once they are known.
        place: The row as the user knows it, once that is known.
    """

    def __init__(
        self,
        row: int,
        problem: str,
        subject: str = "",
        place: str = "",
        cause: Cause = Cause.BAD_VALUE,
    ) -> None:
        self.row, self.problem, self.subject, self.place = row, problem, subject, place
        self.cause, where = cause, place or f"row {row}"
        super().__init__(f"{subject}, {where}: {problem}" if subject else f"In {where}: {problem}")

    def __reduce__(self) -> tuple[Any, ...]:
        return CellError, (self.row, self.problem, self.subject, self.place, self.cause)


def cell_fault(error: Exception) -> CellError | None:
    """Returns the bad cell behind an error that this thread has just caught, if there is one."""
    if isinstance(error, CellError):
        return error
    found = native.take_cell_error()
    # The record may be left from an error that nobody asked about.
    if found is None or found[2] not in str(error):
        return None
    subject, row, problem, cause = found
    return CellError(row, problem, subject, cause=Cause(cause))
