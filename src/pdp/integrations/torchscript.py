"""Turns an exported graph into TorchScript.

The graph is scripted and not traced, since ``torch.jit.trace`` would silently record sizes that
depend on the data as constants.
"""

import operator
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload
from torch.export import ExportedProgram

from pdp.errors import PdpError
from pdp.serving.graphs import HINTS

aten = torch.ops.aten

_SAME: dict[Any, Any] = {
    aten.sym_size.int: aten.size,
    aten.sym_numel.default: aten.numel,
    torch.sym_max: max,
    torch.sym_min: min,
    torch.sym_float: float,
    torch.sym_sum: sum,
    torch.sym_not: operator.not_,
}


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, torch.device) else value


def _flattened(program: ExportedProgram) -> fx.GraphModule:
    """The graph as a module of flat tensors, with its state as buffers."""
    state = {**program.state_dict, **program.constants}
    root, graph, copies = torch.nn.Module(), fx.Graph(), {}
    specs = iter(program.graph_signature.input_specs)
    for node in program.graph.nodes:
        if node.op == "placeholder":
            target = next(specs).target
            if target is None:
                copies[node] = graph.placeholder(node.name)
            else:
                root.register_buffer(node.name, state[target].detach())
                copies[node] = graph.get_attr(node.name)
        elif node.op == "output":
            results = [fx.map_arg(result, copies.__getitem__) for result in node.args[0]]
            graph.output(results[0] if program.call_spec.out_spec.is_leaf() else tuple(results))
        elif node.target not in HINTS:
            copies[node] = new = graph.node_copy(node, copies.__getitem__)
            new.type = None
            new.kwargs = {name: _plain(value) for name, value in new.kwargs.items()}
            new.target = _SAME.get(new.target, new.target)
            if isinstance(new.target, OpOverload):
                new.target = new.target.overloadpacket
    return fx.GraphModule(root, graph)


def scripted(program: ExportedProgram) -> torch.jit.ScriptModule:
    """A module that returns the program's one tensor, or all its tensors as a flat tuple."""
    try:
        return torch.jit.script(_flattened(program))
    except Exception as error:
        raise PdpError(
            f"TorchScript cannot express this model ({str(error).strip():.400}). Export it as a "
            ".pt2 file."
        ) from error
