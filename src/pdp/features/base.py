"""The two halves of a feature kind: a frozen spec, and a stage that fits and runs many of them."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pdp.errors import OptionError, suggest
from pdp.features.options import check_text
from pdp.features.state import State
from pdp.ops.program import Step
from pdp.packing.inputs import Column, Form, Input
from pdp.schema import Output
from pdp.stats.histogram import Histogram
from pdp.stats.statistic import Statistic

REGISTERED: dict[str, type["Feature"]] = {}


def _frozen(value: Any) -> Any:
    """An option as built-in, hashable values."""
    if isinstance(value, np.ndarray | np.generic | Tensor):
        value = value.tolist()
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple | range) else value


@dataclass(frozen=True, kw_only=True, repr=False)
class Feature(ABC):
    """The options of one feature.

    A subclass is a frozen, keyword-only dataclass. ``class X(Feature, kind="x")`` registers it
    under the name that spec files and saved files use.

    Attributes:
        column: The column to read. Defaults to the feature's name.
    """

    kind: ClassVar[str]
    column: str | None = None

    def __init_subclass__(cls, kind: str | None = None) -> None:
        # Set here, so that @dataclass does not write the long form.
        cls.__repr__ = Feature.__repr__  # type: ignore[method-assign]
        if kind is None:
            return
        known = REGISTERED.get(kind, cls)
        if (known.__module__, known.__qualname__) != (cls.__module__, cls.__qualname__):
            raise OptionError(f"The kind {kind!r} is taken by {known.__name__}. Pick another name.")
        cls.kind, REGISTERED[kind] = kind, cls

    def __new__(cls, *positional: object, **options: object) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        if positional:
            raise OptionError(
                f"{cls.__name__} takes options by keyword only, as in column={positional[0]!r}."
            )
        for name in options:
            if name not in names:
                raise OptionError(f"{cls.__name__} has no option {name!r}. {suggest(name, names)}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        """Subclasses call this, then check their options."""
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _frozen(getattr(self, field.name)))
        check_text(self, "column", optional=True)

    def options(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def saved_options(self) -> dict[str, Any]:
        """Every option as a JSON value, so that a saved file does not depend on the defaults."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self.options().items())
        return f"{type(self).__name__}({options})"

    def source(self, name: str) -> Column:
        """The column that this feature reads when it has this name."""
        return Column(self.column or name, name)

    @abstractmethod
    def stage(self) -> type["Stage[Any]"]:
        """The stage that runs it, together with all features that name the same one."""


class Context(NamedTuple):
    """Everything that was declared, for a feature that refers to another or to a label."""

    features: Mapping[str, Feature]
    labels: Mapping[str, Feature]


class Parts(NamedTuple):
    """A stage's outputs for some rows, each kind in the order of its ``outputs()``.

    Attributes:
        dense: float32 ``[B, D]``.
        ids: int64 ``[B, C]``.
        jagged: Ids int64 ``[M]``, lengths int32 ``[K, B]``, and float32 weights or None.
        extras: Outputs of the kinds "tensor" and "sequence", by name.
    """

    dense: Tensor | None = None
    ids: Tensor | None = None
    jagged: tuple[Tensor, Tensor, Tensor | None] | None = None
    extras: dict[str, Any] | None = None


def joined_lists(lists: Sequence[Any], out: Tensor | None = None) -> Any:
    """Several ``Parts.jagged`` as one, with the ids in ``out`` if that is given.

    If any has weights, the others get weights of 1.
    """
    if len(lists) < 2:
        return lists[0] if lists else None
    ids, counts, weights = zip(*lists, strict=True)
    joined = torch.cat(ids) if out is None else torch.cat(ids, out=out)
    if all(own is None for own in weights):
        return joined, torch.cat(counts), None
    filled = [torch.ones_like(i, dtype=torch.float32) if w is None else w for i, _, w in lists]
    return joined, torch.cat(counts), torch.cat(filled)


F = TypeVar("F", bound=Feature)


class Stage(ABC, Generic[F]):
    """Fits and transforms several features at once, so that a batch costs few operator calls.

    A fit calls ``prepare``, then ``summarize`` on every chunk and ``absorb`` on the merged result,
    again and again while ``absorb`` asks for another pass. ``partial_fit`` does the same on a deep
    copy of a fitted stage. From then on a stage does not change, and serves many threads.

    An operator that blames a cell numbers its column among all the columns of the inputs, in
    order; see ``pdp.ops.faults``.

    Attributes:
        features: The features, by name.
        inputs: What ``transform`` takes.
        fit_inputs: What the next pass of ``summarize`` takes. Empty if there is nothing to fit.
        fitted: Whether ``outputs`` and ``transform`` work. The pipeline sets it after a fit or a
            restore; a stage that needs neither sets it itself.
        reads_other_rows: Whether a row's output depends on the rows that come with it.
    """

    inputs: Sequence[Input]
    reads_other_rows: bool = False

    def __init__(self, features: Mapping[str, F], context: Context) -> None:
        self.features = dict(features)
        self.fitted = False

    def read(self, form: Form, names: Sequence[str] | None = None) -> Input:
        """An input of each feature's own column."""
        names = list(self.features) if names is None else names
        return Input(form, tuple(self.features[name].source(name) for name in names))

    @property
    def fit_inputs(self) -> Sequence[Input]:
        return self.inputs

    def prepare(self, sample: pa.Table) -> None:
        """Sees the first chunk of a fit, for what packing hides: the columns' types."""

    def summarize(self, *tensors: Tensor) -> Statistic:
        """The statistic of one chunk. It may run on any machine, and must not change the stage."""
        raise NotImplementedError

    def summarizers(self) -> list[tuple[Callable[..., Statistic], Sequence[Input]]]:
        """``summarize`` in parts, each with its own inputs, whose statistics merge."""
        return [(self.summarize, self.fit_inputs)]

    def absorb(self, statistic: Any) -> bool:
        """Adds the statistic of all chunks to the fit. Returns whether it needs another pass."""
        raise NotImplementedError

    @abstractmethod
    def outputs(self) -> list[Output]:
        """One output per feature, under the feature's name."""

    @abstractmethod
    def transform(self, *tensors: Tensor) -> Parts:
        """Runs operators and reads no tensor's contents, so that it can be exported."""

    def steps(self) -> dict[str, Step] | None:
        """For each feature, a native step that gives what ``transform`` gives, if all have one."""
        return None

    def state(self) -> dict[str, Any]:
        """All that was fitted, as CPU tensors and JSON values."""
        return {}

    def restore(self, state: State) -> None:
        """Takes back ``state()``, and checks whatever a kernel relies on."""

    def invert(self, name: str, output: Any) -> list[Any] | None:
        """The raw values behind a feature's output, or None if it has no inverse."""
        return None

    def vocabulary(self, name: str) -> dict[Any, int] | None:
        """The id of each value, if the feature has a vocabulary."""
        return None

    def histogram(self, name: str) -> Histogram | None:
        """The raw numbers that the feature was fitted on, if it keeps them."""
        return None

    def describe(self, name: str) -> dict[str, Any]:
        """What the fit found out about a feature, as plain values for people to read."""
        return {}
