"""Fitted features, and the programs that they lower to."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdp.backends.cpu import Known, Rows
from pdp.backends.packing import Packer
from pdp.engine.assembly import BatchProgram
from pdp.errors import OptionError, suggest
from pdp.features.base import Feature
from pdp.features.label import Label
from pdp.features.scope import Fitted, Lowered, Lowering
from pdp.program.layout import Form
from pdp.program.linear import calls_of
from pdp.schema import Schema
from pdp.sources.dataset import Chunk, Dataset
from pdp.tensors.batch import Batch


class Pipeline:
    """It never changes, and may serve many threads. A refit makes a new one.

    Args:
        lowering: One in which every feature and label got to its end.

    Attributes:
        features: The specs, by name, in the declared order.
        labels: The labels, with their tasks decided.
        fitted: All that the fit has found.
        notes: Why inference chose or dropped each column, by name.
        fitted_on: The fingerprint of the fitted data, if a feature uses the positions of its rows.
        schema: The outputs.
        packer: The columns of the features.
        label_packer: The columns of the features and the labels.
        unlabelled: The program of the features alone.
    """

    def __init__(
        self, lowering: Lowering, notes: Mapping[str, str] = {}, fitted_on: str | None = None
    ) -> None:
        self.features: dict[str, Feature] = dict(lowering.specs["features"])
        self.labels: dict[str, Label] = dict(lowering.specs["labels"])
        self.fitted, self.notes, self.fitted_on = lowering.fitted, dict(notes), fitted_on
        self.lowered_features, self.lowered_labels = (
            lowering.lowered["features"],
            lowering.lowered["labels"],
        )
        self.schema = Schema(
            *([own.output for own in section.values()] for section in lowering.lowered.values())
        )
        self.packer = Packer(lowering.blocks("features"))
        self.label_packer = Packer(lowering.labelled_blocks())
        self.unlabelled = self.compiled({})
        nodes = [node for feature in self.lowered_features.values() for node in feature.nodes]
        self.windows = [call for call in calls_of(nodes) if call.reads_other_rows]
        self.uses_positions = any(block.form == Form.POSITION for block in self.packer.blocks)
        # A label that a feature reads too may be there for the feature's sake.
        self._own_labels = [name for name in self.labels if name not in self.packer.required]

    def __reduce__(self) -> tuple[Any, ...]:
        return _lowered_again, (self.features, self.labels, self.fitted, self.notes, self.fitted_on)

    def compiled(self, labels: Mapping[str, Lowered], *, exported: bool = False) -> BatchProgram:
        return BatchProgram(
            self.schema, self.lowered_features, labels, self.packer.blocks, exported=exported
        )

    @cached_property
    def labelled(self) -> BatchProgram:
        return self.compiled(self.lowered_labels)

    @property
    def reads_other_rows(self) -> bool:
        return bool(self.windows)

    def lowered(self, name: str) -> Lowered:
        """Returns a feature or, if there is none of that name, a label."""
        if found := self.lowered_features.get(name) or self.lowered_labels.get(name):
            return found
        hint = suggest(name, [*self.features, *self.labels])
        raise OptionError(f"There is no feature or label {name!r}. {hint}")

    def has_labels(self, has_column: Callable[[str], bool]) -> bool:
        """Whether the batch of data with these columns has labels."""
        return any(map(has_column, self._own_labels)) if self._own_labels else bool(self.labels)

    def columns(self, dataset: Dataset) -> list[str]:
        """What to read: the features' columns, and the labels if the data has any."""
        return (self.label_packer if self.has_labels(dataset.has_column) else self.packer).columns(
            dataset
        )

    def run(
        self,
        rows: Rows,
        labelled: bool,
        positions: Tensor | None = None,
        known: Known | None = None,
    ) -> Batch:
        """Returns the batch of some rows. The other arguments are those of ``Program``."""
        program = self.labelled if labelled else self.unlabelled
        return program.batch(program.program(rows, positions, known))

    def transform(
        self,
        chunk: Chunk,
        positions: Tensor | None = None,
        columns: Sequence[str] | None = None,
        known: Known | None = None,
    ) -> Batch:
        """The same for a chunk of the columns that ``columns()`` named, or else of these."""
        names = chunk.table.column_names if columns is None else columns
        return self.run(chunk, self.has_labels(names.__contains__), positions, known)


def _lowered_again(features: Any, labels: Any, fitted: Fitted, *others: Any) -> Pipeline:
    return Pipeline(Lowering(features, labels, fitted), *others)


def positions_from(first: int, rows: int) -> Tensor:
    return torch.from_numpy(np.arange(first, first + rows))
