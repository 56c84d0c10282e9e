"""The path of raw rows: one native program for the stages that have steps, then the others."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from torch import Tensor

from pdp.features.base import Parts, Stage
from pdp.ops.library import single_threaded, thread_count
from pdp.ops.program import TARGETS, Program, Written
from pdp.packing.packer import TABLE_ERRORS, table_error
from pdp.pipeline.assembly import Assembler, Joiner, with_labels
from pdp.pipeline.chunks import slice_chunk
from pdp.pipeline.runner import Runner
from pdp.schema import Schema
from pdp.sources.dataset import Chunk
from pdp.tensors.batch import Batch
from pdp.tensors.keyed_jagged import KeyedJaggedTensor

# Stages that need packing take a large table in slices of about this many cells, which stay in
# cache.
_SLICE_CELLS = 640_000
_LEAST_SLICE_ROWS = 2048
# More would queue for the interpreter.
_MOST_SLICE_THREADS = 8


def _runner(stages: Sequence[Stage[Any]]) -> Runner:
    return Runner([(stage.transform, stage.inputs) for stage in stages])


class Fused:
    """Gives what the stages' operators give. It holds addresses, so it cannot be pickled."""

    def __init__(
        self, schema: Schema, stages: Sequence[Stage[Any]], label_stages: Sequence[Stage[Any]]
    ) -> None:
        offered = [stage.steps() for stage in stages]
        steps = {name: step for own in offered for name, step in (own or {}).items()}
        outputs = [output for output in schema if output.name in steps]
        rest = [stage for stage, own in zip(stages, offered, strict=True) if own is None]
        self._schema, self._keys = schema, schema.jagged_keys
        self._program = Program([steps[output.name] for output in outputs], outputs)
        self._lists = sum(output.kind == "jagged" for output in outputs)
        self._rest = _runner(rest) if rest else None
        self._labels = _runner(label_stages)
        self._assemble = Assembler(schema, [outputs, *(stage.outputs() for stage in rest)])
        # Slices save a copy of what is joined from several stages, and extras are not.
        joins = any(o.kind in TARGETS for stage in rest for o in stage.outputs())
        self._sliced = joins and not any(stage.reads_other_rows for stage in rest)
        cells = sum(len(block.columns) for stage in stages for block in stage.inputs)
        self._slice_rows = max(_SLICE_CELLS // cells // 512 * 512, _LEAST_SLICE_ROWS)

    def row(self, row: dict[str, Any], labelled: bool) -> Batch | None:
        """The batch of one row of plain values, or None if it must go through Arrow."""
        if (written := self._program.run_row(row)) is None:
            return None
        if self._rest is None:
            batch = self._batch(written, 1)
        elif (parts := self._rest.run_row(row)) is not None:
            batch = self._assemble([self._parts(written, 1), *parts], 1)
        else:
            return None
        if not labelled:
            return batch
        return None if (parts := self._labels.run_row(row)) is None else with_labels(batch, parts)

    def table(self, chunk: Chunk, positions: Tensor | None, labelled: bool) -> Batch:
        rows = chunk.table.num_rows
        if self._rest is None:
            batch = self._batch(self._written(chunk), rows)
        elif self._sliced and rows > self._slice_rows * 3 // 2:
            batch = self._in_slices(chunk, positions)
        else:
            batch = self._assemble(self._all_parts(chunk, positions), rows)
        return with_labels(batch, self._labels.run_chunk(chunk)) if labelled else batch

    def _written(self, chunk: Chunk) -> Written:
        try:
            return self._program.run_table(chunk.table)
        except TABLE_ERRORS as error:
            raise table_error(error, self._program.columns, chunk) from None

    def _batch(self, written: Written, rows: int) -> Batch:
        dense, ids, items, counts = written
        if items is None:
            return Batch(self._schema, dense, ids)
        lists = KeyedJaggedTensor._trusted(self._keys, items, counts, None, rows)
        return Batch(self._schema, dense, ids, lists)

    def _parts(self, written: Written, rows: int) -> Parts:
        dense, ids, items, counts = written
        jagged = None if items is None else (items, counts.view(self._lists, rows), None)
        return Parts(dense, ids, jagged)

    def _all_parts(self, chunk: Chunk, positions: Tensor | None) -> list[Parts]:
        assert self._rest is not None
        own = (
            self._parts(self._written(chunk), chunk.table.num_rows)
            if self._program.columns
            else Parts()
        )
        return [own, *self._rest.run_chunk(chunk, positions)]

    def _in_slices(self, chunk: Chunk, positions: Tensor | None) -> Batch:
        rows, step = chunk.table.num_rows, self._slice_rows
        joiner, starts = Joiner(self._schema, rows), range(0, rows, step)

        def add(start: int) -> list[Parts]:
            part = slice_chunk(chunk, start, step)
            own = None if positions is None else positions[start : start + step]
            parts = self._all_parts(part, own)
            joiner.add(start, self._assemble(parts, part.table.num_rows, with_lists=False))
            return [Parts(jagged=staged.jagged) for staged in parts]

        def add_alone(start: int) -> list[Parts]:
            with single_threaded():
                return add(start)

        # With slices to spare, a thread for each beats threads within each: none waits for Python,
        # or for another to fault in the same page.
        threads = thread_count()
        if 1 < threads <= min(_MOST_SLICE_THREADS, len(starts) // 4):
            pool = ThreadPoolExecutor(threads, "pdp-slice")
            try:
                lists = list(pool.map(add_alone, starts))
            finally:
                pool.shutdown(cancel_futures=True)
        else:
            lists = list(map(add, starts))
        return joiner.whole(self._assemble.lists(lists, rows))
