"""Labels: numbers, classes, and sets of classes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from pdp.errors import DataError, OptionError
from pdp.features import options
from pdp.features.base import Context, Feature, Parts, Stage
from pdp.features.keys import OPEN, key_type
from pdp.features.state import State
from pdp.features.vocabulary import Rule, Vocabularies
from pdp.ops.faults import CellFault
from pdp.ops.lists import multi_hot
from pdp.ops.numbers import NumberPlan, plan_tensor, transform_numbers
from pdp.ops.vocabulary import lookup, lookup_lists
from pdp.packing.inputs import Column, Form, Input
from pdp.packing.packer import Packer
from pdp.schema import Output
from pdp.sources.dataset import Chunk
from pdp.stats.counts import KeyCounts

LabelSpec = str | Sequence[str] | Mapping[str, str] | None


@dataclass(frozen=True, kw_only=True)
class Label(Feature):
    """A column to predict.

    Attributes:
        task: ``"number"`` gives float32 ``[B]``; ``"class"`` int64 indexes ``[B]``;
            ``"classes"`` float32 ``[B, classes]`` from lists; ``"auto"`` decides at fit.
    """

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
        if key_type(field) in ("bool", "int", "uint", "float"):
            return Label(task="number")
        if key_type(field) == OPEN:
            for form, task in ((Form.NUMBER, "number"), (Form.TEXT_LIST, "classes")):
                try:
                    Packer([Input(form, (Column(name, name),))]).pack(Chunk(sample))
                except DataError:
                    continue
                return Label(task=task)
        return Label(task="class")

    def stage(self) -> type[Stage[Any]]:
        stages = {"number": NumberLabels, "class": ClassLabels, "classes": MultiLabels}
        return stages[self.task]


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


class _Checked:
    """The statistic of a pass that only checks the rows."""

    def merge(self, other: "_Checked") -> "_Checked":
        return self


def _by_name(names: Sequence[str], columns: Tensor) -> Parts:
    if len(names) == 1:
        return Parts(extras={names[0]: columns.squeeze(1)})
    return Parts(extras={name: columns[:, i].contiguous() for i, name in enumerate(names)})


class NumberLabels(Stage[Label]):
    def __init__(self, features: Mapping[str, Label], context: Context) -> None:
        super().__init__(features, context)
        self.inputs = [self.read(Form.NUMBER)]
        self._names = list(features)
        self._plan = plan_tensor([NumberPlan(impute=math.nan)] * len(features))
        self._knots = self._plan.new_empty(0)
        self.fitted = True

    def summarize(self, *tensors: Tensor) -> _Checked:
        self.transform(*tensors)
        return _Checked()

    def absorb(self, statistic: _Checked) -> bool:
        return False

    def outputs(self) -> list[Output]:
        return [Output(name=name, kind="tensor") for name in self.features]

    def transform(self, *tensors: Tensor) -> Parts:
        columns = transform_numbers(tensors[0], self._plan, self._knots, len(self._names))
        return _by_name(self._names, columns)

    def invert(self, name: str, output: Tensor) -> list[Any]:
        return output.tolist()


class ClassLabels(Stage[Label]):
    """Classes are numbered in the order of their values; ``partial_fit`` appends new ones."""

    form = Form.TEXT

    def __init__(self, features: Mapping[str, Label], context: Context) -> None:
        super().__init__(features, context)
        self.inputs = [self.read(self.form)]
        self._names = list(features)
        self.vocabularies = Vocabularies([Rule(oov_buckets=0)] * len(features))

    def prepare(self, sample: pa.Table) -> None:
        for table, name in enumerate(self._names):
            self.vocabularies.note_type(table, sample.schema.field(name))

    def summarize(self, *tensors: Tensor) -> KeyCounts:
        if (missing := tensors[-1] < 0).any():
            self._refuse_missing(tensors, missing)
        return KeyCounts.of_packed(tensors, range(len(self._names)), len(self._names))

    def _refuse_missing(self, tensors: Sequence[Tensor], missing: Tensor) -> None:
        place = int(missing.reshape(-1).nonzero()[0])
        if self.form == Form.TEXT_LIST:
            place = int(torch.searchsorted(tensors[0].reshape(-1).cumsum(0), place, right=True))
        rows = tensors[0 if self.form == Form.TEXT_LIST else 1].shape[1]
        problem = "the label is missing. Drop such rows before fitting."
        raise CellFault(*divmod(place, rows), problem).error()

    def absorb(self, statistic: KeyCounts) -> bool:
        self.vocabularies.absorb(statistic)
        self.tables = self.vocabularies.tables(range(len(self._names)))
        return False

    def outputs(self) -> list[Output]:
        return [
            Output(
                name=name,
                kind="tensor",
                width=1 if self.form == Form.TEXT else size,
                cardinality=size,
                oov_buckets=0,
            )
            for name, size in zip(self._names, self.vocabularies.sizes, strict=True)
        ]

    def transform(self, *tensors: Tensor) -> Parts:
        return _by_name(self._names, lookup(tensors[0], tensors[1], self.tables))

    def state(self) -> dict[str, Any]:
        return self.vocabularies.state()

    def restore(self, state: State) -> None:
        self.vocabularies.restore(state)
        self.tables = self.vocabularies.tables(range(len(self._names)))

    def invert(self, name: str, output: Tensor) -> list[Any]:
        return self.vocabularies.decode(self._names.index(name), output)

    def describe(self, name: str) -> dict[str, Any]:
        return self.vocabularies.describe(self._names.index(name))

    def vocabulary(self, name: str) -> dict[Any, int]:
        return self.vocabularies.ids(self._names.index(name))


class MultiLabels(ClassLabels):
    form = Form.TEXT_LIST

    def transform(self, *tensors: Tensor) -> Parts:
        counts, data, lengths = tensors
        sizes = self.vocabularies.sizes
        hot = multi_hot(counts, lookup_lists(counts, data, lengths, self.tables), None, sizes, 0)
        parts = (part.contiguous() for part in hot.split(sizes, 1))
        return Parts(extras=dict(zip(self._names, parts, strict=True)))

    def invert(self, name: str, output: Tensor) -> list[Any]:
        chosen = output > 0.5
        table = self._names.index(name)
        return self.vocabularies.decode_lists(table, chosen.nonzero()[:, 1], chosen.sum(1))
