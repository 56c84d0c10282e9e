"""Builds an ONNX graph node by node. A value is the name of a node's output."""

from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pdp.errors import PdpError
from pdp.program.layout import Column
from pdp.serving.layout import ROWS

OPSET, ML_OPSET = 20, 4
# ONNX has no missing string, and the empty one is a value like any other.
MISSING_TEXT = "<missing>"

BOOL, FLOAT, DOUBLE = TensorProto.BOOL, TensorProto.FLOAT, TensorProto.DOUBLE
INT32, INT64, STRING = TensorProto.INT32, TensorProto.INT64, TensorProto.STRING
LARGEST_FLOAT = float(np.finfo(np.float32).max)


class Lists(NamedTuple):
    """One feature's lists: ``values`` ``[M]``, int64 ``lengths`` ``[B]``, and float32 weights."""

    values: str
    lengths: str
    weights: str | None = None


def refusal(feature: str, why: str) -> PdpError:
    """The error for a feature that standard operators cannot express."""
    return PdpError(
        f"Feature {feature!r} cannot be exported to ONNX: {why} You can export the whole model as "
        "a .pt2 file, or only its learned half to ONNX with inputs='batch'."
    )


class Graph:
    """Nodes, constants and inputs, whose names are all distinct."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self._taken: set[str] = set()
        self._known: dict[Any, str] = {}
        self._first_cells: str | None = None

    def new_name(self, wanted: str) -> str:
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted

    def constant(self, value: Any) -> str:
        """Python floats become doubles, ints int64, and bytes strings."""
        array = np.array(value, dtype=object if isinstance(value, bytes) else None)
        key = (array.dtype, array.shape, value if isinstance(value, bytes) else array.tobytes())
        if key not in self._known:
            self._known[key] = self.new_name(f"pdp/constant{len(self.constants)}")
            self.constants.append(numpy_helper.from_array(array, self._known[key]))
        return self._known[key]

    def __call__(self, op: str, *arguments: Any, outputs: int = 1, **attributes: Any) -> str:
        """Adds a node and returns its first output. Arguments that are not values are constants."""
        inputs = [a if isinstance(a, str) else self.constant(a) for a in arguments]
        names = [self.new_name(f"pdp/{op}{len(self.nodes)}") for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, names[0], **attributes))
        return names[0]

    def name(self, value: str, name: str) -> None:
        """Makes a value available under another name."""
        self.nodes.append(helper.make_node("Identity", [value], [name]))

    def _input(self, name: str, kind: int, size: str) -> str:
        if (name, kind) not in self._known:
            # A column that is read in two ways is two inputs.
            suffix = {STRING: ".text", INT64: ".integers"}.get(kind, ".numbers")  # type: ignore[call-overload]
            own = self.new_name(name + suffix * (name in self._taken))
            self._known[name, kind] = own
            self.inputs.append(helper.make_tensor_value_info(own, kind, [size]))
        return self._known[name, kind]

    def cells(self, column: Column, kind: int) -> str:
        """The input ``[B]`` of a column."""
        cells = self._input(column.name, kind, ROWS)
        self._first_cells = self._first_cells or cells
        return cells

    def lists(self, column: Column, kind: int) -> Lists:
        """The inputs of a column of lists."""
        values = self._input(f"{column.name}.values", kind, f"{column.name}.items")
        lengths = self.cells(Column(f"{column.name}.lengths", column.feature), INT64)
        wrong_total = self.differs(self("ReduceSum", lengths, keepdims=0), self("Size", values))
        wrong_rows = self.differs(self("Size", lengths), self("Size", self._first_cells))
        bad = self("Or", self("Or", wrong_total, wrong_rows), self.any(self("Less", lengths, 0)))
        problem = "there must be a length per row, and they must add up to the number of values"
        return Lists(values, self.checked(lengths, bad, column.feature, problem))

    def differs(self, a: Any, b: Any) -> str:
        return self("Not", self("Equal", a, b))

    def cast(self, value: str, kind: int) -> str:
        return self("Cast", value, to=kind)

    def any(self, mask: str) -> str:
        flat = self("Reshape", self.cast(mask, INT64), [-1])
        return self("Greater", self("ReduceSum", flat, keepdims=0), 0)

    def checked(self, value: str, bad: str, feature: str, problem: str) -> str:
        """A numeric value, through a node that fails where ``bad`` has a true cell.

        ONNX cannot raise. An index out of range can, and runtimes report the name of its node.
        """
        zero = self("Gather", [0], self.cast(self.any(bad), INT64))
        self.nodes[-1].name = self.new_name(f"Feature {feature!r}: {problem}")
        return self("Add", value, self("CastLike", zero, value))

    def finite(self, values: str) -> str:
        return self("Less", self("Abs", values), np.inf)

    def clip(self, values: str, low: float = -np.inf, high: float = np.inf) -> str:
        """Doubles within bounds, and within the range of float32."""
        return self("Min", self("Max", values, max(low, -LARGEST_FLOAT)), min(high, LARGEST_FLOAT))

    def narrowed(self, values: str) -> str:
        """Doubles as float32, with missing ones as 0."""
        return self.cast(self.clip(self("Where", self.finite(values), values, 0.0)), FLOAT)

    def column(self, values: str) -> str:
        return self("Unsqueeze", values, [1])

    def filled(self, like: str, value: Any) -> str:
        return self("Expand", value, self("Shape", like))

    def count_below(self, rising: Any, values: str, *, equal: bool) -> str:
        """How many of some rising numbers are below each finite value, by bisection."""
        steps = len(rising).bit_length()
        padded = np.concatenate([[-np.inf], rising, np.full(2**steps - len(rising), np.inf)])
        count = self.filled(values, 0)
        for step in reversed(range(steps)):
            further = self("Add", count, 2**step)
            below = self(
                "LessOrEqual" if equal else "Less", self("Gather", padded, further), values
            )
            count = self("Where", below, further, count)
        return count
