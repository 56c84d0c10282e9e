"""Gets splits processed: in this process, on a service, or half on each."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pyarrow.compute import Expression

from pdp.errors import OptionError
from pdp.loading.blocks import Block
from pdp.loading.catalog import Catalog
from pdp.loading.filtering import Condition, RowFilter
from pdp.loading.options import whole
from pdp.loading.prefetch import on_one_core
from pdp.loading.service import DataService
from pdp.loading.work import Postprocessor, Reading, Task, Work
from pdp.ops.recycling import Recycler
from pdp.pipeline import Pipeline
from pdp.pipeline.history import History


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The options of a loader that say what happens to a split, and where."""

    filter: Condition | None
    filter_columns: Sequence[str] | None
    postprocessors: Sequence[Postprocessor]
    out_of_fold: bool | None
    retries: int
    cache: bool | int
    service: DataService | None
    offload: bool

    def __post_init__(self) -> None:
        whole("Loader", "retries", self.retries, 0)
        if not isinstance(self.cache, bool):
            whole("Loader", "cache", self.cache, 0)
        if not (
            self.filter is None or callable(self.filter) or isinstance(self.filter, Expression)
        ):
            raise OptionError(
                "Loader: filter must be a pyarrow.compute expression, such as pc.field('age') > "
                f"17, or a function from a table to a mask; got {self.filter!r}."
            )
        if self.filter_columns is not None:
            if self.filter is None:
                raise OptionError("Loader: filter_columns needs a filter.")
            _check_list(
                "filter_columns", self.filter_columns, "names", lambda c: isinstance(c, str)
            )
        _check_list("postprocessors", self.postprocessors, "functions", callable)
        if not isinstance(self.service, DataService | None):
            raise OptionError(f"Loader: service must be a DataService, got {self.service!r}.")
        if self.offload and self.service is None:
            raise OptionError(
                "Loader: offload_preprocessing=True needs a service to offload to. Pass "
                "service=pdp.DataService(address) as well."
            )

    @property
    def cache_bytes(self) -> float:
        return math.inf if self.cache is True else self.cache


def _check_list(name: str, items: Any, of: str, is_one: Callable[[Any], bool]) -> None:
    if not isinstance(items, list | tuple) or not all(map(is_one, items)):
        raise OptionError(f"Loader: {name} must be a list of {of}, got {items!r}.")


class Supplier:
    """Turns the number of a split into its block, for one fit of the preprocessor."""

    def __init__(self, catalog: Catalog, pipeline: Pipeline, recipe: Recipe) -> None:
        self.pipeline, self._recipe = pipeline, recipe
        self.out_of_fold = [
            self._is_training_data(catalog, at) for at in range(len(catalog.sources))
        ]
        self._tasks: list[Task] = []
        filters = []
        for source, dataset in enumerate(catalog.datasets):
            columns = tuple(pipeline.columns(dataset))
            if recipe.filter is not None:
                filters.append(RowFilter.of(recipe.filter, recipe.filter_columns, dataset, columns))
            self._tasks += [
                Task(
                    split=catalog.splits[split],
                    source=source,
                    columns=columns,
                    position=catalog.positions[split] if self.out_of_fold[source] else None,
                    retries=recipe.retries,
                )
                for split in catalog.sources[source]
            ]
        history = History(pipeline) if pipeline.reads_other_rows else None
        if history is not None:
            self._find_pasts(catalog, history)
        self._work = Work(Reading(tuple(filters)), pipeline, tuple(recipe.postprocessors), history)
        self._cache: dict[int, Block] = {}
        self._programs: dict[str, Callable[[Task, threading.Event], Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cache": {}, "_programs": {}}

    @cached_property
    def fingerprint(self) -> str:
        return self.pipeline.fingerprint()

    def _find_pasts(self, catalog: Catalog, history: History) -> None:
        """Reads each source's time series once, in order, so that any split can then run alone."""
        for splits in catalog.sources:
            order = sorted(splits, key=catalog.positions.__getitem__)
            tasks = [replace(self._tasks[split], threads=True) for split in order]
            needed = set(history.packer.required)
            chunks = (task.read([c for c in task.columns if c in needed]) for task in tasks)
            for split, past in zip(order, history.scan(chunks), strict=True):
                self._tasks[split] = replace(self._tasks[split], past=past)

    def _is_training_data(self, catalog: Catalog, source: int) -> bool:
        if not self.pipeline.uses_positions:
            return False
        if self._recipe.out_of_fold is None:
            return catalog.fingerprints[source] == self.pipeline.fitted_on
        return self._recipe.out_of_fold

    def _remote(self, function: Callable[[Task], Any]) -> Callable[[Task, threading.Event], Any]:
        """A method of the work, to be run on the service.

        It is pickled anew for each pass, so that workers see a changed postprocessor as threads
        here would. If nothing has changed they have it already, since the last one is held here.
        """
        assert self._recipe.service is not None
        # The fingerprint stands for the fit, which is slow to pickle; specs may hold functions.
        work = self._work
        parts = (self.fingerprint, work.pipeline.features, work.reading, work.postprocessors)
        identity = parts if function == work.process else function
        program = self._recipe.service._program(function, identity)
        self._programs[function.__name__] = program
        return program

    def threads(self, local: int) -> int:
        """How many splits to have under way, given the threads that may compute here."""
        return local if self._recipe.service is None else self._recipe.service._splits_at_once()

    def counter(self) -> Callable[[int, threading.Event], int]:
        """A function that tells how many rows of a split the filter keeps."""
        local = self._work.reading.count
        count = local if self._recipe.service is None else self._remote(local)
        return lambda split, stop: count(self._tasks[split], stop)

    def loader(self, rows: Sequence[int], threads: int) -> Callable[[int, threading.Event], Block]:
        """A function that gives a split's block, for use by several threads."""
        recipe, work = self._recipe, self._work
        remote = recipe.service and self._remote(
            work.process if recipe.offload else work.reading.read
        )
        # With too few splits to go round, each one spreads over the cores instead.
        spread = len(self._tasks) < threads
        cores, caching = threading.Semaphore(threads), threading.Lock()
        recycler = Recycler()
        cached_bytes = sum(block.nbytes for block in self._cache.values())

        def process(task: Task, stop: threading.Event) -> Block:
            if remote and recipe.offload:
                block = remote(task, stop)
                # The same object as in local batches, which makes comparing it free.
                ours = self.pipeline.schema
                return replace(block, schema=ours) if block.schema == ours else block
            raw = remote(task, stop) if remote else None
            with cores, recycler.active(), nullcontext() if spread else on_one_core():
                raw = raw or work.reading.read(replace(task, threads=spread), stop)
                return work.transform(raw, task.past)

        def load(split: int, stop: threading.Event) -> Block:
            nonlocal cached_bytes
            if (block := self._cache.get(split)) is not None:
                return block
            block = process(replace(self._tasks[split], rows=rows[split]), stop)
            with caching:
                if recipe.cache_bytes and cached_bytes + block.nbytes <= recipe.cache_bytes:
                    cached_bytes += block.nbytes
                    # A kept block must not hold on to the cluster's shared memory.
                    self._cache[split] = block.map(lambda t: t.clone()) if remote else block
            return block

        return load
