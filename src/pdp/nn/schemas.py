"""Stores the schemas that an encoder's weights depend on, and compares them with others."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from pdp import file_format
from pdp.extra_state import ExtraState
from pdp.lineage import Lineage
from pdp.schema import UNKNOWN_ID, Output, Schema


def pack_schemas(origin: Schema, current: Schema) -> Tensor:
    """The schema that an encoder was made for and the one that it grew to, as extra state."""
    first, later = (current, None) if current == origin else (origin._without_lineage(), current)
    plain = [first.to_dict(), later and later.to_dict()]
    return file_format.json_tensor(plain).as_subclass(ExtraState)


def unpack_schemas(packed: Tensor) -> tuple[Schema, Schema]:
    """The inverse of `pack_schemas`."""
    with file_format.refusing_damage():
        first, later = file_format.tensor_json(packed)
        origin = Schema.from_dict(first)
        return origin, origin if later is None else Schema.from_dict(later)


def identified(schema: Schema, like: Schema) -> Schema:
    """Gives a schema of format 1, which has no digests, those of one that it agrees with."""
    if schema._digests or other_fit(schema, like):
        return schema
    names = ("max_length", "vocabulary_digest", "transform_digest", "lineage")
    outputs = (replace(o, **{name: getattr(like[o.name], name) for name in names}) for o in schema)
    return Schema(outputs, schema.labels)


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
        if _differ(old.vocabulary_digest, new.vocabulary_digest):
            return f"the ids of feature {old.name!r} stand for other values"
        if old.columns != new.columns:
            return f"feature {old.name!r} has other columns"
        if old.scaling != new.scaling and not _scaled_alike(old, new):
            return f"feature {old.name!r} is scaled differently"
    return _other_transforms(known, given)


def not_a_later_fit(known: Schema, given: Schema) -> str | None:
    """Says why ``given`` cannot come from a ``partial_fit`` of ``known``, or returns None."""
    if difference := shrunk(known, given):
        return difference
    for old, new in zip(known, given, strict=True):
        if _reassigned(old, new) is None:
            return f"the vocabulary of feature {old.name!r} did not grow from the encoder's"
    return _other_transforms(known, given)


def reused_ids(known: Schema, given: Schema) -> dict[str, Tensor]:
    """For each table that has any, the ids that a later fit has given to other values."""
    found = {new.table or "": _reassigned(old, new) for old, new in zip(known, given, strict=True)}
    return {table: ids for table, ids in found.items() if ids is not None and len(ids)}


def _reassigned(old: Output, new: Output) -> Tensor | None:
    """The ids of ``old`` that have other values in ``new``, or None if the two are unrelated."""
    if not _differ(old.vocabulary_digest, new.vocabulary_digest):
        return torch.empty(0, dtype=torch.int64, device="cpu")
    indexes = Lineage.unpacked(new.lineage).assigned_since(old.vocabulary_digest)
    if indexes is None:
        return None
    ids = indexes + UNKNOWN_ID + new.oov_buckets
    return torch.from_numpy(ids[ids < (old.cardinality or 0)])


def _other_transforms(known: Schema, given: Schema) -> str | None:
    for old, new in zip(known, given, strict=True):
        if _differ(old.transform_digest, new.transform_digest):
            return f"feature {old.name!r} has another transform, other bins or another hash"
    return None


def _differ(first: str, second: str) -> bool:
    """Whether two digests differ. An empty vocabulary and a schema of format 1 have none."""
    return bool(first and second and first != second)


def shrunk(known: Schema, given: Schema) -> str | None:
    """Says which feature, id or column of ``known`` is not in ``given``, or returns None."""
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
