"""Surveys of how a column spells its cells, and the readings that follow from them."""

import enum
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdp.analyzers.base import Analyzer, Integers
from pdp.program import steps
from pdp.program.layout import Column, Form
from pdp.program.nodes import reduction
from pdp.program.readings import KeyForm, Reading
from pdp.sources.marks import NumberStyle

# csrc/kernels/cells/key_form.h has the same order and limit.
_KINDS = ("text", "bytes", "truth", "number", "time", "uuid")
_MOST_DIGITS = 40

# The unit of durations and times of day.
DURATION_UNIT = "seconds"


class Fact(enum.IntEnum):
    """What a survey notes of a cell. Short text is held as the bytes of an integer."""

    KIND = 0  # The index of its KeyForm.kind.
    MARKER = enum.auto()  # It is NA or the like.
    NOT_TRUTH = enum.auto()
    FAMILY = enum.auto()  # Which pair of words its truth value is from.
    YES = enum.auto()
    NO = enum.auto()
    MARK = enum.auto()
    WIDTH = enum.auto()  # Its digits before the decimal mark,
    PADDED_WIDTH = enum.auto()  # and again if they start with a zero.
    DECIMALS = enum.auto()  # Its digits after the mark,
    PADDED_DECIMALS = enum.auto()  # again if they end in a zero,
    ZERO_DECIMALS = enum.auto()  # or here if all are zeros.
    TINY = enum.auto()  # It is below 0.0001, and has no exponent.
    EXPONENT = enum.auto()  # It has one: 1 if Python would print it so, or else 0.
    SEPARATOR = enum.auto()
    ZONE = enum.auto()
    UPPER = enum.auto()
    # The rest are of a column that is read as numbers.
    UNIT = enum.auto()
    OTHER_WORD = enum.auto()
    TRUTH_WORD = enum.auto()
    BRACKETED = enum.auto()  # It is a bare whole number in brackets.
    FORTRAN = enum.auto()
    DOTS_GROUP = enum.auto()  # It has points between thousands, and a decimal comma.
    STYLES = enum.auto()  # From here on, a fact for each NumberStyle.


@dataclass(frozen=True)
class Survey:
    """The least and the greatest value of each fact. The least is greater if no cell had it."""

    ranges: Integers

    def merge(self, other: "Survey") -> "Survey":
        both = np.stack([self.ranges, other.ranges])
        return Survey(np.stack([both[:, :, 0].min(0), both[:, :, 1].max(0)], axis=1))

    def values(self, fact: int) -> set[int]:
        """Returns the least and the greatest value, or none."""
        least, most = self.ranges[fact].tolist()
        return {least, most} if least <= most else set()

    def texts(self, fact: Fact) -> list[str]:
        packed = sorted(self.values(fact))
        return [value.to_bytes(8, "little").rstrip(b"\0").decode() for value in packed]

    def has(self, *facts: Fact) -> bool:
        return any(map(self.values, facts))

    def shows(self, *styles: NumberStyle) -> bool:
        return any(self.values(Fact.STYLES + style) for style in styles)

    @property
    def is_text(self) -> bool:
        """Whether no further cell could give the keys a form."""
        return 0 in self.values(Fact.KIND)

    @property
    def decimals_shown(self) -> set[str]:
        """The decimal marks that some cell proves."""
        point = self.shows(NumberStyle.POINT, NumberStyle.POINT_GROUPED)
        # Elsewhere, 192.168.100.200 is more likely an address than a number.
        groups = self.shows(NumberStyle.DOT_GROUPS) and (
            self.shows(NumberStyle.ONE_DOT, NumberStyle.PLAIN) or self.has(Fact.UNIT)
        )
        return set("." * point + "," * (groups or self.shows(NumberStyle.COMMA)))

    @property
    def is_numbers(self) -> bool:
        """Whether the cells are plainly numbers.

        This refuses more than a declared number does: mixed marks or units, and likely telephone
        numbers, footnotes and codes, such as ``555 123 456``, ``(1)`` and ``1D+2``.
        """
        units = self.texts(Fact.UNIT)
        plain = self.shows(NumberStyle.PLAIN, NumberStyle.NEUTRAL, NumberStyle.ONE_DOT)
        ordinary = plain or self.decimals_shown or units
        return not (
            self.has(Fact.OTHER_WORD, Fact.TRUTH_WORD, Fact.FORTRAN)
            or units[1:]
            or len(self.decimals_shown) > 1
            or (DURATION_UNIT in units and (plain or self.decimals_shown))
            or (not ordinary and (self.has(Fact.BRACKETED) or self.shows(NumberStyle.SPACED)))
        )

    def with_marks(self, reading: Reading) -> Reading:
        """Adds the marks that the cells prove."""
        if self.decimals_shown == {","}:
            dots = self.has(Fact.DOTS_GROUP) or self.shows(
                NumberStyle.DOT_GROUPS, NumberStyle.ONE_DOT
            )
            return reading._replace(decimal=",", thousands="." * dots)
        commas = self.shows(NumberStyle.POINT_GROUPED, NumberStyle.ONE_COMMA)
        return reading._replace(thousands="," * (commas and self.decimals_shown == {"."}))

    def key_form(self, untyped: bool) -> tuple[KeyForm, bool]:
        """Returns the form of the keys, and whether it changes any of the surveyed ones."""
        kinds = {_KINDS[kind] for kind in self.values(Fact.KIND)}
        if truth := self._truth_form():
            return truth, False
        if kinds == {"number"}:
            return self._number_form(untyped)
        if kinds == {"time"}:
            return self._time_form()
        if kinds == {"uuid"}:
            cases = self.values(Fact.UPPER)
            return KeyForm("uuid", upper=cases == {1}), len(cases) > 1
        return KeyForm(), False

    def _truth_form(self) -> KeyForm | None:
        yes, no = self.texts(Fact.YES), self.texts(Fact.NO)
        if self.has(Fact.NOT_TRUTH) or len(self.values(Fact.FAMILY)) != 1 or yes[1:] or no[1:]:
            return None
        # A lone F or N may as well be a code.
        for case in (str.lower, str.title, str.upper):
            if {*yes, *no} <= {case("true"), case("false")}:
                yes, no = [case("true")], [case("false")]
        return KeyForm("truth", yes[0], no[0]) if yes and no else None

    def _number_form(self, untyped: bool) -> tuple[KeyForm, bool]:
        width = min(self.values(Fact.WIDTH), default=1) if self.has(Fact.PADDED_WIDTH) else 1
        decimals, marks = min(self.values(Fact.DECIMALS), default=0), self.texts(Fact.MARK)
        if not self.has(Fact.PADDED_DECIMALS, Fact.ZERO_DECIMALS):
            decimals = 0
        exponent = self.values(Fact.EXPONENT) == {1} and not self.has(Fact.TINY)
        changes = bool(self.values(Fact.ZERO_DECIMALS) - {decimals})
        # 7 and 007 are different codes, and 1.1 and 1.10 may be different versions.
        if (
            marks[1:]
            or self.values(Fact.PADDED_WIDTH) - {width}
            or self.values(Fact.PADDED_DECIMALS) - {decimals}
            or max(width, decimals) > _MOST_DIGITS
            or (changes and not untyped)
        ):
            return KeyForm(), False
        form = KeyForm("number", "", "", "".join(marks) or ".", width, decimals, exponent)
        return form, changes or (self.has(Fact.EXPONENT) and not exponent)

    def _time_form(self) -> tuple[KeyForm, bool]:
        separators, zones = self.texts(Fact.SEPARATOR), self.texts(Fact.ZONE)
        padded = self.values(Fact.PADDED_DECIMALS) | self.values(Fact.ZERO_DECIMALS)
        decimals = min(self.values(Fact.DECIMALS)) if padded else 0
        if (zones[1:] and "" in zones) or decimals > _MOST_DIGITS:
            return KeyForm(), False
        zone = "Z" if zones[1:] else zones[0]
        form = KeyForm("time", decimals=decimals, separator=separators[-1], zone=zone)
        return form, bool(separators[1:] or zones[1:] or padded - {decimals})


class FindSpelling(Analyzer[Survey]):
    """Surveys the cells of a column that is read in some form."""

    def __init__(self, form: Form, column: Column, nulls: tuple[str, ...] = ()) -> None:
        numbers = form in (Form.NUMBER, Form.EXACT)
        column = replace(column, verbatim=numbers, reading=Reading(nulls, only_text=numbers))
        text = steps.read(Form.TEXT if numbers else form, column)
        self.results = [reduction("survey_numbers" if numbers else "survey_keys", text, 1)]

    def summarize(self, *arrays: NDArray[Any]) -> Survey:
        return Survey(arrays[0])
