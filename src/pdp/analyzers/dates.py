"""The formats of dates, and settling one from the data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pdp.analyzers.base import Analyzer, Integers
from pdp.backends.cpu import array_program
from pdp.backends.packing import pack_values
from pdp.errors import DataError
from pdp.file_format.state import State
from pdp.program import nodes
from pdp.program.layout import Form
from pdp.program.nodes import Node, Result
from pdp.program.steps import TimeRules

ISO = "iso"
EPOCHS = ("epoch_s", "epoch_ms", "epoch_us", "epoch_ns")
# What a fit tries. A time of day may follow any pattern that has none.
CANDIDATES = (
    *(f"%d{mark}%m{mark}%{year}" for year in "Yy" for mark in "/-."),
    *(f"%m{mark}%d{mark}%{year}" for year in "Yy" for mark in "/-."),
    *(f"%{year}{mark}%m{mark}%d" for year in "Yy" for mark in "/."),
    *("%y-%m-%d", "%Y/%m", "%m/%Y", "%b %Y", "%d %b %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y"),
    *("%b %d, %Y", "%b %d %Y", "%a, %d %b %Y", "%a, %b %d, %Y", "%d/%b/%Y:%H:%M:%S %z"),
    *("%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S %z %Y", "%Y%m%dT%H%M%S", "%Y%m%dT%H%M%S%z"),
    *("%Y", "%Y%m", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", *EPOCHS),
)
CODES = "YymbBdjaAHIMSfpzZ%"
SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y", "%e": "%d"}


def expanded(pattern: str) -> str:
    """The pattern without shorthands, as the kernel takes it."""
    return re.sub("%.", lambda code: SHORTHANDS.get(code[0], code[0]), pattern).strip()


def format_list(format: str | None) -> str:
    """The ``formats`` of ``TimeRules``: this one, or all candidates for None."""
    return "".join(f"{text}\0" for text in ([expanded(format)] if format else CANDIDATES))


def _survey_results(text: Node, rules: TimeRules) -> list[Result]:
    options = {name: value for name, value in rules._asdict().items() if value is not None}
    return [nodes.reduction("survey_dates", text, 2, **options)]


_survey = array_program(Form.TEXT, lambda text: _survey_results(text, TimeRules(format_list(None))))


class Years(NamedTuple):
    """Some dates, and their years. The sums are integers, so they merge exactly."""

    dates: int = 0
    total: int = 0
    squares: int = 0
    least: int = 2**31 - 1
    most: int = -(2**31)

    def merge(self, other: "Years") -> "Years":
        sums = (a + b for a, b in zip(self[:3], other[:3], strict=True))
        return Years._make((*sums, min(self.least, other.least), max(self.most, other.most)))


@dataclass(frozen=True)
class Survey:
    """How many cells of a column each format reads.

    Attributes:
        tallies: The ``Years`` of all cells that are not missing, of which only the count is set;
            of those in ISO 8601; and then of the other cells that each format reads.
        example: The start of the longest cell, to show in messages.
    """

    tallies: Integers
    example: str

    @classmethod
    def of(cls, data: NDArray[np.uint8], lengths: NDArray[np.int32]) -> "Survey":
        """Tries all candidates on packed text."""
        return cls.of_results(*_survey(data, lengths))

    @classmethod
    def of_results(cls, tallies: Integers, example: NDArray[np.uint8]) -> "Survey":
        return cls(tallies, example.tobytes().decode(errors="replace"))

    def merge(self, other: "Survey") -> "Survey":
        pairs = zip(self.tallies.tolist(), other.tallies.tolist(), strict=True)
        tallies = np.array([Years(*mine).merge(Years(*theirs)) for mine, theirs in pairs])
        return Survey(tallies, max(self.example, other.example, key=len))

    @property
    def cells(self) -> int:
        """How many are not missing."""
        return int(self.tallies[0, 0])

    def years(self, index: int | None) -> Years:
        """Of the cells that ISO 8601 or the format of this index reads."""
        _, iso, *own = self.tallies.tolist()
        return Years(*iso).merge(Years() if index is None else Years(*own[index]))

    def best(self) -> list[str]:
        """The candidates that read the most cells; none if ISO 8601 reads all that any does."""
        counts = self.tallies[2:, 0]
        best = [CANDIDATES[i] for i in np.flatnonzero((counts == counts.max()) & (counts > 0))]
        # A pattern also reads cells that stop before its time of day, and then adds nothing.
        return [text for text in best if not any(text != b and text.startswith(b) for b in best)]

    def settle(self, who: str) -> tuple[str, Years]:
        """The format of a column that was tried with all candidates, and the dates it reads."""
        best, example = self.best(), self.example
        if len(best) > 1:
            raise DataError(
                f"{who} holds dates such as {example!r}, which fit {' and '.join(map(repr, best))} "
                f"equally well. Say which is meant, as in format={best[0]!r}."
            )
        counts = dict(zip(CANDIDATES, self.tallies[2:, 0], strict=True))
        if best and best[0] in EPOCHS and any(counts[unit] for unit in EPOCHS if unit != best[0]):
            raise DataError(
                f"{who} holds numbers since 1970 that seem to be in more than one unit. Convert "
                f"them, or if they are all in one, say which, as in format={best[0]!r}."
            )
        years = self.years(CANDIDATES.index(best[0]) if best else None)
        if self.cells and not years.dates:
            raise DataError(
                f"{who} holds values such as {example!r}, which are not dates in any format that "
                f"is tried. Give theirs, as in format='%d/%m/%Y %H:%M' or format='epoch_s'."
            )
        return best[0] if best else ISO, years


@dataclass(frozen=True)
class Dates:
    """The format of a column and the years of its dates.

    Attributes:
        cells: How many cells of this fit were not missing.
        unread: How many of those are no dates in the format.
    """

    format: str
    years: Years
    cells: int = field(default=0, compare=False)
    unread: int = field(default=0, compare=False)

    def state(self) -> dict[str, Any]:
        return {"format": self.format, "years": np.array(self.years)}


class SurveyDates(Analyzer[Dates]):
    """Finds the years, and the format if it is None. ``who`` names the column in errors."""

    def __init__(self, text: Node, rules: TimeRules, format: str | None, who: str) -> None:
        self.results = _survey_results(text, rules._replace(formats=format_list(format)))
        self._format, self._who = format, who

    def summarize(self, *arrays: NDArray[Any]) -> Survey:
        return Survey.of_results(*arrays)

    def finish(self, total: Survey, earlier: Dates | None) -> Dates:
        format, years = (self._format, total.years(0)) if self._format else total.settle(self._who)
        seen = years.merge(earlier.years) if earlier else years
        return Dates(format, seen, total.cells, total.cells - years.dates)

    def restore(self, state: State) -> Dates:
        format: str = state.value("format", str)
        state.require(format and "\0" not in format, "format")
        return Dates(format, Years(*state.array("years", np.int64, len(Years())).tolist()))


class DateGuess(NamedTuple):
    """Whether some values are dates.

    Attributes:
        formats: The formats that read the most of them: several if they are ambiguous.
        share: The share of the present values that such a format reads.
    """

    formats: tuple[str, ...]
    share: float


def guess_dates(values: Sequence[Any]) -> DateGuess:
    """What a fit would make of these values. Numbers such as 2021 or 1.6e9 count as dates."""
    survey = Survey.of(*pack_values(values, Form.TEXT, "dates"))
    best = survey.best()
    dates = survey.years(CANDIDATES.index(best[0]) if best else None).dates
    return DateGuess(tuple(best or [ISO] * bool(dates)), dates / max(survey.cells, 1))
