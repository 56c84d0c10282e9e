"""Makes the batches of a window out of its processed splits."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pdp.loading.blocks import Block, Picker
from pdp.loading.plan import Piece, Plan, Window
from pdp.ops.batching import PART, shuffled
from pdp.tensors.batch import Batch

# Each part costs time in every batch, so a window of many small splits is joined first.
_MOST_PARTS = 24


class Batcher:
    """Copies each row once, from its split straight to its place in a batch."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._orders: dict[tuple[int, int], NDArray[np.int64]] = {}

    def batches(
        self, window: Window, blocks: Mapping[int, Block], start: int
    ) -> Iterator[tuple[int, Batch]]:
        """The step and the batch, for the steps from ``start`` on."""
        picker = Picker([blocks[split] for split in window.splits])
        picks = self._picks(window)
        if len(window.splits) > _MOST_PARTS:
            picker = Picker([Block.of(picker.pick(picks), "")])
            picks = torch.from_numpy(np.arange(len(picks)))
        first = 0
        for step, size in zip(window.steps, window.sizes, strict=True):
            if step >= start:
                yield step, picker.pick(picks[first : first + size])
            first += size

    def _picks(self, window: Window) -> Tensor:
        # NumPy throughout: torch's own operators would wake its thread pool.
        parts = {split: at * PART for at, split in enumerate(window.splits)}
        earlier, self._orders = self._orders, {}
        runs = [
            np.concatenate([self._rows(piece, earlier) + parts[piece.split] for piece in stream])
            for stream in window.streams
        ]
        picks = np.concatenate(runs)
        if self._plan.shuffle:
            seed = self._plan.seed_for(
                "window", window.epoch, window.steps[0], *window.streams[0][0]
            )
            return shuffled(torch.from_numpy(picks), seed)
        if len(runs) > 1:
            progress = np.concatenate([(np.arange(len(run)) + 0.5) / len(run) for run in runs])
            picks = picks[np.argsort(progress, kind="stable")]
        return torch.from_numpy(picks)

    def _rows(
        self, piece: Piece, earlier: Mapping[tuple[int, int], NDArray[np.int64]]
    ) -> NDArray[np.int64]:
        rows = self._plan.rows[piece.split]
        if not self._plan.shuffle or piece.rows == rows:
            return np.arange(piece.start, piece.stop)
        key = (piece.cycle, piece.split)
        if (order := earlier.get(key)) is None:
            seed = self._plan.seed_for("rows", *key)
            order = shuffled(torch.from_numpy(np.arange(rows)), seed).numpy()
        self._orders[key] = order
        return order[piece.start : piece.stop]
