"""The stages of a set of features, and the path of rows through them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pdp.errors import OptionError, suggest
from pdp.features.base import Context, Feature, Stage
from pdp.features.kinds import same_spec, to_dict, to_feature
from pdp.features.label import Label, to_labels
from pdp.features.state import State, prefixed
from pdp.file_format import (
    FORMAT_VERSION,
    check_version,
    checksum,
    json_tensor,
    refusing_damage,
    tensor_json,
)
from pdp.ops.pack import TENSORS
from pdp.packing.inputs import Form
from pdp.pipeline.assembly import Assembler, with_labels
from pdp.pipeline.fused import Fused
from pdp.pipeline.runner import Runner
from pdp.schema import Schema
from pdp.sources.dataset import Chunk, Dataset
from pdp.tensors.batch import Batch


def _stages(features: Mapping[str, Feature], context: Context) -> list[Stage[Any]]:
    groups: dict[type[Stage[Any]], dict[str, Feature]] = {}
    for name, feature in features.items():
        groups.setdefault(feature.stage(), {})[name] = feature
    return [kind(group, context) for kind, group in groups.items()]


class Pipeline:
    """Once ``seal`` has run, it never changes and may serve many threads. A refit makes a new one.

    Attributes:
        features: The specs, by name, in the declared order.
        labels: The labels, with their tasks decided.
        stages: What runs the features.
        label_stages: What runs the labels.
        notes: Why inference chose or dropped each column, by name.
        fitted_on: The fingerprint of the fitted data, if a stage uses the positions of its rows.
        schema: The outputs.
        runner: Runs the features alone.
    """

    schema: Schema

    def __init__(self, features: Mapping[str, Feature], labels: Mapping[str, Label]) -> None:
        self.features, self.labels = dict(features), dict(labels)
        context = Context(self.features, self.labels)
        self.stages = _stages(self.features, context)
        self.label_stages = _stages(self.labels, context)
        self.notes: dict[str, str] = {}
        self.fitted_on: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fused": None}

    @property
    def all_stages(self) -> list[Stage[Any]]:
        return self.stages + self.label_stages

    @property
    def uses_positions(self) -> bool:
        """Whether training rows give other outputs than new rows."""
        return any(block.form == Form.POSITION for stage in self.stages for block in stage.inputs)

    def seal(self) -> None:
        """Lays out the outputs of the fitted stages."""
        staged = [stage.outputs() for stage in self.stages]
        outputs = {output.name: output for own in staged for output in own}
        labels = {o.name: o for stage in self.label_stages for o in stage.outputs()}
        self.schema = Schema(
            map(outputs.__getitem__, self.features), map(labels.__getitem__, self.labels)
        )
        self.reads_other_rows = any(stage.reads_other_rows for stage in self.stages)
        self._assemble = Assembler(self.schema, staged)
        self.runner = Runner([(stage.transform, stage.inputs) for stage in self.stages])
        self._labelled = Runner([(stage.transform, stage.inputs) for stage in self.all_stages])
        self._fused: Fused | None = None
        # A label that a feature reads too may be there for the feature's sake.
        self._own_labels = [n for n in self.labels if n not in self.runner.packer.required]
        inputs = self._labelled.packer.inputs
        shapes = [shape for block in inputs for _, _, shape in TENSORS[block.form]]
        self._row_tensor = next(i for i, shape in enumerate(shapes) if shape in ("cells", "rows"))

    def stage_of(self, name: str) -> Stage[Any]:
        """The stage of a feature or, if there is none of that name, of a label."""
        for stage in self.all_stages:
            if name in stage.features:
                return stage
        hint = suggest(name, [*self.features, *self.labels])
        raise OptionError(f"There is no feature or label {name!r}. {hint}")

    def has_labels(self, has_column: Callable[[str], bool]) -> bool:
        """Whether the batch of data with these columns has labels."""
        return any(map(has_column, self._own_labels)) if self._own_labels else bool(self.labels)

    def columns(self, dataset: Dataset) -> list[str]:
        """What to read: the features' columns, and the labels if the data has any."""
        runner = self._labelled if self.has_labels(dataset.has_column) else self.runner
        return runner.packer.columns(dataset)

    def transform(
        self, chunk: Chunk, positions: Tensor | None = None, columns: Sequence[str] | None = None
    ) -> Batch:
        """The batch of a chunk that has just the columns which ``columns()`` named.

        Args:
            chunk: The rows.
            positions: For training rows, their indexes in the fitted data.
            columns: What ``columns()`` named, if the chunk may have others.
        """
        names = chunk.table.column_names if columns is None else columns
        return (self._fused or self._fuse()).table(
            chunk, positions, self.has_labels(names.__contains__)
        )

    def transform_row(self, row: dict[str, Any]) -> Batch | None:
        """The batch of one row of plain values, or None if it must go through Arrow."""
        return (self._fused or self._fuse()).row(row, self.has_labels(row.__contains__))

    def _fuse(self) -> Fused:
        self._fused = Fused(self.schema, self.stages, self.label_stages)
        return self._fused

    def run(self, tensors: Sequence[Tensor]) -> Batch:
        """The batch, without labels, of what ``runner.packer`` packed. This is what is exported."""
        return self.assemble(self.runner(tensors, None), self.rows_of(tensors))

    def rows_of(self, packed: Sequence[Tensor]) -> int:
        return packed[self._row_tensor].shape[-1]

    def assemble(self, parts: Sequence[Any], rows: int) -> Batch:
        """The batch of one ``Parts`` per stage, and then, if given, one per label stage."""
        count = len(self.stages)
        batch = self._assemble(parts[:count], rows)
        return with_labels(batch, parts[count:]) if len(parts) > count else batch

    def snapshot(self) -> dict[str, Tensor]:
        """The specs and all that was fitted, as plain tensors."""
        state: dict[str, Any] = {}
        for index, stage in enumerate(self.all_stages):
            state |= prefixed(f"stage{index}", stage.state())
        tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}
        spec = {
            "format_version": FORMAT_VERSION,
            "features": {name: to_dict(feature) for name, feature in self.features.items()},
            "labels": {name: label.task for name, label in self.labels.items()},
            "notes": self.notes,
            "fitted_on": self.fitted_on,
            "facts": {name: value for name, value in state.items() if name not in tensors},
        }
        return {"spec": json_tensor(spec), **tensors}

    @classmethod
    def restored(
        cls, tensors: Mapping[str, Tensor], declared: Mapping[str, Feature] | None = None
    ) -> "Pipeline":
        """Takes back ``snapshot()``, or raises ``SavedFileError`` with the end of a sentence.

        ``declared`` are specs to use where they match the saved ones, since they may hold what
        JSON cannot, such as a tokenizer.
        """
        with refusing_damage():
            spec = State(tensor_json(State(tensors).tensor("spec", torch.uint8, None)))
            check_version(spec.value("format_version", int))
            features = {}
            for name, saved in spec.value("features", dict).items():
                own = (declared or {}).get(name)
                same = own is not None and same_spec(own, saved)
                features[name] = own if own and same else to_feature(name, saved)
            spec.require(features, "features")
            pipeline = cls(features, to_labels(spec.value("labels", dict)))
            pipeline.notes = spec.value("notes", dict)
            pipeline.fitted_on = spec.value("fitted_on", object)  # type: ignore[assignment]
            state = State({**spec.value("facts", dict), **tensors})
            for index, stage in enumerate(pipeline.all_stages):
                stage.restore(state.within(f"stage{index}"))
                stage.fitted = True
            pipeline.seal()
        return pipeline

    def fingerprint(self) -> str:
        """A digest of the specs and all that was fitted."""
        return checksum(self.snapshot())


def positions_from(first: int, rows: int) -> Tensor:
    return torch.arange(first, first + rows, device="cpu")
