"""The stages of a set of features, and the path of rows through them."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from pdp.errors import OptionError, suggest
from pdp.features.base import Context, Feature, Parts, Stage
from pdp.features.kinds import same_spec, to_dict, to_feature
from pdp.features.label import Label, to_labels
from pdp.features.state import State, prefixed
from pdp.ops.library import single_threaded, thread_count
from pdp.ops.pack import TENSORS
from pdp.packing.inputs import Form
from pdp.pipeline.assembly import Assembler, Joiner
from pdp.pipeline.chunks import slice_chunk
from pdp.pipeline.rows import RowRunner, run_packed
from pdp.pipeline.runner import Runner
from pdp.pipeline.shortcuts import with_shortcuts
from pdp.saving import (
    FORMAT_VERSION,
    check_version,
    checksum,
    json_tensor,
    refusing_damage,
    tensor_json,
)
from pdp.schema import Schema
from pdp.sources.dataset import Chunk, Dataset
from pdp.tensors.batch import Batch

# A large table goes through in slices of about this many cells, whose packed form stays in cache.
_SLICE_CELLS = 640_000
_LEAST_SLICE_ROWS = 2048
# More would queue for the interpreter.
_MOST_SLICE_THREADS = 8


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
        # The row runner holds addresses, so a copy makes its own.
        return {**vars(self), "_rows": None}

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
        self._label_runner = Runner([(s.transform, s.inputs) for s in self.label_stages])
        self._rows: RowRunner | None = None
        # A label that a feature reads too may be there for the feature's sake.
        self._own_labels = [n for n in self.labels if n not in self.runner.packer.required]
        inputs = self._labelled.packer.inputs
        shapes = [shape for block in inputs for _, _, shape in TENSORS[block.form]]
        self._row_tensor = next(i for i, shape in enumerate(shapes) if shape in ("cells", "rows"))
        cells = sum(len(block.columns) for block in inputs)
        self._slice_rows = max(_SLICE_CELLS // cells // 512 * 512, _LEAST_SLICE_ROWS)

    def stage_of(self, name: str) -> Stage[Any]:
        """The stage of a feature or, if there is none of that name, of a label."""
        for stage in self.all_stages:
            if name in stage.features:
                return stage
        hint = suggest(name, [*self.features, *self.labels])
        raise OptionError(f"There is no feature or label {name!r}. {hint}")

    def _stages_of(self, runner: Runner) -> list[Stage[Any]]:
        return self.stages if runner is self.runner else self.all_stages

    def _runner(self, has_column: Any) -> Runner:
        labelled = not self._own_labels or any(map(has_column, self._own_labels))
        return self._labelled if labelled else self.runner

    def columns(self, dataset: Dataset) -> list[str]:
        """What to read: the features' columns, and the labels if the data has any."""
        return self._runner(dataset.has_column).packer.columns(dataset)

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
        runner, rows = self._runner(names.__contains__), chunk.table.num_rows
        if rows <= self._slice_rows * 3 // 2 or self.reads_other_rows:
            return self._batch(runner, runner.packer.pack(chunk, positions), chunk)
        return self._in_slices(runner, chunk, positions)

    def _in_slices(self, runner: Runner, chunk: Chunk, positions: Tensor | None) -> Batch:
        runner, chunk = with_shortcuts(self._stages_of(runner), runner, chunk)
        rows, step = chunk.table.num_rows, self._slice_rows
        joiner, starts = Joiner(self.schema, rows), range(0, rows, step)

        def add(start: int) -> list[Parts]:
            part = slice_chunk(chunk, start, step)
            own = None if positions is None else positions[start : start + step]
            parts = runner(runner.packer.pack(part, own), part)
            joiner.add(start, self.assemble(parts, part.table.num_rows, with_lists=False))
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

    def transform_row(self, row: dict[str, Any]) -> Batch | None:
        """The batch of one row of plain values, or None if it needs the general path."""
        if self._rows is None:
            self._rows = RowRunner(self.schema, self.stages)
        batch = self._rows(row)
        if batch is None or not self.labels or self._runner(row.__contains__) is self.runner:
            return batch
        parts = run_packed(self._label_runner, row)
        return None if parts is None else self._with_labels(batch, parts)

    def run(self, tensors: Sequence[Tensor]) -> Batch:
        """The batch, without labels, of what ``runner.packer`` packed. This is what is exported."""
        return self._batch(self.runner, tensors, None)

    def _batch(self, runner: Runner, tensors: Sequence[Tensor], chunk: Chunk | None) -> Batch:
        return self.assemble(runner(tensors, chunk), tensors[self._row_tensor].shape[-1])

    def assemble(self, parts: Sequence[Any], rows: int, with_lists: bool = True) -> Batch:
        """The batch of one ``Parts`` per stage, and then, if given, one per label stage."""
        count = len(self.stages)
        batch = self._assemble(parts[:count], rows, with_lists)
        return self._with_labels(batch, parts[count:]) if len(parts) > count else batch

    def _with_labels(self, batch: Batch, parts: Sequence[Any]) -> Batch:
        found = {name: value for own in parts for name, value in own.extras.items()}
        labels = {name: found[name] for name in self.labels}
        batch.labels = labels if len(labels) > 1 else labels.popitem()[1]
        return batch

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
