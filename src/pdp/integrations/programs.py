"""Writes a traced graph in each of torch's own formats."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from pdp.errors import PdpError
from pdp.serving.layout import MANIFEST_NAME, Manifest


def _torch_export(program: ExportedProgram, manifest: Manifest, file: Path) -> None:
    with file.open("wb") as opened:
        torch.export.save(program, opened, extra_files={MANIFEST_NAME: manifest.dumps()})


def _with_flat_outputs(program: ExportedProgram) -> fx.GraphModule:
    """Inductor pastes the outputs' structure into C++ unescaped, and a schema holds any text."""
    module: Any = program.module(check_guards=False)
    outputs, codegen = program.call_spec.out_spec, module.graph._codegen
    if not outputs.is_leaf():
        flat = pytree.tree_structure((0,) * outputs.num_leaves)
        codegen.pytree_info = codegen.pytree_info._replace(out_spec=flat)
        module.recompile()
    return module


def _aotinductor(program: ExportedProgram, manifest: Manifest, file: Path) -> None:
    from torch._inductor import aot_compile
    from torch.export.pt2_archive._package import package_pt2

    # The blocks once more, as lines of tab-separated names, for programs without a JSON parser.
    blocks = "\n".join(
        "\t".join([block.form.name, *(column.name for column in block.columns)])
        for block in manifest.blocks
    )
    options = {"aot_inductor.package": True, "aot_inductor.metadata": {"pdp_blocks": blocks}}
    try:
        module = _with_flat_outputs(program)
        with torch.no_grad(), warnings.catch_warnings():
            # Inductor's own use of torch, which the caller can do nothing about.
            warnings.filterwarnings("ignore", ".*(torch.jit|LeafSpec).* is deprecated")
            compiled: Any = aot_compile(module, *program.example_inputs, options=options)
    except Exception as error:
        raise PdpError(
            f"AOTInductor cannot compile the model ({str(error).strip():.400}). Check that this "
            "machine has a C++ compiler, or use format='torch_export'."
        ) from error
    with file.open("wb") as opened:
        package_pt2(opened, aoti_files=compiled, extra_files={MANIFEST_NAME: manifest.dumps()})


def _torchscript(program: ExportedProgram, manifest: Manifest, file: Path) -> None:
    from pdp.integrations.torchscript import scripted

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.* is deprecated")
        warnings.filterwarnings("ignore", "The TorchScript type system")
        torch.jit.save(scripted(program), file, {MANIFEST_NAME: manifest.dumps()})


WRITERS = {"torch_export": _torch_export, "aotinductor": _aotinductor, "torchscript": _torchscript}
