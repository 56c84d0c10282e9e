"""Puts a graph in order, with each distinct computation once."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pdp.program.layout import PackedBlock
from pdp.program.nodes import Call, Node


def _identity(value: Any) -> Any:
    # repr tells -0.0 from 0.0, and finds NaN equal to itself.
    return id(value) if isinstance(value, np.ndarray | Call) else repr(value)


class Linear:
    """Nodes in an order in which each follows its inputs.

    Attributes:
        nodes: One of each group of nodes that compute the same.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._numbers: dict[Any, int] = {}

    def number(self, node: Node) -> int:
        """Returns a node's index in ``nodes``, after adding it and its inputs if they are new."""
        if node not in self._numbers:
            options = ((name, _identity(value)) for name, value in node.options.items())
            key = (node.step, tuple(map(self.number, node.inputs)), *options)
            self._numbers[node] = self._numbers.setdefault(key, len(self.nodes))
            if self._numbers[node] == len(self.nodes):
                self.nodes.append(node)
        return self._numbers[node]


def reached(nodes: Sequence[Node]) -> Iterator[Node]:
    """Yields the nodes that these depend on, through any call."""
    linear = Linear()
    for node in nodes:
        linear.number(node)
    for node in linear.nodes:
        if node.step == "returned":
            yield from reached(
                [own for _, group in node.options["call"].arguments for own in group]
            )
        yield node


def calls_of(nodes: Sequence[Node]) -> list[Call]:
    """Returns the calls that some nodes depend on, in the order in which they are first needed."""
    return list(dict.fromkeys(n.options["call"] for n in reached(nodes) if n.step == "returned"))


def awaited(nodes: Sequence[Node]) -> str | None:
    """Returns an analysis that the nodes cannot be computed without, if there is one."""
    return next((n.options["analysis"] for n in reached(nodes) if n.step == "waiting"), None)


def blocks_of(nodes: Sequence[Node]) -> list[PackedBlock]:
    """Returns a block for each raw column that some nodes depend on."""
    reads = (node.options for node in reached(nodes) if node.step == "read")
    blocks = (PackedBlock(o["form"], (o["column"],) if "column" in o else ()) for o in reads)
    return list(dict.fromkeys(blocks))
