"""Uses the quicker ways that stages offer for large tables."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from pdp.features.base import Shortcut, Stage
from pdp.pipeline.chunks import with_table
from pdp.pipeline.runner import Runner
from pdp.sources.dataset import Chunk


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
