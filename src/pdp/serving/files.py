"""Opens the files that ``pdp.export`` writes. All but ONNX files are zip archives."""

import os
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from pdp import file_format
from pdp.errors import SavedFileError
from pdp.serving.graphs import nesting, without_packing
from pdp.serving.layout import MANIFEST_NAME, SUFFIXES, Manifest
from pdp.serving.model import ExportedModel
from pdp.writing import FilePath

_REMEDY = "Restore it from a copy, or export again"


def is_exported(path: FilePath) -> bool:
    """Whether a file is a program. Its name must say so too, since loading one runs its code."""
    file = Path(path).expanduser()
    if not any(file.suffix.lower() in suffixes for suffixes in SUFFIXES.values()):
        return False
    try:
        with file.open("rb") as opened:
            start = opened.read(9)
    except OSError:
        return False
    # A safetensors file has the size of its header, and then the header's brace.
    return start.startswith(b"PK\x03\x04") or start[8:] != b"{"


def _manifest(file: Path) -> Manifest:
    try:
        with zipfile.ZipFile(file) as archive:
            found = [n for n in archive.namelist() if n.endswith(f"/extra/{MANIFEST_NAME}")]
            if not found:
                raise SavedFileError("pdp.export did not write it. Load it with torch")
            # Torch does not look at the checksums.
            if archive.testzip() is not None:
                raise SavedFileError(f"it was altered or damaged after it was written. {_REMEDY}")
            return Manifest.loads(archive.read(found[0]))
    except (zipfile.BadZipFile, EOFError, OSError) as error:
        raise SavedFileError(f"it is cut short or not a pdp file ({error}). {_REMEDY}") from error


def _torch_export(file: Path, manifest: Manifest, outputs: pytree.TreeSpec) -> ExportedModel:
    with file.open("rb") as opened, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given buffer is not writable")
        module: Any = torch.export.load(opened).module(check_guards=False)
    # Calling forward skips the checks of the arguments, which the caller has made.
    return ExportedModel(manifest, module.forward, without_packing(module, outputs))


def _aotinductor(file: Path, manifest: Manifest, outputs: pytree.TreeSpec) -> ExportedModel:
    # Each runner serves one call at a time, and they share the weights.
    runners, nested = os.cpu_count() or 1, nesting(outputs)
    loader = torch._C._aoti.AOTIModelPackageLoader(str(file), "model", False, runners, -1)
    return ExportedModel(manifest, lambda *tensors: nested(loader.run(list(tensors))))


def _torchscript(file: Path, manifest: Manifest, outputs: pytree.TreeSpec) -> ExportedModel:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.load.* is deprecated")
        forward, nested = torch.jit.load(file).forward, nesting(outputs)
    return ExportedModel(manifest, forward if outputs.is_leaf() else lambda *t: nested(forward(*t)))


_LOADERS = {"torch_export": _torch_export, "aotinductor": _aotinductor, "torchscript": _torchscript}


def load_exported(path: FilePath) -> ExportedModel:
    """Raises ``SavedFileError`` with the end of a sentence; see ``file_format.loading``."""
    file = Path(path).expanduser()
    if file.suffix.lower() in SUFFIXES["onnx"]:
        raise SavedFileError("an ONNX file runs without pdp. Open it with ONNX Runtime")
    with file_format.refusing_damage():
        manifest = _manifest(file)
        return _LOADERS[manifest.format](file, manifest, pytree.treespec_loads(manifest.outputs))
