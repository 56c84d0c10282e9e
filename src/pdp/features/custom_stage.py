"""Runs a user's own feature kinds, and checks what their methods return."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pdp.errors import OptionError, PdpError
from pdp.features import options
from pdp.features.base import Context, Feature, Parts, Stage
from pdp.features.state import State
from pdp.ops.faults import CellFault
from pdp.ops.pack import TENSORS
from pdp.packing.inputs import Column, Form, Input
from pdp.packing.rows import RowPacker
from pdp.schema import Output

if TYPE_CHECKING:
    from pdp.features.custom import CustomFeature

_FORMS = {f.name.lower(): f for f in (Form.NUMBER, Form.TEXT, Form.NUMBER_LIST, Form.TEXT_LIST)}
_LARGEST = torch.finfo(torch.float32).max
_MOST_DESCRIBED_VALUES = 100

Tensors = dict[str, Tensor]


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | bool) or options.is_number(value)


class _Kind:
    """One feature: its inputs, its statistic, and the state and the output that follow from it."""

    def __init__(self, name: str, feature: "CustomFeature", first_column: int) -> None:
        from pdp.features.custom import CustomFeature

        self.name, self.feature, self._first_column = name, feature, first_column
        # The class's own __post_init__ may not have called this one.
        Feature.__post_init__(feature)
        for option, value in feature.saved_options().items():
            if not _is_plain(value):
                wanted = "a finite number, text, a truth value, None or a list of these"
                options.refuse(feature, option, wanted, "Nothing else can be saved.")
        forms = feature.reads(feature.column or name)
        named = isinstance(forms, Mapping) and all(isinstance(c, str) and c for c in forms)
        if not (named and forms and all(str(form) in _FORMS for form in forms.values())):
            raise self._wrong("reads", f"a dict from column names to any of {list(_FORMS)}", forms)
        self.inputs = [
            Input(_FORMS[form], (Column(column, name, verbatim=form == "text"),))
            for column, form in forms.items()
        ]
        self.fits = type(feature).summarize is not CustomFeature.summarize
        self._per_row = [shape == "cells" for i in self.inputs for _, _, shape in TENSORS[i.form]]
        self.tensor_count = len(self._per_row)
        self.statistic: Tensors | None = None
        if not self.fits:
            self.settle({})

    def _wrong(self, method: str, wanted: str, found: object) -> OptionError:
        shown = f"{found.dtype} {list(found.shape)}" if isinstance(found, Tensor) else repr(found)
        return OptionError(
            f"Feature {self.name!r}: {type(self.feature).__name__}.{method} must return {wanted}, "
            f"but gave {shown:.80}."
        )

    def checked(self, method: str, found: Any) -> Tensors:
        """A copy, so that it shares no memory with an input or with another entry."""
        plain = isinstance(found, Mapping) and all(
            isinstance(name, str) and isinstance(value, Tensor) and value.layout == torch.strided
            for name, value in found.items()
        )
        if not plain:
            raise self._wrong(method, "a dict of tensors by name", found)
        return {
            name: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            for name, value in found.items()
        }

    def arguments(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Copies, so that a method may work in place."""
        pairs = zip(tensors, self._per_row, strict=True)
        return [(tensor[0] if per_row else tensor).clone() for tensor, per_row in pairs]

    def merged(self, a: Tensors, b: Tensors) -> Tensors:
        found = self.feature.merge(self.checked("summarize", a), self.checked("summarize", b))
        return self.checked("merge", found)

    def settle(self, statistic: Tensors) -> None:
        self.statistic = statistic
        self.state = self.checked("finish", self.feature.finish(self.checked("merge", statistic)))
        self.cardinality = size = self.feature.cardinality(self.state)
        if size is not None:
            if type(size) is not int or size < 1:
                raise self._wrong("cardinality", "a positive int or None", size)
            self.output = Output(
                name=self.name, kind="id", cardinality=size, table=self.name, oov_buckets=0
            )
            return
        # A row of missing values shows the width.
        row = RowPacker(self.inputs)({block.columns[0].name: None for block in self.inputs})
        width = self._dense(row or [], None).shape[1]
        names = self.feature.column_names(self.state)
        if names is not None and not len(names) == len(set(map(str, names))) == width:
            raise self._wrong("column_names", f"{width} different names", names)
        columns = tuple(f"{self.name}.{suffix}" for suffix in names or range(width))
        columns = (self.name,) if width == 1 and names is None else columns
        self.output = Output(name=self.name, kind="dense", width=width, columns=columns)

    def _result(self, tensors: Sequence[Tensor], wanted: str) -> Tensor:
        try:
            found = self.feature.transform(self.state, *self.arguments(tensors))
        except Exception as error:
            if not torch.compiler.is_exporting():
                error.add_note(f"This was raised by the transform of feature {self.name!r}.")
                raise
            raise PdpError(
                f"Feature {self.name!r} cannot be exported, because its transform cannot be "
                "traced. Write it in torch operations, without item(), tolist(), numpy() or a "
                "branch on a tensor's values."
            ) from error
        rows = tensors[self._per_row.index(True)].shape[1]
        if not (isinstance(found, Tensor) and found.dim() in (1, 2) and found.shape[0] == rows):
            raise self._wrong("transform", f"{wanted} for {rows} row(s)", found)
        return found.detach() if found.requires_grad else found

    def _dense(self, tensors: Sequence[Tensor], width: int | None) -> Tensor:
        wanted = "numbers [rows] or [rows, width] of one width"
        found = self._result(tensors, wanted)
        found = found[:, None] if found.dim() == 1 else found
        if found.shape[1] != (width or found.shape[1] or 1) or found.is_complex():
            raise self._wrong("transform", wanted, found)
        found = found.double()
        return torch.where(found.isfinite(), found, 0.0).clamp(-_LARGEST, _LARGEST).float()

    def _ids(self, tensors: Sequence[Tensor], size: int) -> Tensor:
        ids = self._result(tensors, "integer ids [rows]")
        if ids.dim() != 1 or ids.is_floating_point() or ids.is_complex():
            raise self._wrong("transform", "integer ids [rows], as it has a cardinality", ids)
        ids = ids.long()
        outside = (ids < 0) | (ids >= size)
        remedy = f"outside 0 to {size - 1}. Correct its transform or its cardinality."
        if torch.compiler.is_compiling():
            torch._assert_async(~outside.any(), f"Feature {self.name!r} gave an id {remedy}")
        elif outside.any():
            row = int(outside.nonzero()[0])
            problem = f"{type(self.feature).__name__} gave the id {int(ids[row])}, {remedy}"
            raise CellFault(self._first_column, row, problem).error()
        return ids[:, None]

    def __call__(self, tensors: Sequence[Tensor]) -> Tensor:
        if self.cardinality is None:
            return self._dense(tensors, self.output.width)
        return self._ids(tensors, self.cardinality)


@dataclass(frozen=True)
class _Statistics:
    kinds: tuple[_Kind, ...]
    tensors: tuple[Tensors, ...]

    def merge(self, other: "_Statistics") -> "_Statistics":
        triples = zip(self.kinds, self.tensors, other.tensors, strict=True)
        return _Statistics(self.kinds, tuple(kind.merged(a, b) for kind, a, b in triples))


def _each(kinds: Sequence[_Kind], tensors: Sequence[Tensor]) -> Iterator[tuple[_Kind, Any]]:
    for kind in kinds:
        yield kind, tensors[: kind.tensor_count]
        tensors = tensors[kind.tensor_count :]


class CustomStage(Stage["CustomFeature"]):
    def __init__(self, features: Mapping[str, "CustomFeature"], context: Context) -> None:
        super().__init__(features, context)
        self._kinds: dict[str, _Kind] = {}
        self.inputs = []
        for name, feature in features.items():
            self._kinds[name] = _Kind(name, feature, len(self.inputs))
            self.inputs += self._kinds[name].inputs
        self._fitting = tuple(kind for kind in self._kinds.values() if kind.fits)
        self.fitted = not self._fitting

    @property
    def fit_inputs(self) -> Sequence[Input]:
        return [block for kind in self._fitting for block in kind.inputs]

    def summarize(self, *tensors: Tensor) -> _Statistics:
        found = (
            kind.checked("summarize", kind.feature.summarize(*kind.arguments(own)))
            for kind, own in _each(self._fitting, tensors)
        )
        return _Statistics(self._fitting, tuple(found))

    def absorb(self, statistic: _Statistics) -> bool:
        for kind, found in zip(self._fitting, statistic.tensors, strict=True):
            kind.settle(found if kind.statistic is None else kind.merged(kind.statistic, found))
        return False

    def outputs(self) -> list[Output]:
        return [kind.output for kind in self._kinds.values()]

    def transform(self, *tensors: Tensor) -> Parts:
        parts: dict[str, list[Tensor]] = {"dense": [], "id": []}
        for kind, own in _each(list(self._kinds.values()), tensors):
            parts[kind.output.kind].append(kind(own))
        dense, ids = (torch.cat(own, 1) if own else None for own in parts.values())
        return Parts(dense, ids)

    def state(self) -> dict[str, Any]:
        state: dict[str, Any] = {}
        for index, kind in enumerate(self._fitting):
            own = kind.statistic or {}
            state[f"kind{index}"] = {n: [str(t.dtype), list(t.shape)] for n, t in own.items()}
            state |= {f"kind{index}.{name}": tensor for name, tensor in own.items()}
        return state

    def restore(self, state: State) -> None:
        for index, kind in enumerate(self._fitting):
            own, statistic = state.within(f"kind{index}"), {}
            for name, layout in state.value(f"kind{index}", dict).items():
                tensor = statistic[name] = own.value(name, Tensor)
                own.require([str(tensor.dtype), list(tensor.shape)] == layout, name)
            kind.settle(statistic)

    def invert(self, name: str, output: Tensor) -> list[Any] | None:
        kind = self._kinds[name]
        found = kind.feature.inverse(kind.state, output.clone())
        if isinstance(found, Tensor):
            return (found.squeeze(1) if found.dim() == 2 else found).tolist()
        return None if found is None else list(found)

    def describe(self, name: str) -> dict[str, Any]:
        state = self._kinds[name].state
        return {n: t.tolist() for n, t in state.items() if t.numel() <= _MOST_DESCRIBED_VALUES}
