"""Fits stages in passes over the data. Local and distributed fits differ only in who scans."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

import pyarrow as pa

from pdp.errors import DataError
from pdp.features.base import Feature, Stage
from pdp.features.label import Label
from pdp.packing.inputs import Form, Input
from pdp.packing.packer import Packer
from pdp.pipeline.chunks import slice_chunk
from pdp.pipeline.pipeline import Pipeline, positions_from
from pdp.pipeline.runner import Runner
from pdp.progress import tracked
from pdp.sources.dataset import Chunk, Dataset
from pdp.stats.statistic import merged

# Bounds the packed form of a chunk, however wide the table is.
_MOST_CELLS = 5_500_000


@dataclass(frozen=True)
class Summary:
    """The statistic of each stage of a pass."""

    statistics: tuple[Any, ...]

    def merge(self, other: "Summary") -> "Summary":
        pairs = zip(self.statistics, other.statistics, strict=True)
        return Summary(tuple(mine.merge(theirs) for mine, theirs in pairs))


class _Summarizer:
    """Runs one part of a stage's summary, on as many rows at a time as may be packed."""

    def __init__(self, summarize: Callable[..., Any], inputs: Sequence[Input]) -> None:
        self._runner = Runner([(summarize, inputs)])
        self._positions = any(block.form == Form.POSITION for block in inputs)
        self._most_rows = max(_MOST_CELLS // sum(len(block.columns) for block in inputs), 4096)

    def __call__(self, chunk: Chunk, first_position: int) -> Any:
        rows = chunk.table.num_rows
        if rows > self._most_rows:
            half = rows // 2
            first = self(slice_chunk(chunk, 0, half), first_position)
            return first.merge(self(slice_chunk(chunk, half, rows - half), first_position + half))
        positions = positions_from(first_position, rows) if self._positions else None
        return self._runner.run_chunk(chunk, positions)[0]


class FitPass:
    """One pass of a fit, which any process can run on any chunk.

    Attributes:
        columns: What to read.
    """

    def __init__(self, stages: Sequence[Stage[Any]], dataset: Dataset) -> None:
        self._stages = [[_Summarizer(*part) for part in stage.summarizers()] for stage in stages]
        inputs = [block for stage in stages for block in stage.fit_inputs]
        self.columns = Packer(inputs).columns(dataset)

    def summarize(self, chunk: Chunk, first_position: int) -> Summary:
        """The summary of a chunk whose first row has this index in the whole data set."""
        found = ((part(chunk, first_position) for part in parts) for parts in self._stages)
        return Summary(tuple(map(merged, found)))


class Scanner(Protocol):
    """Runs a pass somewhere else, as ``DataService`` does."""

    def _scan(self, dataset: Dataset, job: FitPass) -> Summary: ...


def _scan(chunks: Iterable[Chunk], dataset: Dataset, job: FitPass) -> Summary:
    total, position = None, 0
    with closing(tracked(chunks, "Fitting", dataset, lambda c: c.table.num_rows)) as watched:
        for chunk in watched:
            summary = job.summarize(chunk, position)
            total = summary if total is None else total.merge(summary)
            position += chunk.table.num_rows
    assert total is not None
    return total


def _with_rows(dataset: Dataset, columns: Sequence[str]) -> Iterator[Chunk]:
    found = False
    with closing(dataset.chunks(columns)) as chunks:  # type: ignore[type-var]
        for chunk in chunks:
            if chunk.table.num_rows:
                found = True
                yield chunk
    if not found:
        raise DataError("The data has no rows to fit on. Check the path, or any filter before it.")


def _fit(
    dataset: Dataset,
    columns: Sequence[str],
    start: Callable[[pa.Table], Pipeline],
    service: Scanner | None,
) -> Pipeline:
    with closing(_with_rows(dataset, columns)) as chunks:  # type: ignore[type-var]
        first = next(chunks)
        pipeline = start(first.table)
        for stage in pipeline.all_stages:
            stage.prepare(first.table)
        # The first pass goes on from the chunk that is already read.
        unread: Iterable[Chunk] | None = chain([first], chunks)
        del first
        pending = [stage for stage in pipeline.all_stages if stage.fit_inputs]
        while pending:
            job = FitPass(pending, dataset)
            if service is not None:
                summary = service._scan(dataset, job)
            else:
                with closing(_with_rows(dataset, job.columns)) as again:  # type: ignore[type-var]
                    summary, unread = _scan(unread or again, dataset, job), None
            pairs = zip(pending, summary.statistics, strict=True)
            pending = [stage for stage, statistic in pairs if stage.absorb(statistic)]
    for stage in pipeline.all_stages:
        stage.fitted = True
    pipeline.fitted_on = dataset.fingerprint() if pipeline.uses_positions else None
    pipeline.seal()
    return pipeline


def _columns(pipeline: Pipeline, dataset: Dataset) -> list[str]:
    """All that the stages read, so that an absent column fails the fit and not the first batch."""
    inputs = [block for s in pipeline.all_stages for block in (*s.inputs, *s.fit_inputs)]
    return Packer(inputs).columns(dataset)


def fit(
    features: Mapping[str, Feature],
    labels: Mapping[str, Label],
    dataset: Dataset,
    service: Scanner | None = None,
) -> Pipeline:
    """A new, sealed pipeline."""

    def start(sample: pa.Table) -> Pipeline:
        return Pipeline(features, {n: label.settled(n, sample) for n, label in labels.items()})

    return _fit(dataset, _columns(draft(features, labels), dataset), start, service)


def draft(features: Mapping[str, Feature], labels: Mapping[str, Label]) -> Pipeline:
    """An unfitted pipeline with undecided labels taken for numbers. It checks the options."""
    number = Label(task="number")
    return Pipeline(features, {n: number if v.task == "auto" else v for n, v in labels.items()})


def extend(pipeline: Pipeline, dataset: Dataset, service: Scanner | None = None) -> Pipeline:
    """A new, sealed pipeline that has also seen this data."""
    grown = copy.copy(pipeline)
    grown.stages, grown.label_stages = copy.deepcopy((pipeline.stages, pipeline.label_stages))
    return _fit(dataset, _columns(grown, dataset), lambda _: grown, service)
