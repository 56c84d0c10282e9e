"""Reads and writes safetensors files.

Nothing here uses torch's parallel operators, which hang in a forked child.
"""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

_MOST_HEADER_BYTES = 100_000_000  # The limit of the safetensors format.
_INTEGERS_BY_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_DTYPES = {
    "BOOL": torch.bool,
    "BF16": torch.bfloat16,
    "C64": torch.complex64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    **{f"F{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
}


def _copy(tensor: Tensor) -> Tensor:
    # NumPy lacks some of torch's types, so it copies integers of the same size.
    integers = tensor.view(_INTEGERS_BY_SIZE[tensor.element_size()]).numpy()
    return torch.from_numpy(integers.copy()).view(tensor.dtype)


def bytes_of(tensor: Tensor) -> Tensor:
    """Returns a tensor's bytes in row-major order: a view if it is contiguous, and else a copy."""
    whole = tensor if tensor.is_contiguous() else _copy(tensor)
    return whole.as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    """Writes CPU tensors, or raises ``OSError``."""
    # safetensors refuses tensors that have gaps or share memory.
    separate, storages = {}, set()
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage().data_ptr()
        usable = tensor.is_contiguous() and storage not in storages
        separate[name] = tensor if usable else _copy(tensor)
        storages.add(storage)
    try:
        save_file(separate, path, metadata)
    except SafetensorError as error:
        raise OSError(str(error)) from error


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Returns the tensors, each read straight into memory of its own, and the metadata.

    safetensors' own readers all map the file, so a file that shrank would kill the process.
    """
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        header_size = int.from_bytes(file.read(8), "little")
        if header_size > min(size - 8, _MOST_HEADER_BYTES):
            raise ValueError("it has no whole header")
        entries = json.loads(file.read(header_size))
        metadata = dict(entries.pop("__metadata__", None) or {})
        tensors, position, data_size = {}, 0, size - 8 - header_size
        for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
            dtype, shape = _DTYPES[entry["dtype"]], tuple(map(int, entry["shape"]))
            end = position + math.prod(shape) * dtype.itemsize
            if entry["data_offsets"] != [position, end] or end > data_size:
                raise ValueError(f"the tensor {name!r} is not where the header says")
            # NumPy asks for huge pages, on which large hash tables are faster to read.
            memory = np.empty(math.prod(shape), f"i{dtype.itemsize}")
            tensors[name] = torch.from_numpy(memory).view(dtype).reshape(shape)
            position += file.readinto(memory.data)
        if position != data_size:
            raise ValueError("its size does not match its header")
    return dict(sorted(tensors.items())), metadata
