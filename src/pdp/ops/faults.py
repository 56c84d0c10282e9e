"""Reads back the place of a bad cell from the error of a native operator."""

import re
from typing import NamedTuple

_PREFIX = re.compile(r"pdp input (\d+), row (\d+): (.*)")


class CellFault(NamedTuple):
    column: int
    row: int
    problem: str


def cell_fault(error: Exception) -> CellFault | None:
    """The cell that ``CellError`` in C++ blamed, if that is where ``error`` came from."""
    found = _PREFIX.search(str(error))
    return found and CellFault(int(found[1]), int(found[2]), found[3])
