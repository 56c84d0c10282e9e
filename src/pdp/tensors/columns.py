"""The features of a batch as named columns, for libraries that take a table or one matrix."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pdp.errors import DataError
from pdp.schema import Output
from pdp.tensors.dlpack import to_numpy

# The names of some columns, and their values as [rows, columns].
Block = tuple[Sequence[str], NDArray[Any]]


def block_of(output: Output, values: Tensor) -> Block:
    """Names a tensor's columns. A vector that has no names of its own is numbered."""
    array = to_numpy(repr(output.name), values)
    if array.ndim == 1:
        return [output.name], array[:, None]
    array = array.reshape(len(array), np.prod(array.shape[1:]))
    numbered = [f"{output.name}.{at}" for at in range(array.shape[1])]
    return output.columns if len(output.columns) == len(numbered) else numbered, array


def distinct_names(groups: Iterable[Sequence[str]]) -> list[str]:
    names = [name for group in groups for name in group]
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        raise DataError(f"Two columns would be named {name!r}. Rename one of the features.")
    return names


def matrix_of(blocks: Sequence[Block]) -> NDArray[Any]:
    """The blocks side by side: in float32 if that holds every value exactly, or else in float64."""
    exact = True
    for names, array in blocks:
        if array.dtype.kind == "i" and array.size:
            largest = max(int(array.max()), -int(array.min()))
            if largest > 2**53:
                raise DataError(
                    f"Feature {names[0]!r} has integers that a matrix of floats would round. "
                    "Use to_pandas(), which keeps them."
                )
            exact &= largest <= 2**24
        exact &= array.dtype != np.float64
    arrays = [array for _, array in blocks]
    return np.concatenate(arrays, 1, dtype=np.float32 if exact else np.float64)
