"""Labels: numbers, classes, and sets of classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from pdp.analyzers.keys import NUMERIC, OPEN, key_type
from pdp.analyzers.vocabulary import Rule
from pdp.backends.packing import Packer
from pdp.errors import DataError, OptionError
from pdp.features import options
from pdp.features.base import Feature
from pdp.features.scope import Lowered, Scope
from pdp.features.vocabularies import column_type, find_vocabulary
from pdp.program import steps
from pdp.program.layout import Column, Form, PackedBlock
from pdp.schema import Output
from pdp.sources.dataset import Chunk

LabelSpec = str | Sequence[str] | Mapping[str, str] | None


@dataclass(frozen=True, kw_only=True)
class Label(Feature):
    """A column to predict.

    Attributes:
        task: ``"number"`` gives float32 ``[B]``; ``"class"`` int64 indexes ``[B]``;
            ``"classes"`` float32 ``[B, classes]`` from lists; ``"auto"`` decides at fit.
    """

    kind = "label"
    task: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        options.check_choice(self, "task", ("auto", "number", "class", "classes"))

    def settled(self, name: str, sample: pa.Table) -> "Label":
        """This label with its task decided from the first rows."""
        if self.task != "auto":
            return self
        field = sample.schema.field(name)
        if pa.types.is_nested(field.type):
            return Label(task="classes")
        if key_type(field) in NUMERIC:
            return Label(task="number")
        if key_type(field) == OPEN:
            for form, task in ((Form.NUMBER, "number"), (Form.TEXT_LIST, "classes")):
                try:
                    Packer([PackedBlock(form, (Column(name, name),))]).pack(Chunk(sample))
                except DataError:
                    continue
                return Label(task=task)
        return Label(task="class")

    def lower(self, scope: Scope) -> Lowered:
        """Classes are numbered in the order of their values. ``partial_fit`` appends new ones."""
        name, several = scope.name, self.task == "classes"
        if self.task == "number":
            problem = "{} is missing or infinite. Drop such rows, or leave out the whole column."
            x = steps.check(scope.read(Form.NUMBER), problem, required=True)
            scope.check(x)
            return Lowered(
                output=Output(name=name, kind="tensor"), nodes=[x], value=x, invert=Tensor.tolist
            )
        keys = scope.read(Form.TEXT_LIST if several else Form.TEXT)
        problem = "the label is missing. Drop such rows before fitting."
        scope.check(steps.check(steps.is_missing(keys), problem, high=0))
        classes = find_vocabulary(scope, keys, Rule(oov_buckets=0), column_type(scope, keys)).result
        ids, size = steps.lookup(keys, classes.table), classes.size

        def invert(given: Tensor) -> list[Any]:
            if not several:
                return classes.decode(given)
            return classes.decode_lists((given > 0.5).nonzero()[:, 1], (given > 0.5).sum(1))

        return Lowered(
            output=Output(
                name=name,
                kind="tensor",
                width=size if several else 1,
                cardinality=size,
                oov_buckets=0,
            ),
            nodes=[steps.multi_hot(ids, size, first_id=0) if several else ids],
            dtype=torch.float32 if several else torch.int64,
            shape=(size,) if several else (),
            value=ids,
            facts=classes.facts,
            invert=invert,
            ids=classes.ids,
            vocabulary=classes,
            keys=keys,
        )


def to_labels(spec: LabelSpec) -> dict[str, Label]:
    """Labels from a name, several names, or a dict from name to task."""
    tasks: Any = [spec] if isinstance(spec, str) else () if spec is None else spec
    if isinstance(tasks, list | tuple) and all(isinstance(name, str) for name in tasks):
        tasks = dict.fromkeys(tasks, "auto")
    if not isinstance(tasks, Mapping) or not all(isinstance(n, str) and n for n in tasks):
        raise OptionError(
            f"label must be a column's name, a list of names, or a dict from name to 'number', "
            f"'class' or 'classes'; got {spec!r:.80}."
        )
    return {name: Label(task=task) for name, task in tasks.items()}
