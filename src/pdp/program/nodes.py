"""The nodes of a program, and the results that it is asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from pdp.ops.shapes import ResultLayout
from pdp.program.layout import TENSORS, Form


@dataclass(frozen=True, eq=False)
class Node:
    """A column that a step computes, row by row. ``pdp.program.steps`` makes them.

    Arithmetic works on nodes of numbers, with each other and with plain numbers.

    Attributes:
        step: The step's name, under which each back end implements it.
        inputs: The nodes that it reads.
        options: Its settings and constants: numbers, text and NumPy arrays.
        width: How many values each row has, if the node is a vector.
    """

    step: str
    inputs: tuple["Node", ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    width: int | None = None

    @property
    def subject(self) -> str:
        """What an error calls the raw column that it comes from."""
        if self.inputs and "column" not in self.options:
            return self.options.get("subject") or self.inputs[0].subject
        origin = self.options.get("column") or self.options.get("call")
        return origin.subject if origin else ""

    def _with(self, function: str, other: "Node | float", side: str = "right") -> "Node":
        if isinstance(other, Node):
            return Node("binary", (self, other), {"function": function})
        return Node("binary", (self,), {"function": function, side: float(other)})

    def __add__(self, other: "Node | float") -> "Node":
        return self._with("add", other)

    def __sub__(self, other: "Node | float") -> "Node":
        return self._with("subtract", other)

    def __mul__(self, other: "Node | float") -> "Node":
        return self._with("multiply", other)

    def __truediv__(self, other: "Node | float") -> "Node":
        return self._with("divide", other)

    def __mod__(self, other: "Node | float") -> "Node":
        """The remainder has the sign of the dividend, as in C."""
        return self._with("fmod", other)

    def __rsub__(self, other: float) -> "Node":
        return self._with("subtract", other, "left")

    def __rtruediv__(self, other: float) -> "Node":
        return self._with("divide", other, "left")

    def __neg__(self) -> "Node":
        return self * -1

    __radd__, __rmul__ = __add__, __mul__


@dataclass(frozen=True, eq=False)
class Result:
    """One tensor that a program returns, or several for a reduction.

    Attributes:
        nodes: What it holds, side by side or one after another.
        shape: See ``ResultLayout``.
        part: Outside the layout of rows, which part of the nodes it holds.
        count: The number of tensors. A reduction that only checks its input has none.
    """

    layout: ResultLayout
    dtype: torch.dtype
    nodes: Sequence[Node]
    shape: tuple[int, ...] = ()
    part: str = ""
    count: int = 1


def rows(nodes: Sequence[Node], dtype: torch.dtype, shape: tuple[int, ...] | None = None) -> Result:
    """The nodes side by side, as ``[rows, *shape]``. By default that is ``[rows, width]``."""
    width = sum(1 if node.width is None else node.width for node in nodes)
    return Result(ResultLayout.ROWS, dtype, nodes, (width,) if shape is None else shape)


def lists(nodes: Sequence[Node], *parts: str) -> list[Result]:
    """Parts of some lists, one list after another: ``"counts"``, ``"integers"`` or numbers.

    Those are ``"weights"`` in float32, or ``"values"`` in float64.
    """
    dtypes = {"integers": torch.int64, "weights": torch.float32, "values": torch.float64}
    counts = Result(ResultLayout.FLAT, torch.int32, nodes, (len(nodes),), "counts")
    return [
        counts if p == "counts" else Result(ResultLayout.RAGGED, dtypes[p], nodes, (), p)
        for p in parts
    ]


def integers(node: Node, is_list: bool) -> list[Result]:
    """A node's integers as one flat tensor and, if they are lists, their counts."""
    return lists([node], "integers", "counts") if is_list else [rows([node], torch.int64, ())]


def packed(form: Form, nodes: Sequence[Node]) -> list[Result]:
    """The nodes as one block of the packed layout."""
    layouts = {"cells": ResultLayout.COLUMNS, "rows": ResultLayout.FLAT}
    return [
        Result(layouts.get(follows, ResultLayout.RAGGED), dtype, nodes, (len(nodes),), part)
        for part, dtype, follows in TENSORS[form]
    ]


def reduction(step: str, node: Node, count: int, **options: Any) -> Result:
    """The ``count`` tensors that a native reduction makes of a node over all rows."""
    return Result(ResultLayout.REDUCED, torch.uint8, [Node(step, (node,), options)], count=count)


def only_checked(node: Node) -> Result:
    """No tensor at all. The node is computed for the errors that it raises."""
    return Result(ResultLayout.REDUCED, torch.uint8, [node], count=0)


@dataclass(frozen=True, eq=False)
class Call:
    """A step that takes all rows of a call at once, such as a window or a user's function.

    ``steps.returned`` reads what it returns.

    Attributes:
        function: Takes the arguments' tensors, and returns a sequence of ``count`` tensors.
        arguments: Groups of nodes, each of which it gets as a block of the packed layout.
        feature: The feature that it belongs to.
        reads_other_rows: Whether a row's result depends on the rows that come with it.
    """

    function: Callable[..., Sequence[Tensor]]
    arguments: Sequence[tuple[Form, Sequence[Node]]]
    feature: str
    count: int = 1
    reads_other_rows: bool = False

    @property
    def subject(self) -> str:
        return next(node.subject for _, nodes in self.arguments for node in nodes)

    @property
    def argument_results(self) -> list[Result]:
        return [result for form, nodes in self.arguments for result in packed(form, nodes)]
