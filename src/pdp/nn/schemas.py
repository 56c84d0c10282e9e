"""Stores the schemas that an encoder's weights depend on, and compares them with others."""

import math

from torch import Tensor

from pdp import file_format
from pdp.extra_state import ExtraState
from pdp.schema import Output, Schema


def pack_schemas(origin: Schema, current: Schema) -> Tensor:
    """The schema that an encoder was made for and the one that it grew to, as extra state."""
    later = None if current == origin else current.to_dict()
    return file_format.json_tensor([origin.to_dict(), later]).as_subclass(ExtraState)


def unpack_schemas(packed: Tensor) -> tuple[Schema, Schema]:
    """The inverse of `pack_schemas`."""
    with file_format.refusing_damage():
        first, later = file_format.tensor_json(packed)
        origin = Schema.from_dict(first)
        return origin, origin if later is None else Schema.from_dict(later)


def scaling(output: Output, column: int) -> tuple[float, float]:
    """The centre and spread of a column of floats."""
    return output.scaling[column] if output.scaling else (0.0, 1.0)


def other_features(known: Schema, given: Schema) -> str | None:
    """Says how the features of ``given`` differ from those of ``known``, or returns None."""
    names, given_names = [o.name for o in known], [o.name for o in given]
    if names != given_names:
        return f"its features are {given_names}, not {names}"
    for old, new in zip(known, given, strict=True):
        for field in ("kind", "table", "passthrough", "oov_buckets"):
            if getattr(old, field) != getattr(new, field):
                return _change(old, new, field)
        if old.kind == "tensor" and old.cardinality is None and old.width != new.width:
            return _change(old, new, "width")
    return None


def other_fit(known: Schema, given: Schema) -> str | None:
    """Says how batches of ``given`` differ in meaning from those of ``known``, or returns None."""
    if difference := other_features(known, given):
        return difference
    for old, new in zip(known, given, strict=True):
        if old.kind == "dense" and old.width != new.width:
            return _change(old, new, "width")
        if old.passthrough:
            continue
        if old.cardinality != new.cardinality:
            return _change(old, new, "cardinality")
        if old.columns != new.columns:
            return f"feature {old.name!r} has other columns"
        if old.scaling != new.scaling and not _scaled_alike(old, new):
            return f"feature {old.name!r} is scaled differently"
    return None


def not_a_later_fit(known: Schema, given: Schema) -> str | None:
    """Says why ``given`` cannot come from a ``partial_fit`` of ``known``, or returns None."""
    if difference := other_features(known, given):
        return difference
    for old, new in zip(known, given, strict=True):
        if (new.cardinality or 0) < (old.cardinality or 0):
            return _change(old, new, "cardinality")
        if lost := sorted(set(old.columns) - set(new.columns)):
            return f"feature {old.name!r} has lost the column {lost[0]!r}"
    return None


def _change(old: Output, new: Output, field: str) -> str:
    return f"feature {old.name!r} has {field} {getattr(new, field)!r}, not {getattr(old, field)!r}"


def _scaled_alike(first: Output, second: Output) -> bool:
    """Two fits of the same rows may differ by the rounding that merging leaves."""
    pairs = ((scaling(first, i), scaling(second, i)) for i in range(first.width))
    return all(
        math.isclose(a[1], b[1], rel_tol=1e-6) and abs(a[0] - b[0]) <= 1e-6 * abs(a[1])
        for a, b in pairs
    )
