"""Runs the windows of a pipeline apart from its other steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pdp.backends.cpu import Known, Program, Rows, located
from pdp.backends.packing import Packer
from pdp.engine.pipeline import Pipeline
from pdp.engine.stores import Frozen, Role, Stores
from pdp.features.series.window import Window
from pdp.program.linear import blocks_of
from pdp.sources.dataset import Chunk

# For each window, the states that some rows follow. It pickles.
Past = Sequence[Frozen]
# As in csrc/kernels/lists/span.h.
_COUNT_BITS = 21


@dataclass(frozen=True)
class WindowOutputs:
    """What each window returned for some rows: two matrices, or spans and their pool."""

    pairs: tuple[tuple[NDArray[Any], NDArray[Any]], ...] = ()

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for pair in self.pairs for array in pair)

    def take(self, rows: slice | NDArray[np.int64]) -> "WindowOutputs":
        pairs = (
            _compacted(first[rows], second) if second.ndim == 1 else (first[rows], second[rows])
            for first, second in self.pairs
        )
        return WindowOutputs(tuple(pairs))

    @staticmethod
    def joined(parts: Sequence["WindowOutputs"]) -> "WindowOutputs":
        pairs = []
        for own in zip(*(part.pairs for part in parts), strict=True):
            first, second = map(np.concatenate, zip(*own, strict=True))
            if second.ndim == 1:
                starts = np.cumsum([0, *(len(pool) for _, pool in own[:-1])])
                first[:, :-1] += (
                    starts.repeat([len(spans) for spans, _ in own])[:, None] << _COUNT_BITS
                )
            pairs.append((first, second))
        return WindowOutputs(tuple(pairs))


def _compacted(spans: NDArray[Any], pool: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Gives the spans a pool of their own, if that is smaller than the one that they share."""
    starts, counts = np.divmod(spans[:, :-1].ravel(), 1 << _COUNT_BITS)
    if (total := counts.sum()) >= len(pool):
        return spans, pool
    firsts, spans = counts.cumsum() - counts, spans.copy()
    spans[:, :-1] = (firsts << _COUNT_BITS | counts).reshape(spans[:, :-1].shape)
    return spans, pool[(starts - firsts).repeat(counts) + np.arange(total)]


class History:
    """The windows of a pipeline. It holds no rows itself.

    Attributes:
        layouts: How each window remembers an entity.
        packer: The columns that they read.
        row_bytes: About the size of their outputs for a row.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self._calls = pipeline, pipeline.windows
        windows: list[Window] = [call.function for call in self._calls]  # type: ignore[misc]
        self.layouts = [window.layout for window in windows]
        self.row_bytes = sum(window.row_bytes for window in windows)
        self._arguments = [
            Program(call.argument_results, pipeline.packer.blocks) for call in self._calls
        ]
        self.packer = Packer(
            blocks_of([n for call in self._calls for _, own in call.arguments for n in own])
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return History, (self.pipeline,)

    def run(self, rows: Rows) -> list[Sequence[Tensor]]:
        """Returns the tensors of each window, which uses its store if ``Stores.run`` calls this."""
        results = []
        for call, arguments in zip(self._calls, self._arguments, strict=True):
            tensors = arguments(rows)
            try:
                results.append(call.function(*tensors))
            except RuntimeError as error:
                raise located(error, rows, call.subject) from None
        return results

    def known(self, outputs: WindowOutputs) -> Known:
        """Returns the windows' outputs in the form that a program takes."""
        # An array that came through Ray's shared memory is read-only.
        return {
            call: [torch.from_numpy(np.require(array, requirements=["C", "W"])) for array in pair]
            for call, pair in zip(self._calls, outputs.pairs, strict=True)
        }

    def follow(self, stores: Stores, chunk: Chunk, *, remember: bool) -> WindowOutputs:
        """Returns the windows' outputs for rows that follow the states in some stores."""
        results = stores.run(self.run, chunk, remember=remember)
        return WindowOutputs(tuple((first.numpy(), second.numpy()) for first, second in results))

    def series(self, chunk: Chunk, past: Past | None = None) -> WindowOutputs:
        """The same for a whole split, given the states of its entities before it."""
        return self.follow(Stores(self.layouts, Role.SCAN, past), chunk, remember=False)
