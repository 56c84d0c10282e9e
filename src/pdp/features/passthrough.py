"""Numbers that are carried along as they are."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from pdp.features import options
from pdp.features.base import Context, Feature, Parts, Stage
from pdp.features.keys import key_type
from pdp.features.state import State
from pdp.ops.numbers import check_exact
from pdp.packing.inputs import Form
from pdp.schema import Output

_DTYPES = {name: getattr(torch, name) for name in ("int64", "float32", "float64", "bool")}


@dataclass(frozen=True, kw_only=True)
class PassthroughFeature(Feature, kind="passthrough"):
    """A number for the caller, such as a row id or a sample weight, as ``batch[name]``, ``[B]``.

    It is not part of ``batch.dense``, and an encoder leaves it out.

    Attributes:
        dtype: ``"int64"``, ``"float32"``, ``"float64"`` or ``"bool"``. By default the column's
            own; from a file without types, int64 if every value is whole, or else float64.
        impute: What stands in for a missing or infinite value, or None to make that an error.
    """

    dtype: str | None = None
    impute: float | None = 0

    def __post_init__(self) -> None:
        if isinstance(self.dtype, torch.dtype):
            object.__setattr__(self, "dtype", str(self.dtype).removeprefix("torch."))
        super().__post_init__()
        options.check_choice(self, "dtype", (*_DTYPES, None))
        if self.impute is not None and not (
            options.is_number(self.impute) and abs(self.impute) < 2**63
        ):
            options.refuse(self, "impute", "a number below 2**63 in size, or None")
        if self.dtype == "int64" and (self.impute or 0) % 1:
            options.refuse(self, "impute", "a whole number for dtype='int64'")

    def stage(self) -> type[Stage[Any]]:
        return PassthroughStage


@dataclass(frozen=True)
class Fractions:
    """Whether each column holds a number that is not whole."""

    found: Tensor

    def merge(self, other: "Fractions") -> "Fractions":
        return Fractions(self.found | other.found)


class PassthroughStage(Stage[PassthroughFeature]):
    def __init__(self, features: Mapping[str, PassthroughFeature], context: Context) -> None:
        super().__init__(features, context)
        self.inputs = [self.read(Form.EXACT)]
        self._set_dtypes([feature.dtype for feature in features.values()])
        self.fitted = all(self.dtypes)

    def _set_dtypes(self, dtypes: list[Any]) -> None:
        self.dtypes = dtypes
        pairs = zip(self.features.values(), dtypes, strict=True)
        rules = [(feature.impute is not None, dtype == "int64") for feature, dtype in pairs]
        self.rules = torch.tensor(rules, dtype=torch.int64, device="cpu")

    def prepare(self, sample: pa.Table) -> None:
        dtypes = []
        for (name, feature), dtype in zip(self.features.items(), self.dtypes, strict=True):
            field = sample.schema.field(feature.source(name).name)
            own = {"bool": "bool", "float": "float64"}.get(key_type(field))
            if field.type == pa.float32():
                own = "float32"
            dtypes.append(dtype or own or ("float64" if (feature.impute or 0) % 1 else None))
        self._set_dtypes(dtypes)

    def summarize(self, *tensors: Tensor) -> Fractions:
        present = check_exact(tensors[0], tensors[1], self.rules)
        return Fractions((present & (tensors[0].frac() != 0)).any(1))

    def absorb(self, statistic: Fractions) -> bool:
        pairs = zip(self.dtypes, statistic.found.tolist(), strict=True)
        self._set_dtypes([dtype or ("float64" if found else "int64") for dtype, found in pairs])
        return False

    def outputs(self) -> list[Output]:
        return [Output(name=name, kind="tensor", passthrough=True) for name in self.features]

    def transform(self, *tensors: Tensor) -> Parts:
        values, integers = tensors
        present, extras = check_exact(values, integers, self.rules), {}
        for index, (name, feature) in enumerate(self.features.items()):
            dtype, fill = _DTYPES[self.dtypes[index]], feature.impute or 0
            if dtype == torch.int64:
                extras[name] = torch.where(present[index], integers[index], int(fill))
                continue
            filled = torch.where(present[index], values[index], float(fill))
            if dtype == torch.float32:
                filled = filled.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
            extras[name] = filled.to(dtype)
        return Parts(extras=extras)

    def state(self) -> dict[str, Any]:
        return {"dtypes": self.dtypes}

    def restore(self, state: State) -> None:
        dtypes = state.values("dtypes", str, len(self.features))
        state.require(set(dtypes) <= set(_DTYPES), "dtypes")
        self._set_dtypes(dtypes)

    def invert(self, name: str, output: Tensor) -> list[Any]:
        return output.tolist()

    def describe(self, name: str) -> dict[str, Any]:
        return {"dtype": self.dtypes[list(self.features).index(name)]}
