"""Collects what a fit kept of each feature's data, for drift to be measured against."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pdp.features.scope import Lowered
from pdp.preprocessor import Preprocessor, pipeline_of
from pdp.program.layout import Form, PackedBlock
from pdp.program.linear import blocks_of
from pdp.sources.dataset import Dataset


@dataclass(frozen=True)
class Baseline:
    """What the fit kept of one feature or label.

    Attributes:
        blocks: What it reads, starting with the column of its values.
        statistics: What ``Preprocessor.statistics`` returns for it.
        shared: Whether the counts of its vocabulary include those of other features.
    """

    name: str
    lowered: Lowered
    blocks: Sequence[PackedBlock]
    statistics: dict[str, Any]
    shared: bool

    @property
    def rows(self) -> int:
        """The number of fitted rows, or 0 if this feature did not count them."""
        one_key_per_row = self.blocks[0].form == Form.TEXT and not self.shared
        return self.statistics.get("rows") or self.statistics.get("cells", 0) * one_key_per_row


def baselines_of(preprocessor: Preprocessor, dataset: Dataset) -> tuple[list[Baseline], int]:
    """Returns a baseline for each feature, and for each label that the data has.

    The second result is the number of fitted rows, or 0 if nothing counted them.
    """
    pipeline = pipeline_of(preprocessor)
    lowered = {name: pipeline.lowered(name) for name in [*pipeline.features, *pipeline.labels]}
    users, found = Counter(id(own.vocabulary) for own in lowered.values()), []
    for name, own in lowered.items():
        source = (pipeline.features.get(name) or pipeline.labels[name])._columns_read(name)[0]
        reads = [block for block in blocks_of(own.nodes) if block.columns]
        blocks = [
            b for b in reads if b.columns[0].feature == name or b.columns[0].name == source.name
        ]
        # The column of the values comes before those of an entity or a time.
        blocks.sort(key=lambda b: (b.columns[0].name != source.name, b.columns[0].feature != name))
        shared = own.vocabulary is not None and users[id(own.vocabulary)] > 1
        blocks = blocks or reads or [PackedBlock(Form.TEXT, (source,))]
        found.append(Baseline(name, own, blocks, own.facts(), shared))
    compared = [b for b in found if b.name in pipeline.features or dataset.has_column(b.name)]
    return compared, next(filter(None, (baseline.rows for baseline in found)), 0)
