"""The jagged operators in plain torch operations, for devices without a native kernel.

``pdp.tensors.operators`` documents each function and picks between the two versions.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def offsets_of(lengths: Tensor) -> Tensor:
    return torch.cat([lengths.new_zeros(1, dtype=torch.int64), lengths.cumsum(0)])


def row_of_each_value(offsets: Tensor, total: int) -> Tensor:
    return torch.repeat_interleave(offsets.diff(), output_size=total)


def positions(starts: Tensor, lengths: Tensor, total: int) -> Tensor:
    """The ranges from each start, of each length, end to end."""
    shifts = starts - (lengths.cumsum(0) - lengths)
    steps = torch.arange(total, device=starts.device)
    return shifts.repeat_interleave(lengths, output_size=total) + steps


def taken_ranges(offsets: Tensor, index: Tensor, keys: int) -> tuple[Tensor, Tensor]:
    """Where the rows of ``index`` start under each key, and their lengths."""
    shape = (keys, (offsets.shape[0] - 1) // keys)
    starts = offsets[:-1].reshape(shape)[:, index].flatten()
    return starts, offsets[1:].reshape(shape)[:, index].flatten() - starts


def take(
    values: Tensor, offsets: Tensor, index: Tensor, keys: int, total: int | None = None
) -> tuple[Tensor, Tensor]:
    starts, lengths = taken_ranges(offsets, index, keys)
    size: int = lengths.sum().item() if total is None else total  # type: ignore[assignment]
    return values.index_select(0, positions(starts, lengths, size)), lengths


def cat_positions(lengths: Sequence[Tensor], keys: int, total: int) -> Tensor:
    """For each value of a joined batch, its place among the parts laid end to end."""
    sizes = torch.stack([part.reshape(keys, part.shape[0] // keys).sum(1) for part in lengths])
    starts = sizes.flatten().cumsum(0).view_as(sizes) - sizes
    return positions(starts.T.flatten(), sizes.T.flatten(), total)


def cat(values: Sequence[Tensor], lengths: Sequence[Tensor], keys: int) -> Tensor:
    joined = torch.cat(list(values))
    return joined.index_select(0, cat_positions(lengths, keys, joined.shape[0]))


def _with_spare_row(values: Tensor, fill: Tensor) -> Tensor:
    """Appends a row for places without a value to point at, so that no case needs a branch."""
    return torch.cat([values, fill.expand(1, *values.shape[1:])])


def pad(values: Tensor, offsets: Tensor, length: int, fill: Tensor) -> Tensor:
    places = offsets[:-1, None] + torch.arange(length, device=values.device)
    places = places.masked_fill(places >= offsets[1:, None], -1)
    return _with_spare_row(values, fill)[places]


def unpad(padded: Tensor, offsets: Tensor, total: int) -> Tensor:
    rows, length = row_of_each_value(offsets, total), padded.shape[1]
    columns = torch.arange(total, device=padded.device) - offsets[rows]
    places = (rows * length + columns).masked_fill(columns >= length, -1)
    return _with_spare_row(padded.flatten(0, 1), padded.new_zeros(()))[places]


def sum_rows(values: Tensor, offsets: Tensor) -> Tensor:
    zeros = values.new_zeros(offsets.shape[0] - 1, *values.shape[1:])
    return zeros.index_add(0, row_of_each_value(offsets, values.shape[0]), values)


def max_rows(values: Tensor, offsets: Tensor) -> Tensor:
    total, shape = values.shape[0], (offsets.shape[0] - 1, *values.shape[1:])
    column = (total, *[1] * (values.dim() - 1))
    rows, found = row_of_each_value(offsets, total), values.detach()
    spread = rows.view(column).expand_as(values)
    best = found.new_zeros(shape).scatter_reduce(0, spread, found, "amax", include_self=False)
    # The first of equal maxima takes the whole gradient, as in the native kernel.
    wins = (found == best[rows]) | found.isnan()
    places = torch.arange(total, device=values.device).view(column).masked_fill(~wins, total)
    first = rows.new_full(shape, total).scatter_reduce(0, spread, places, "amin")
    return _with_spare_row(values, values.new_zeros(())).gather(0, first)


def take_dense(tensors: Sequence[Tensor], index: Tensor) -> list[Tensor]:
    return [tensor[index] for tensor in tensors]


def join_columns(tensors: Sequence[Tensor], ranges: Sequence[int]) -> Tensor:
    triples = zip(ranges[::3], ranges[1::3], ranges[2::3], strict=True)
    return torch.cat([tensors[source].narrow(1, at, width) for source, at, width in triples], 1)
