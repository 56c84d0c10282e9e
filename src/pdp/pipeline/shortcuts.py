"""Uses the quicker ways that stages offer for one row and for large tables."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

from pdp.features.base import Parts, Shortcut, Stage
from pdp.pipeline.chunks import with_table
from pdp.pipeline.runner import Runner
from pdp.sources.dataset import Chunk

RowStep = Callable[[dict[str, Any]], Parts | None]


def _row_step(stage: Stage[Any]) -> RowStep:
    runner = Runner([(stage.transform, stage.inputs)])

    def packed(row: dict[str, Any]) -> Parts | None:
        tensors = runner.packer.pack_row(row)
        return None if tensors is None else runner(tensors, None)[0]

    return stage.row_shortcut() or packed


class RowRunner:
    """Runs stages on one row of plain Python values."""

    def __init__(self, stages: Sequence[Stage[Any]], label_stages: Sequence[Stage[Any]]) -> None:
        self._stages, self._label_stages = stages, label_stages

    def __reduce__(self) -> tuple[Any, ...]:
        # The steps hold addresses, so a copy makes its own.
        return RowRunner, (self._stages, self._label_stages)

    @cached_property
    def _steps(self) -> tuple[list[RowStep], list[RowStep]]:
        features = list(map(_row_step, self._stages))
        return features, [*features, *map(_row_step, self._label_stages)]

    def __call__(self, row: dict[str, Any], labelled: bool) -> list[Parts] | None:
        """Each stage's result, or None if the row needs the general path."""
        results = []
        for step in self._steps[labelled]:
            if (parts := step(row)) is None:
                return None
            results.append(parts)
        return results


def with_shortcuts(
    stages: Sequence[Stage[Any]], runner: Runner, chunk: Chunk
) -> tuple[Runner, Chunk]:
    """The quickest runner of these stages for this chunk, and the chunk as it needs it."""
    offered = [stage.table_shortcut(chunk.table) for stage in stages]
    if not any(offered):
        return runner, chunk
    pairs = zip(offered, stages, strict=True)
    steps = [own or Shortcut(stage.transform, stage.inputs, {}) for own, stage in pairs]
    read = {column.name for step in steps for block in step.inputs for column in block.columns}
    columns = {name: chunk.table.column(name) for name in chunk.table.column_names if name in read}
    table = pa.table(columns | {name: a for step in steps for name, a in step.columns.items()})
    return Runner([(step.transform, step.inputs) for step in steps]), with_table(chunk, table)
