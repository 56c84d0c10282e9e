"""Ids as dense columns. The padding id never occurs, so it has no column."""

from collections.abc import Iterable

import torch
from torch import Tensor

from pdp.ops.lists import multi_hot
from pdp.schema import MISSING_ID, Output


def one_hot(ids: Tensor, cardinalities: list[int]) -> Tensor:
    """Ids ``[B, C]`` as float32 ``[B, sum(cardinality - 1)]``."""
    counts = torch.ones_like(ids.T, dtype=torch.int32, memory_format=torch.contiguous_format)
    return multi_hot(counts, ids.T.reshape(-1), None, [n - 1 for n in cardinalities], MISSING_ID)


def one_hot_output(name: str, unknown_buckets: int, values: Iterable[object]) -> Output:
    unknown = [f"<unknown {i}>" for i in range(unknown_buckets)]
    labels = ["<missing>", *(["<unknown>"] if unknown_buckets == 1 else unknown), *values]
    columns = tuple(f"{name}={label}" for label in labels)
    return Output(name=name, kind="dense", width=len(columns), columns=columns)
