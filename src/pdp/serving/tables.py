"""Replaces the side tables of an exported program, whose own constants never change."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from pdp.errors import OptionError, suggest
from pdp.file_format.state import State
from pdp.joins.columns import Arrays
from pdp.joins.table import SideTable, open_table


class ExportedTables:
    """The arrays that stand in for a file's side tables.

    Args:
        plans: That of each table of each of the file's preprocessors.

    Attributes:
        lock: To hold from ``replaced`` until its result is in use.
    """

    def __init__(self, plans: Sequence[Mapping[str, Any]]) -> None:
        self._tables = [SideTable.planned(State(plan)) for plan in plans]
        self._arrays: Arrays = {}
        self.lock = threading.Lock()

    def replaced(self, name: str, table: Any) -> Arrays:
        """Reads a join's new table. Returns the arrays of all tables that have been replaced."""
        if not (found := [own for own in self._tables if own.join.name == name]):
            names = dict.fromkeys(own.join.name for own in self._tables)
            raise OptionError(f"There is no join {name!r:.80}. {suggest(name, names)}")
        dataset, arrays = open_table(found[0].join, table), dict(self._arrays)
        for own in found:
            arrays |= own.read(dataset).labelled_arrays()
        self._arrays = arrays
        return arrays
