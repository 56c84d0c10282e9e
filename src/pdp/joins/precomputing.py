"""Computes once for each row of a side table whatever depends on that row alone.

A row of the data then costs one lookup and one record, however many features the table feeds. The
outputs do not change: a value that some row of the table has no result for is left to be computed
row by row, so that only the rows which match it fail.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pdp.backends.cpu import Program
from pdp.joins.columns import addressable
from pdp.joins.lowering import Joining
from pdp.ops.faults import CellError
from pdp.ops.shapes import ResultLayout
from pdp.program import nodes, steps
from pdp.program.layout import Form, PackedBlock
from pdp.program.linear import Linear
from pdp.program.nodes import Node, Result
from pdp.schema import UNKNOWN_ID

# The flags of csrc/program/column.h.
_REALS, _INTEGERS, _TEXT, _LIST = 1, 2, 8, 32
_STORABLE = _REALS | _INTEGERS | _TEXT | _LIST
# Where the key is a list, a step must treat each item alone.
_PER_ITEM = ("take", "lookup")
_ANY_TABLE = ""


def precomputed(joining: Joining, wanted: Sequence[Node]) -> tuple[dict[Node, Node], list[str]]:
    """Returns a quicker node for each of the wanted ones, and warnings about bad rows of tables."""
    if not joining.matches:
        return {node: node for node in wanted}, []
    graph = _Graph(joining, wanted)
    while frontier := graph.frontier(wanted):
        for table, group in frontier.items():
            graph.store(table, group)
    return {node: graph.rewritten(node) for node in wanted}, list(graph.warnings.values())


class _Graph:
    def __init__(self, joining: Joining, wanted: Sequence[Node]) -> None:
        self._joining, self._linear = joining, Linear()
        for node in wanted:
            self._linear.number(node)
        # Steps that write a result cannot be compiled on their own.
        values = [node for node in self._linear.nodes if node.step not in steps.OUTPUT_STEPS]
        self._types = dict(zip(values, Program.types_of(values), strict=True))
        self._matches = {self._one(ids): name for name, ids in joining.matches.items()}
        self._tables: dict[Node, str | None] = {}
        for node in self._linear.nodes:
            self._tables[node] = self._table_of(node)
        self._done: dict[Node, Node] = {}
        self._failed: set[Node] = set()
        self.warnings: dict[str, str] = {}

    def _one(self, node: Node) -> Node:
        """The node that stands for all that compute the same."""
        return self._linear.nodes[self._linear.number(node)]

    def _table_of(self, node: Node) -> str | None:
        """The table on whose row alone a node depends."""
        inputs = list(map(self._one, node.inputs))
        if node.step in ("read", "returned"):
            return None
        if node.step == "take" and not self._tables[inputs[0]]:
            return self._matches[inputs[0]]
        tables = {self._tables[own] for own in inputs} - {_ANY_TABLE}
        if len(tables) != 1:
            return None if tables else _ANY_TABLE
        table = tables.pop()
        many = table is not None and self._joining.tables[table].many
        return None if many and node.step not in _PER_ITEM else table

    def frontier(self, wanted: Sequence[Node]) -> dict[str, list[Node]]:
        """By table, the last nodes that can be stored and have not been."""
        found: dict[str, list[Node]] = {}
        seen, waiting = {*self._done}, list(wanted)
        while waiting:
            if (node := self._one(waiting.pop())) in seen:
                continue
            seen.add(node)
            table, kind = self._tables[node], self._types.get(node, 0)
            if not table or not kind or kind & ~_STORABLE or node in self._failed:
                waiting += node.inputs
            elif kind & (_TEXT | _LIST) and self._one(node.inputs[0]) is self._ids(table):
                continue
            else:
                found.setdefault(table, []).append(node)
        return found

    def _ids(self, table: str) -> Node:
        return self._one(self._joining.matches[table])

    def store(self, table: str, group: Sequence[Node]) -> None:
        try:
            columns = self._computed(table, group)
        except CellError as error:
            if group[1:]:
                for node in group:
                    self.store(table, [node])
                return
            self._failed.update(group)
            # Row 0 stands for no match, which a label, for one, may refuse.
            if error.row:
                key = self._joining.tables[table].key_text(error.row - 1)
                self.warnings.setdefault(
                    error.subject,
                    f"The join {table!r} has a row that cannot be processed, so rows with the key "
                    f"{key} will fail. {error.subject}: {error.problem}",
                )
            return
        # Single numbers and ids lie side by side, so that a row misses the cache once.
        fields = [a for own in columns if not {"counts", "bytes"} & set(own) for a in own.values()]
        records = np.stack([array.view(np.int64) for array in fields], 1) if fields else None
        ids, at = self.rewritten(self._ids(table)), 0
        for node, packed in zip(group, columns, strict=True):
            arrays: dict[str, Any] = addressable(packed)
            if records is not None and not {"counts", "bytes"} & set(packed):
                for name in list(arrays):
                    arrays[name], arrays[f"{name}_field"], at = records, at, at + 1
                arrays["fields"] = len(fields)
            self._done[node] = steps.take(ids, arrays, subject=node.subject)

    def _computed(self, table: str, group: Sequence[Node]) -> list[dict[str, Any]]:
        """Runs nodes on every row of a table. Returns each as a packed column."""
        side = self._joining.tables[table]
        known = {self._ids(table): steps.read(Form.POSITION)}
        kinds = [self._types[node] & ~(_LIST * side.many) for node in group]
        results = [
            _results(self._with(known, n), kind) for n, kind in zip(group, kinds, strict=True)
        ]
        program = Program([r for own in results for r in own], [PackedBlock(Form.POSITION)])
        ids = torch.from_numpy(np.arange(UNKNOWN_ID, UNKNOWN_ID + side.rows + 1))
        tensors = iter(program((ids,)))
        return [{result.part: next(tensors).numpy() for result in own} for own in results]

    def rewritten(self, node: Node) -> Node:
        return self._with(dict(self._done), node)

    def _with(self, known: dict[Node, Node], node: Node) -> Node:
        """The node with some of those that it reads replaced."""
        if (node := self._one(node)) not in known:
            known[node] = replace(node, inputs=tuple(self._with(known, own) for own in node.inputs))
        return known[node]


def _results(node: Node, kind: int) -> list[Result]:
    parts: Mapping[str, tuple[int, torch.dtype]] = {
        "values": (_REALS, torch.float64),
        "integers": (_INTEGERS, torch.int64),
        "lengths": (_TEXT, torch.int32),
        "bytes": (_TEXT, torch.uint8),
    }
    return nodes.lists([node], "counts") * bool(kind & _LIST) + [
        Result(ResultLayout.RAGGED, dtype, [node], (), part)
        if kind & _LIST or part == "bytes"
        else Result(ResultLayout.FLAT, dtype, [node], (1,), part)
        for part, (flag, dtype) in parts.items()
        if kind & flag
    ]
