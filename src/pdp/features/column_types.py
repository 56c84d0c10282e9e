"""Decides what a column holds, where an expression's own operations leave that open."""

from typing import Any

import pyarrow as pa

from pdp.analyzers.date_formats import COUNTS, EPOCHS, ISO
from pdp.analyzers.dates import Survey, SurveyDates
from pdp.analyzers.keys import NUMERIC, OPEN, key_type
from pdp.analyzers.moments import FindMoments
from pdp.expressions import types
from pdp.expressions.evaluation import ColumnType
from pdp.expressions.types import TEXT, TIME, Type
from pdp.features.scope import Pending, Scope
from pdp.program import expression_steps, steps
from pdp.program.nodes import Node

# A file without types may spell numbers in a column that is meant as text.
_TYPES = {
    "integers": ColumnType(types.TRUTH, whole=True),
    "numbers": ColumnType(types.TRUTH),
    "spelled integers": ColumnType(types.TRUTH | TEXT, whole=True),
    "spelled numbers": ColumnType(types.TRUTH | TEXT),
    "nothing": ColumnType(types.COLUMN),
    "text": ColumnType(TEXT),
    "times": ColumnType(TIME),
    "lists of integers": ColumnType(types.LISTS, whole=True),
    "lists of numbers": ColumnType(types.LISTS),
    "lists of text": ColumnType(types.TEXT_LIST),
}


class _CountDates(SurveyDates):
    """Finds whether one format reads every cell."""

    def finish(self, total: Survey, earlier: Any) -> Any:
        best = next(iter(total.best()), ISO)
        # Any number of five digits could be a count of days.
        return [best not in set(COUNTS) - set(EPOCHS) and 0 < total.cells == total.evidence(best)]


def field_type(field: pa.Field) -> str | None:
    """What a column holds by its Arrow type, or None if that is open."""
    if (kind := key_type(field)) == OPEN:
        return None
    if kind in NUMERIC:
        items = "integers" if kind in ("int", "uint") else "numbers"
    else:
        items = "times" if kind.startswith(("date", "timestamp")) else "text"
    if not pa.types.is_nested(field.type):
        return items
    return f"lists of {'text' if items == 'times' else items}"


def _spelled_type(scope: Scope, text: Node) -> str:
    numbers = expression_steps.parse_number(text, others="missing")
    others, fractions = (
        scope.analyze(name, FindMoments(x), saved=False)
        for name, x in (
            ("others", expression_steps.parse_number(text, others="mark")),
            ("fractions", numbers % 1),
        )
    )
    if others.result.high:
        return "text"
    if not fractions.result.size:
        return "nothing"
    return (
        "spelled numbers" if fractions.result.low or fractions.result.high else "spelled integers"
    )


def decided_type(scope: Scope, name: str, text: Node, wanted: Type) -> ColumnType:
    """Raises ``Pending`` until it is decided. Only a column without a type takes a pass.

    Args:
        scope: That of the column.
        text: The column, read as text.
    """
    if not wanted & types.SCALARS:
        # Text serves for any list, except that it is slow for floats and refuses large ones.
        def lists() -> dict[str, Any]:
            return {"numbers": field_type(_field(scope, name)) == "lists of numbers"}

        numbers = scope.decide("list", lists).value("numbers", bool)
        return ColumnType(types.NUMBER_LIST if numbers else types.TEXT_LIST)

    def holds() -> dict[str, Any]:
        return {"holds": field_type(_field(scope, name)) or _spelled_type(scope, text)}

    def dates() -> dict[str, Any]:
        survey = _CountDates(text, steps.TimeRules(""), None, "")
        found: Any = scope.analyze("dates", survey, saved=False).result
        return {"dates": found[0]}

    decided = scope.decide("type", holds)
    decided.require((own := decided.value("holds", str)) in _TYPES, "holds")
    if own == "text" and wanted & TIME and scope.decide("dates", dates).value("dates", bool):
        return ColumnType(TIME)
    return ColumnType(TEXT) if own == "times" and not wanted & TIME else _TYPES[own]


def _field(scope: Scope, name: str) -> pa.Field:
    if (field := scope.field(name)) is None:
        raise Pending(name)
    return field
