"""Packs rows for some stages, and hands each stage its own tensors."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from pdp.packing.inputs import Input
from pdp.packing.packer import Packer, cell_error
from pdp.sources.dataset import Chunk


class Runner:
    """Calls a method of each of some stages.

    Attributes:
        packer: Packs the inputs of all of them.
        spans: Where each one's tensors lie among the packed ones.
    """

    def __init__(self, steps: Sequence[tuple[Callable[..., Any], Sequence[Input]]]) -> None:
        self.packer = Packer([block for _, inputs in steps for block in inputs])
        self.spans: list[slice] = []
        self._steps = []
        for method, inputs in steps:
            start = self.spans[-1].stop if self.spans else 0
            self.spans.append(slice(start, start + sum(block.tensor_count for block in inputs)))
            columns = [column for block in inputs for column in block.columns]
            self._steps.append((method, self.spans[-1], columns))

    def __call__(self, tensors: Sequence[Tensor], chunk: Chunk | None) -> list[Any]:
        """Each step's result. ``chunk`` places a bad cell in its file."""
        results = []
        for method, span, columns in self._steps:
            try:
                results.append(method(*tensors[span]))
            except RuntimeError as error:
                worded = cell_error(error, columns, chunk)
                if worded is error:
                    raise
                raise worded from None
        return results

    def run_chunk(self, chunk: Chunk, positions: Tensor | None = None) -> list[Any]:
        return self(self.packer.pack(chunk, positions), chunk)

    def run_row(self, row: dict[str, Any]) -> list[Any] | None:
        """None unless the row's values are plain."""
        tensors = self.packer.pack_row(row)
        return None if tensors is None else self(tensors, None)
