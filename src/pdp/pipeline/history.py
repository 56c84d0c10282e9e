"""Runs a pipeline on rows whose entities have earlier rows somewhere else."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor

from pdp.errors import DataError, OptionError
from pdp.features.base import Parts
from pdp.features.series_order import Memory
from pdp.features.series_stage import SeriesStage
from pdp.packing.packer import Packer, cell_error
from pdp.pipeline.pipeline import Pipeline
from pdp.pipeline.runner import Runner
from pdp.sources.dataset import Chunk
from pdp.tensors.batch import Batch

# A memory per order of the time series. It pickles.
Past = Sequence[Memory]
Changes = list[dict[bytes, bytes]]

_SORT_FILES = (
    "A Loader reads the data piece by piece, so each entity's rows must be in order of time from "
    "the first file to the last. Sort by time, or by entity and time."
)


def _as_they_are(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tensors


class History:
    """The engine of a stream, and of a loader over time series. It holds no rows itself.

    Attributes:
        stage: The pipeline's time series, if it has any.
        packer: Packs what they read.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.stage = next((s for s in pipeline.stages if isinstance(s, SeriesStage)), None)
        for stage in pipeline.stages:
            if stage.reads_other_rows and stage is not self.stage:
                raise OptionError(
                    f"Feature {next(iter(stage.features))!r} reads other rows, and keeps no "
                    "history. Call the preprocessor on the whole table."
                )
        self.packer = Packer(self.stage.inputs if self.stage else [])
        self._columns = [column for block in self.packer.inputs for column in block.columns]
        steps: list[tuple[Any, Any]] = [
            (_as_they_are if stage is self.stage else stage.transform, stage.inputs)
            for stage in pipeline.all_stages
        ]
        self.unlabelled, self._labelled = Runner(steps[: len(pipeline.stages)]), Runner(steps)

    def runner(self, has_column: Any) -> Runner:
        """What packs and runs rows that have these columns, up to their time series."""
        return self._labelled if self.pipeline.has_labels(has_column) else self.unlabelled

    def resume(
        self,
        tensors: Sequence[Tensor],
        chunk: Chunk | None,
        past: Past,
        remedy: str,
        *,
        outputs: bool = True,
    ) -> tuple[Parts, Changes]:
        """The time series of what ``packer`` packed. ``remedy`` is for a row out of order."""
        assert self.stage is not None
        try:
            return self.stage.resume(tensors, past, outputs=outputs)
        except RuntimeError as error:
            worded = cell_error(error, self._columns, chunk)
            late = isinstance(worded, DataError) and ": the row is out of order:" in str(worded)
            raise (DataError(f"{worded} {remedy}") if late else worded) from None

    def run(
        self,
        runner: Runner,
        tensors: Sequence[Tensor],
        chunk: Chunk | None,
        past: Past,
        remedy: str,
    ) -> tuple[Batch, Changes]:
        """The batch of what the runner packed, and what these rows add to the past."""
        parts, changes = runner(tensors, chunk), list[dict[bytes, bytes]]()
        if self.stage is not None:
            at = self.pipeline.stages.index(self.stage)
            parts[at], changes = self.resume(parts[at], chunk, past, remedy)
        return self.pipeline.assemble(parts, self.pipeline.rows_of(tensors)), changes

    def scan(self, chunks: Iterable[Chunk]) -> Iterator[Past]:
        """For each split of a source in turn, the past of its own entities.

        The chunks are unfiltered, and have the columns ``packer.required``. Rows may be in any
        order within a split. One that is earlier than a row of an earlier split is a ``DataError``.
        """
        assert self.stage is not None
        whole: Changes = [{} for _ in self.stage.orders]
        for chunk in chunks:
            _, changes = self.resume(
                self.packer.pack(chunk), chunk, whole, _SORT_FILES, outputs=False
            )
            past = []
            for memory, changed in zip(whole, changes, strict=True):
                past.append({key: memory[key] for key in changed if key in memory})
                memory.update(changed)
            yield past

    def series(self, chunk: Chunk, past: Past) -> list[Tensor]:
        """The outputs of the time series for a whole split, given what ``scan`` gave for it."""
        parts, _ = self.resume(self.packer.pack(chunk), chunk, past, _SORT_FILES)
        assert parts.dense is not None
        return [parts.dense, *(parts.extras or {}).values()]

    def transform(self, chunk: Chunk, positions: Tensor | None, series: Sequence[Tensor]) -> Batch:
        """As ``Pipeline.transform``, for any rows and their rows of what ``series`` gave."""
        assert self.stage is not None
        parts = self.runner(chunk.table.column_names.__contains__).run_chunk(chunk, positions)
        windows = [output.name for output in self.stage.outputs() if output.kind == "tensor"]
        extras = dict(zip(windows, series[1:], strict=True))
        parts[self.pipeline.stages.index(self.stage)] = Parts(series[0], extras=extras)
        return self.pipeline.assemble(parts, len(chunk.table))
