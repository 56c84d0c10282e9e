"""Tries whether a user's statistic is a sum over rows, as the default merge takes it to be."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import torch
from torch import Tensor

Tensors = Mapping[str, Tensor]


def _cut(forms: Sequence[str], tensors: Sequence[Tensor], rows: int) -> list[list[Tensor]]:
    """Returns the tensors of the first rows, and those of the others."""
    given, ends = iter(tensors), []
    for form in forms:
        values = rows
        if form.endswith("_list"):
            ends.append(rows)
            values = int(next(given)[:rows].sum())
        if form.startswith("text"):
            next(given)
            ends.append(int(next(given)[:values].clamp(min=0).sum()))
        else:
            next(given)
        ends.append(values)
    pairs = list(zip(tensors, ends, strict=True))
    return [[own[:end] for own, end in pairs], [own[end:] for own, end in pairs]]


def _adds_up(a: Tensor, b: Tensor, both: Tensor, rows: int) -> bool:
    if not a.shape == b.shape == both.shape:
        return False
    if not (both.is_floating_point() or both.is_complex()):
        return torch.equal(a + b, both)
    # Sums round differently in another order, and more so where their terms cancel.
    eps = torch.finfo(both.dtype).eps
    slack = (a.abs() + b.abs()) * max(1e-4, 8 * eps) + 16 * eps * rows**0.5
    return not ((a + b - both).abs() > slack).any()


def entry_that_is_no_sum(
    summarize: Callable[[Sequence[Tensor]], Tensors],
    forms: Sequence[str],
    tensors: Sequence[Tensor],
    whole: Tensors,
) -> str | None:
    """Returns the name of such an entry of ``whole``, the statistic of a chunk, if there is one."""
    rows = len(tensors[1 if forms[0] == "text" else 0])
    # Taking every row twice shows up an extreme or a mean, and halves show up a variance.
    trials = [(whole, whole, summarize([torch.cat([own, own]) for own in tensors]))]
    if rows > 1:
        # The user's method may fail on a half that has only missing values.
        with suppress(RuntimeError, IndexError, ValueError):
            first, second = map(summarize, _cut(forms, tensors, rows // 2))
            trials.append((first, second, whole))
    for name in whole:
        for trial in trials:
            if not all(name in own for own in trial):
                return name
            a, b, both = (own[name] for own in trial)
            if not _adds_up(a, b, both, rows):
                return name
    return None
