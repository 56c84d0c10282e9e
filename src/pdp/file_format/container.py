"""The saved file: safetensors with versioned JSON metadata and a checksum. No pickle."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from pdp.errors import OptionError, SavedFileError
from pdp.ops.vocabulary import hash_bytes
from pdp.writing import FilePath, replacing

FORMAT_VERSION = 1

_HASH_BLOCK = 1 << 20
# Smaller tensors are copied out of the file, so that most models do not depend on it once loaded.
_LEAST_MAPPED_BYTES = 1 << 23


class Saved(NamedTuple):
    """What a file holds: the name of a class, its JSON settings, and its ``state_dict``."""

    kind: str
    config: dict[str, Any]
    tensors: dict[str, Tensor]


def json_tensor(value: Any) -> Tensor:
    """JSON as a uint8 tensor, for what a ``state_dict`` must carry that is not numbers."""
    try:
        text = json.dumps(value)
    except TypeError as error:
        raise OptionError(f"An option cannot be saved: {error}. Use plain values.") from error
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)


def tensor_json(tensor: Tensor) -> Any:
    return json.loads(tensor.cpu().numpy().tobytes())


def checksum(tensors: Mapping[str, Tensor], text: str = "") -> str:
    """A digest of some text, and of the tensors' names, types, shapes and bytes."""
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, str(tensor.dtype), list(tensor.shape)]).encode())
        if tensor.numel():
            flat = tensor.contiguous().as_strided((tensor.numel(),), (1,))
            digest.update(hash_bytes(flat.view(torch.uint8), _HASH_BLOCK).numpy().tobytes())
    return digest.hexdigest()


def check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise SavedFileError(
            f"it has format version {version}, and this pdp reads up to {FORMAT_VERSION}. "
            "Upgrade pdp"
        )


@contextmanager
def refusing_damage() -> Iterator[None]:
    """Turns whatever goes wrong in reading untrusted state into ``SavedFileError``."""
    try:
        yield
    except SavedFileError:
        raise
    except OptionError as error:
        raise SavedFileError(str(error).rstrip(".")) from error
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as e:
        raise SavedFileError(f"its contents are not valid ({e})") from e


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Completes the sentence of a ``SavedFileError``."""
    try:
        yield
    except SavedFileError as error:
        raise SavedFileError(f"Cannot load {what}: {error}.") from error


def write(path: FilePath, saved: Saved) -> None:
    tensors, seen = {}, set()
    for name, tensor in saved.tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        # safetensors refuses tensors that share memory.
        storage = tensor.untyped_storage().data_ptr()
        tensors[name] = tensor.clone() if storage in seen else tensor
        seen.add(storage)
    header = json.dumps({"format_version": FORMAT_VERSION, "kind": saved.kind, **saved.config})
    with replacing(path) as scratch:
        save_file(tensors, scratch, {"pdp": header, "checksum": checksum(tensors, header)})


def read(path: FilePath) -> Saved:
    """Raises ``SavedFileError`` with the end of a sentence; see ``loading``."""
    remedy = "Restore it from a copy, or fit and save again"
    file = Path(path).expanduser()
    if not file.is_file():
        raise SavedFileError("there is no such file. Check the path")
    try:
        with safe_open(file, "pt") as opened:
            metadata = opened.metadata() or {}
            tensors = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
    except OSError as error:
        raise SavedFileError(f"{error}. Check its rights") from error
    except (SafetensorError, RuntimeError, ValueError, TypeError) as error:
        raise SavedFileError(f"it is cut short or not a pdp file ({error}). {remedy}") from error
    if "pdp" not in metadata:
        raise SavedFileError("it is a safetensors file, but pdp did not write it")
    with refusing_damage():
        config = json.loads(metadata["pdp"])
        check_version(config.pop("format_version"))
        if metadata.get("checksum") != checksum(tensors, metadata["pdp"]):
            raise SavedFileError(f"it was altered or damaged after it was saved. {remedy}")
        own = {n: t.clone() for n, t in tensors.items() if t.nbytes < _LEAST_MAPPED_BYTES}
        return Saved(config.pop("kind"), config, tensors | own)
