"""The path of one row of plain Python values."""

from collections.abc import Sequence
from typing import Any

from pdp.features.base import Parts, Stage
from pdp.ops.row import RowProgram
from pdp.pipeline.assembly import Assembler
from pdp.pipeline.runner import Runner
from pdp.schema import Schema
from pdp.tensors.batch import Batch
from pdp.tensors.keyed_jagged import KeyedJaggedTensor


def run_packed(runner: Runner, row: dict[str, Any]) -> list[Parts] | None:
    """Each stage's result through its operators, or None if the row needs the general path."""
    tensors = runner.packer.pack_row(row)
    return None if tensors is None else runner(tensors, None)


class RowRunner:
    """One native call runs every stage that has ``row_steps``, and the others run as usual."""

    def __init__(self, schema: Schema, stages: Sequence[Stage[Any]]) -> None:
        offered = [stage.row_steps() for stage in stages]
        steps = {name: step for own in offered for name, step in (own or {}).items()}
        outputs = [output for output in schema if output.name in steps]
        rest = [stage for stage, own in zip(stages, offered, strict=True) if own is None]
        self._schema, self._keys = schema, schema.jagged_keys
        self._program = RowProgram([steps[output.name] for output in outputs], outputs)
        self._rest = Runner([(stage.transform, stage.inputs) for stage in rest]) if rest else None
        self._assemble = Assembler(schema, [outputs, *(stage.outputs() for stage in rest)])

    def __call__(self, row: dict[str, Any]) -> Batch | None:
        """The features of the row, or None if it needs the general path."""
        if (written := self._program(row)) is None:
            return None
        dense, ids, items, counts = written
        if self._rest is None:
            if items is None:
                return Batch(self._schema, dense, ids)
            lists = KeyedJaggedTensor._trusted(self._keys, items, counts, None, 1)
            return Batch(self._schema, dense, ids, lists)
        if (parts := run_packed(self._rest, row)) is None:
            return None
        jagged = None if items is None else (items, counts[:, None], None)
        return self._assemble([Parts(dense, ids, jagged), *parts], 1)
