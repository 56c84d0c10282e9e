"""Settles what the cells of each column mean.

The surveys run in a fit's first pass, beside its analyzers. Those read the cells in a way that is
nearly always the final one, and the fit starts again if it is not.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from pdp.analyzers.base import Analyzer, Floats, merged
from pdp.analyzers.keys import OPEN, key_type
from pdp.analyzers.moments import FindMoments, Moments
from pdp.analyzers.surveys import DURATION_UNIT, Fact, FindSpelling, Survey
from pdp.backends.cpu import Program
from pdp.backends.packing import pack_column
from pdp.errors import DataError
from pdp.program import steps
from pdp.program.layout import Column, Form
from pdp.program.readings import KeyForm, Reading, Readings
from pdp.sources.dataset import Chunk, is_untyped
from pdp.sources.marks import OTHER_MARK, NumberMarks, NumberStyle
from pdp.sources.options import SourceOptions

# So many rows show of most columns that they need no survey.
_GLANCED_ROWS = 64
_NUMBER = KeyForm("number")
# How pdp itself spells the values of each type.
_TYPED_FORMS = {
    "bool": KeyForm("truth", "true", "false"),
    "int": _NUMBER,
    "uint": _NUMBER,
    "float": _NUMBER,
    "date": KeyForm("time"),
    "timestamp": KeyForm("time", separator="T"),
    "timestamp_utc": KeyForm("time", separator="T", zone="Z"),
    "uuid": KeyForm("uuid"),
    "binary": KeyForm("bytes"),
}
_TEXT = (OPEN, "string")


def given_reading(source: SourceOptions | None) -> Reading:
    """Returns what the options of a ``Source`` say of every column."""
    if source is None:
        return Reading()
    reading = Reading(tuple(source.null_values or ()))
    if decimal := source.decimal or OTHER_MARK.get(source.thousands or ""):
        thousands = OTHER_MARK[decimal] if source.thousands is None else source.thousands
        return reading._replace(decimal=decimal, thousands=thousands)
    return reading


def analyzed(analyzer: Analyzer[Any], chunk: Chunk) -> Any:
    return analyzer.summarize(*(tensor.numpy() for tensor in Program(analyzer.results)(chunk)))


def _glanced(glances: Mapping[str, Analyzer[Any]], head: Chunk) -> dict[str, Any]:
    """Runs analyzers of one result each. It leaves out those that fail."""
    try:
        tensors = Program([own.results[0] for own in glances.values()])(head)
    except DataError:
        # An expression reads a column on trial. Any other reader reports the cell itself.
        alone = (_glanced({role: own}, head) for role, own in glances.items() if len(glances) > 1)
        return {role: seen for found in alone for role, seen in found.items()}
    pairs = zip(glances.items(), tensors, strict=True)
    return {role: own.summarize(tensor.numpy()) for (role, own), tensor in pairs}


class _Numbers:
    """Settles a column that is read as numbers."""

    def __init__(self, column: Column, field: pa.Field, given: Reading) -> None:
        if pa.types.is_duration(field.type) or pa.types.is_time(field.type):
            given = given._replace(unit=DURATION_UNIT)
        self._column, self._given = column, given
        self.first = given._replace(provisional=key_type(field) in (*_TEXT, "binary"))
        lenient = replace(column, reading=self.first._replace(lenient=True))
        self._x = steps.read(Form.NUMBER, lenient)
        self.glance = FindMoments(self._x)

    def surveys(self, seen: Moments) -> dict[str, Analyzer[Any]]:
        x, surveys = self._x, dict[str, Analyzer[Any]]()
        if self.first.provisional:
            surveys["spelling"] = FindSpelling(Form.NUMBER, self._column, self._given.nulls)
        if seen.low >= -1 and seen.high <= 1:
            surveys |= {"range": self.glance, "others": FindMoments(x * x - x)}
        return surveys

    def finish(self, found: Mapping[str, Any]) -> tuple[Reading, bool]:
        reading = self._given
        if "range" in found and (span := found["range"]).size:
            truths = found["others"].low == found["others"].high == 0
            fractions = not truths and span.low >= -1 and span.high <= 1
            reading = reading._replace(truths=truths, fractions=fractions)
        survey: Survey | None = found.get("spelling")
        if survey is None:
            return reading, False
        if units := survey.texts(Fact.UNIT):
            reading = reading._replace(unit=units[0], fractions=False)
        if reading.marks == NumberMarks():
            reading = survey.with_marks(reading)
        # The pass took any unit and any word of truth, and the other mark for a thousands mark.
        unsettled = {
            NumberStyle.ONE_DOT: "." not in reading.marks,
            NumberStyle.ONE_COMMA: "," not in reading.marks,
        }
        moved = reading.decimal != self.first.decimal
        return reading, (
            any(survey.shows(style) and (moved or open_) for style, open_ in unsettled.items())
            or (survey.shows(NumberStyle.DOT_GROUPS) and reading.decimal != ",")
            or len(units) > 1
            or (survey.has(Fact.TRUTH_WORD) and not reading.truths)
        )


class _Keys:
    """Settles a column that is read as keys, or as lists of them."""

    def __init__(self, form: Form, column: Column, field: pa.Field, given: Reading) -> None:
        kind, self._untyped = key_type(field), is_untyped(field)
        self._typed, self._varies = kind not in _TEXT, kind in (*_TEXT, "int", "uint", "float")
        self.first = given._replace(key=_TYPED_FORMS.get(kind, KeyForm()), markers=self._typed)
        self.glance = FindSpelling(form, column, given.nulls)

    def surveys(self, seen: Survey) -> dict[str, Analyzer[Any]]:
        # Of a column of numbers, all that is left to learn is whether they are truth values.
        known = seen.has(Fact.NOT_TRUTH) if self._typed else seen.is_text
        return {"spelling": self.glance} if self._varies and not known else {}

    def finish(self, found: Mapping[str, Any]) -> tuple[Reading, bool]:
        if (survey := found.get("spelling")) is None:
            return self.first, False
        form, changes = survey.key_form(self._untyped)
        if form.kind == "text" or (self._typed and form.kind != "truth"):
            return self.first, False
        # "None" beside "Yes" and "No" is an answer, as it is beside any other words.
        markers = form.kind != "truth" or form.yes.lower() in ("true", "1", "t")
        if survey.has(Fact.MARKER) and not markers:
            return self.first, False
        changes |= survey.has(Fact.MARKER) and not self._typed
        return self.first._replace(key=form, markers=markers), changes


class Settling:
    """The surveys of some columns, and the readings before and after them.

    Args:
        reads: The form and the column of each role.
        given: What the options say.
        chunk: The first rows.

    Attributes:
        first: The readings for the pass in which the surveys run.
        analyzers: The surveys, by name.
    """

    def __init__(
        self, reads: Mapping[str, tuple[Form, Column]], given: Reading, chunk: Chunk
    ) -> None:
        self._given, self._columns = given, dict[str, _Numbers | _Keys]()
        fields = {field.name: field for field in chunk.table.schema}
        self._keys = {column.name for form, column in reads.values() if form == Form.TEXT}
        for role, (form, column) in reads.items():
            if (field := fields.get(column.name)) is None:
                continue
            if form in (Form.NUMBER, Form.EXACT):
                self._columns[role] = _Numbers(column, field, given)
            elif form in (Form.TEXT, Form.TEXT_LIST) and not column.verbatim:
                self._columns[role] = _Keys(form, column, field, given)
        head = replace(chunk, table=chunk.table.slice(0, _GLANCED_ROWS))
        seen = _glanced({role: own.glance for role, own in self._columns.items()}, head)
        self._surveys = {role: self._columns[role].surveys(own) for role, own in seen.items()}
        self._names = {role: reads[role][1].name for role in seen}
        self.first = Readings(given, {role: self._columns[role].first for role in seen})
        self.analyzers = {
            f"columns/{role}/{name}": [analyzer]
            for role, own in self._surveys.items()
            for name, analyzer in own.items()
        }

    def finish(self, results: dict[str, Any]) -> tuple[Readings, bool]:
        """Takes the surveys out of a pass's results.

        Returns:
            The final readings, and whether they give any surveyed cell another meaning.
        """
        readings, changed = {}, False
        for role, surveys in self._surveys.items():
            own = self._columns[role]
            found = {name: results.pop(f"columns/{role}/{name}") for name in surveys}
            readings[role], changes = own.finish(found)
            # A file has added zeros to cells that other features read as text.
            marked = readings[role].marks != own.first.marks and self._names[role] in self._keys
            changed |= changes or marked
        return Readings(self._given, readings), changed


def surveyed(settling: Settling, chunks: Sequence[Chunk]) -> Readings:
    """Runs the surveys on chunks that are in memory, and returns the final readings."""
    results = {
        name: merged(analyzed(own, chunk) for chunk in chunks)
        for name, (own,) in settling.analyzers.items()
    }
    return settling.finish(results)[0]


def as_numbers(cells: pa.Array | pa.ChunkedArray) -> Floats | None:
    """Returns the numbers that a column of text plainly holds, or else None."""
    chunk, column = Chunk(pa.table({"": cells})), Column("", "")
    try:
        survey: Survey = analyzed(FindSpelling(Form.NUMBER, column), chunk)
        if not survey.is_numbers:
            return None
        reading = survey.with_marks(Reading(unit=next(iter(survey.texts(Fact.UNIT)), "")))
        return pack_column(chunk, Form.NUMBER, replace(column, reading=reading))[0]
    except DataError:
        return None
