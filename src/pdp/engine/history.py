"""Runs a pipeline on rows whose entities have earlier rows somewhere else."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor

from pdp.backends.cpu import Known, Program, Rows, located
from pdp.backends.packing import Packer
from pdp.engine.pipeline import Pipeline
from pdp.errors import DataError
from pdp.features.series.window import Memory, Window
from pdp.ops.faults import Cause
from pdp.program.linear import blocks_of
from pdp.sources.dataset import Chunk
from pdp.tensors.batch import Batch

# A memory per window. It pickles.
Past = Sequence[Memory]
Changes = list[dict[bytes, bytes]]

_SORT_FILES = (
    "A Loader reads the data piece by piece, so each entity's rows must be in order of time from "
    "the first file to the last. Sort by time, or by entity and time."
)


class History:
    """The engine of a stream, and of a loader over time series. It holds no rows itself.

    Attributes:
        windows: Those of the pipeline's time series.
        packer: The columns that they read.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self._calls = pipeline, pipeline.windows
        self.windows: list[Window] = [call.function for call in self._calls]  # type: ignore[misc]
        self._arguments = [
            Program(call.argument_results, pipeline.packer.blocks) for call in self._calls
        ]
        self.packer = Packer(
            blocks_of([n for call in self._calls for _, own in call.arguments for n in own])
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return History, (self.pipeline,)

    def resume(
        self, rows: Rows, past: Past, remedy: str, *, outputs: bool = True
    ) -> tuple[list[Tensor], Changes]:
        """Returns the matrices of all windows, and what these rows add to the past.

        ``remedy`` is what to say of a row that is earlier than the past.
        """
        matrices, changes = [], []
        for call, window, arguments, memory in zip(
            self._calls, self.windows, self._arguments, past, strict=True
        ):
            data, lengths, values = arguments(rows)
            try:
                own, changed = window.resume(data, lengths, values, memory, outputs=outputs)
            except RuntimeError as error:
                worded = located(error, rows, call.subject)
                late = getattr(worded, "cause", None) == Cause.OUT_OF_ORDER
                raise (DataError(f"{worded} {remedy}") if late else worded) from None
            matrices += own
            changes.append(changed)
        return matrices, changes

    def known(self, matrices: Sequence[Tensor]) -> Known:
        """Returns the windows' matrices in the form that a program takes."""
        given = (matrix.contiguous() for matrix in matrices)
        return {call: [next(given) for _ in range(call.count)] for call in self._calls}

    def scan(self, chunks: Iterable[Chunk]) -> Iterator[Past]:
        """Yields, for each split of a source in turn, the past of its own entities.

        The chunks are unfiltered, and have the columns ``packer.required``. Rows may be in any
        order within a split. One that is earlier than a row of an earlier split is a ``DataError``.
        """
        whole: Changes = [{} for _ in self.windows]
        for chunk in chunks:
            _, changes = self.resume(chunk, whole, _SORT_FILES, outputs=False)
            past = []
            for memory, changed in zip(whole, changes, strict=True):
                past.append({key: memory[key] for key in changed if key in memory})
                memory.update(changed)
            yield past

    def series(self, chunk: Chunk, past: Past | None = None) -> list[Tensor]:
        """Returns the windows' matrices for a whole split, given what ``scan`` gave for it."""
        return self.resume(chunk, past or [{} for _ in self.windows], _SORT_FILES)[0]

    def transform(self, chunk: Chunk, positions: Tensor | None, series: Sequence[Tensor]) -> Batch:
        """As ``Pipeline.transform``, for any rows and their rows of what ``series`` gave."""
        return self.pipeline.transform(chunk, positions, known=self.known(series))
