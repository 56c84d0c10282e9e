"""Takes the needless work out of a call of an exported graph."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils import _pytree as pytree

from pdp.backends.cpu import Program, Rows

aten = torch.ops.aten

# These only tell a compiler what to assume.
HINTS = {
    aten._assert_scalar.default,
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
}


def nesting(spec: pytree.TreeSpec) -> Callable[[Sequence[Tensor]], Any]:
    """Returns ``spec.unflatten``, without the lookups that it repeats in every call."""

    def builder(spec: pytree.TreeSpec) -> Callable[[Iterator[Tensor]], Any]:
        if spec.is_leaf():
            return next
        join, context = pytree.SUPPORTED_NODES[spec.type].unflatten_fn, spec._context
        children = list(map(builder, spec.children()))
        return lambda leaves: join([child(leaves) for child in children], context)

    build = builder(spec)
    return lambda leaves: build(iter(leaves))


@dataclass(frozen=True)
class RawGraph:
    """A graph that starts with one call of the interpreter."""

    program: Program
    rest: Callable[[Sequence[Tensor]], Any]
    nested: Callable[[Sequence[Tensor]], Any]

    def __call__(self, rows: Rows) -> Any:
        return self.nested(self.rest(self.program(rows)))


def without_packing(module: fx.GraphModule, outputs: pytree.TreeSpec) -> "RawGraph | None":
    """Returns the graph as a function of raw rows, which the interpreter reads as they are.

    It is None if anything but one call of the interpreter needs the packed tensors, as a time
    series, a custom feature and a second preprocessor do.
    """
    calls = module.graph.find_nodes(op="call_function", target=torch.ops.pdp.run.default)
    packed = module.graph.find_nodes(op="placeholder")
    if len(calls) != 1 or list(calls[0].args[1]) != packed:
        return None
    constants, _, shapes = calls[0].args
    rows = packed[shapes[1]].meta["val"].shape[shapes[2]].node.expr
    graph = fx.Graph()
    results = graph.placeholder("results")
    copies = {calls[0]: results}
    for node in module.graph.nodes:
        if node.op == "output":
            graph.output(fx.map_arg(tuple(node.args[0]), copies.__getitem__))
        elif node.target is aten.sym_size.int and node.meta["val"].node.expr == rows:
            # The first result is the dense columns.
            dense = graph.call_function(operator.getitem, (results, 0))
            copies[node] = graph.call_method("size", (dense, 0))
        elif node not in copies and node.target not in HINTS:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.eliminate_dead_code(
        lambda node: node.op == "output" or (node.op != "placeholder" and node.is_impure())
    )
    if graph.find_nodes(op="placeholder") != [results]:
        return None
    program = Program.of_operator(
        [operator.attrgetter(node.target)(module) for node in constants], shapes
    )
    rest, nested = fx.GraphModule(module, graph).forward, nesting(outputs)
    return RawGraph(program, rest, nested)
