"""The Arrow type of an expression's values, which features choose their own types by."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from pdp.analyzers.keys import NUMERIC, OPEN, key_type
from pdp.expressions import types
from pdp.expressions.terms import Term
from pdp.sources.dataset import UNTYPED

_WHOLE = ("str.len_chars", "str.len_bytes", "list.len", "count", "n_unique", *types.TIME_PARTS)
# These give whole numbers if their operands are whole.
_KEEPING = (
    *("+", "-", "*", "//", "%", "neg", "abs", "clip", "min", "max"),
    *("sign", "floor", "ceil", "round", "list.sum", "list.min", "list.max"),
)
_ARROW = {
    types.BOOL: pa.bool_(),
    types.NUMBER: pa.float64(),
    types.TEXT: pa.string(),
    types.TIME: pa.timestamp("us", "UTC"),
    types.DURATION: pa.duration("us"),
    types.TEXT_LIST: pa.list_(pa.string()),
}


def field_of(term: Term, column: Callable[[str], pa.Field]) -> pa.Field:
    """``column`` gives the field of a column of the data."""
    op, options = term.op, term.options
    if op == "col":
        return column(options["name"])
    if op == "lit":
        return pa.field("", pa.scalar(min(v, 0) if type(v := options["value"]) is int else v).type)
    if op == "feature":
        return pa.field("", pa.string(), metadata=UNTYPED)
    if op == "over":
        return field_of(term.operands[0], column)
    if op == "list.get":
        items = field_of(term.operands[0], column)
        return items.with_type(items.type.value_type) if pa.types.is_nested(items.type) else items
    if term.choices:
        return _common([field_of(choice, column) for choice in term.choices])
    whole = op in types.MICROSECONDS and not options.get("fractional")
    if whole or op in _WHOLE or options.get("dtype") == "int":
        return pa.field("", pa.int64())
    if op in _KEEPING and types.NUMBER & term.types:
        found = _common([field_of(operand, column) for operand in term.operands])
        kind = key_type(found)
        if kind in ("bool", "int", "uint"):
            return pa.field("", pa.int64())
        if kind == OPEN or (kind == "string" and types.TEXT & term.types):
            return pa.field("", pa.string(), metadata=found.metadata)
    return pa.field("", _ARROW[next(iter(term.types))])


def _common(fields: Sequence[pa.Field]) -> pa.Field:
    present = [field for field in fields if not pa.types.is_null(field.type)] or fields
    kinds = set(map(key_type, present))
    if len(kinds) == 1:
        return present[0] if len(present) == 1 or kinds != {"float"} else pa.field("", pa.float64())
    if kinds <= set(NUMERIC):
        return pa.field("", pa.float64() if "float" in kinds else pa.int64())
    numbers = kinds <= {OPEN, *NUMERIC}
    return pa.field("", pa.string(), metadata=UNTYPED if numbers else None)
