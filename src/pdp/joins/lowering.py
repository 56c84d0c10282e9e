"""The nodes that read joined columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from pdp.errors import OptionError
from pdp.joins.columns import addressable, missing_row
from pdp.joins.table import Part, SideTable
from pdp.program import steps
from pdp.program.layout import Column, Form
from pdp.program.linear import reached
from pdp.program.nodes import Node
from pdp.program.readings import EXACT
from pdp.sources.names import fold

_ITEMS = {Form.TEXT_LIST: Form.TEXT, Form.NUMBER_LIST: Form.NUMBER}

# Reads a key that is a column of the data, for the join of this name.
ReadKey = Callable[[Form, Column, str], Node]


class Joining:
    """What one lowering reads of the side tables.

    A column that a table does not hold yet reads as missing. The fit then fetches it, and lowers
    again.

    Attributes:
        tables: The side tables by name, in the order of their joins.
        parts: The columns that have been read of each table, some perhaps only on trial.
        matches: For each table that has been read, the id of each row's match.
        names: The joined columns that have been read, under the names that features gave.
    """

    def __init__(self, tables: Mapping[str, SideTable]) -> None:
        self.tables = tables
        self.parts: dict[str, dict[Part, None]] = {}
        self.matches: dict[str, Node] = {}
        self.names: dict[str, str] = {}
        self._takes: dict[Node, tuple[str, Part]] = {}
        self._owners: dict[str, list[tuple[str, SideTable, str]]] = {}
        for table in tables.values():
            for name, own in table.names.items():
                self._owners.setdefault(fold(name), []).append((name, table, own))

    def find(self, name: str, before: SideTable | None = None) -> tuple[SideTable, str] | None:
        """Returns the table that has a column, and its own name for it."""
        if not (found := self._owners and self._owners.get(fold(name))):
            return None
        if before is not None:
            order = list(self.tables.values())
            found = [own for own in found if order.index(own[1]) < order.index(before)]
        found = [own for own in found if own[0] == name] or found
        if found[1:]:
            first, second = (table.join.name for _, table, _ in found[:2])
            raise OptionError(
                f"Column {name!r} comes from both the join {first!r} and the join {second!r}. "
                "Give one of them a prefix=, or list its columns=."
            )
        return found[0][1:] if found else None

    def used_by(self, nodes: Sequence[Node]) -> dict[str, list[Part]]:
        """For each table, the columns that these nodes depend on."""
        found = reached(nodes) if self._takes else ()
        used = dict.fromkeys(self._takes[node] for node in found if node.step == "take")
        return {name: [part for own, part in used if own == name] for name in self.tables}

    def field(self, name: str) -> pa.Field | None:
        """Returns the type of a joined column, once its table holds it."""
        table, own = self.find(name) or (None, "")
        if table is None or own not in table.types.names:
            return None
        field = table.types.field(own).with_name(name)
        return field.with_type(pa.large_list(field.type)) if table.many else field

    def read(
        self, form: Form, column: Column, read_key: ReadKey, before: SideTable | None = None
    ) -> Node | None:
        """Returns the node of a joined column, or None for a column of the data."""
        if (found := self.find(column.name, before)) is None:
            return None
        table, name = found
        reading = column.reading if before is not None or column.reading is EXACT else None
        held = replace(column, name=name, feature=name, optional=False, reading=reading)
        if table.many:
            if form not in _ITEMS:
                raise OptionError(
                    f"{column.subject} is a list, because the key of the join "
                    f"{table.join.name!r} is one. Use a ListFeature, or a .list expression."
                )
            form, held = _ITEMS[form], replace(held, separator=None)
        ids, part = self.match(table, read_key), Part(form, held)
        self.parts.setdefault(table.join.name, {})[part] = None
        self.names[column.name] = table.join.name
        arrays = table.columns.get(part) or addressable(missing_row(form))
        node = steps.take(ids, arrays, column=column, table=table.label(part))
        self._takes[node] = table.join.name, part
        return node

    def match(self, table: SideTable, read_key: ReadKey) -> Node:
        """Returns the id of each row's match in a table."""
        join, form, keys = table.join, Form.TEXT_LIST if table.many else Form.TEXT, []
        for name, reading in zip(join.on, table.key_readings, strict=True):
            column = Column(name, join.name, join.separator, reading=reading)
            joined = self.read(form, column, read_key, table)
            keys.append(joined or read_key(form, column, join.name))
        return self.matches.setdefault(join.name, table.match(keys))
