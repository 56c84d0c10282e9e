"""How an operator names a bad cell, and how its caller reads the place back."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

_PREFIX = re.compile(r"pdp input (\d+), row (\d+): (.*)")


class CellFault(NamedTuple):
    """A bad cell: its column among those that the operator was given, and its row from 0."""

    column: int
    row: int
    problem: str

    def error(self) -> RuntimeError:
        """The error that ``CellError`` in C++ arrives as."""
        return RuntimeError(f"pdp input {self.column}, row {self.row}: {self.problem}")


def cell_fault(error: Exception) -> CellFault | None:
    """The cell that the error blames, if it blames one."""
    found = _PREFIX.search(str(error))
    return CellFault(int(found[1]), int(found[2]), found[3]) if found else None


@contextmanager
def after_columns(count: int) -> Iterator[None]:
    """For an operator that sees a stage's columns from ``count`` on: counts the earlier ones."""
    try:
        yield
    except RuntimeError as error:
        if fault := cell_fault(error):
            raise fault._replace(column=fault.column + count).error() from None
        raise
