"""Reads and writes safetensors files.

Nothing here uses torch's parallel operators, which hang in a forked child.
"""

import json
import math
import os
from collections.abc import Mapping
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from pdp.ops.threads import run_in_parallel

_MOST_HEADER_BYTES = 100_000_000  # The limit of the safetensors format.
_PIECE_BYTES = 4 << 20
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


def _fill(memory: NDArray[np.uint8], descriptor: int, offset: int) -> None:
    def read(start: int) -> None:
        piece = memory[start : start + _PIECE_BYTES].data
        while len(piece):
            if not (count := os.preadv(descriptor, [piece], offset + start)):
                raise ValueError("it ends too early")
            piece, start = piece[count:], start + count

    run_in_parallel([partial(read, start) for start in range(0, len(memory), _PIECE_BYTES)])


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Returns the tensors, read straight into their memory, and the metadata.

    safetensors' own readers all map the file, so a file that shrank would kill the process.
    """
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        header_size = int.from_bytes(file.read(8), "little")
        if header_size > min(size - 8, _MOST_HEADER_BYTES):
            raise ValueError("it has no whole header")
        entries = json.loads(file.read(header_size))
        metadata = dict(entries.pop("__metadata__", None) or {})
        start, tensors, position = 8 + header_size, {}, 0
        placed = sorted(entries.items(), key=lambda item: item[1]["data_offsets"])
        # Neighbours of one type share memory. NumPy asks for huge pages for so large an array,
        # and hash tables are faster to read on those.
        for dtype, run in groupby(placed, lambda item: _DTYPES[item[1]["dtype"]]):
            first, spans = position, []
            for name, entry in run:
                shape = tuple(map(int, entry["shape"]))
                end = position + math.prod(shape) * dtype.itemsize
                if entry["data_offsets"] != [position, end] or not position <= end <= size - start:
                    raise ValueError(f"the tensor {name!r} is not where the header says")
                spans.append((name, shape, slice(position - first, (position := end) - first)))
            memory = np.empty(position - first, np.uint8)
            _fill(memory, file.fileno(), start + first)
            for name, shape, span in spans:
                integers = memory[span].view(f"i{dtype.itemsize}").reshape(shape)
                tensors[name] = torch.from_numpy(integers).view(dtype)
        if position != size - start:
            raise ValueError("its size does not match its header")
    return dict(sorted(tensors.items())), metadata
