"""The formats of dates: checking one that is given, and settling one from the data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pdp.errors import DataError
from pdp.features import options
from pdp.ops.dates import DateRules, formats_tensor, survey_dates
from pdp.packing.inputs import Form
from pdp.packing.packer import pack_values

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
_CODES = "YymbBdjaAHIMSfpzZ%"
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y", "%e": "%d"}


def expanded(pattern: str) -> str:
    """The pattern without shorthands, as the kernel takes it."""
    return re.sub("%.", lambda code: _SHORTHANDS.get(code[0], code[0]), pattern).strip()


def check_format(spec: object, option: str) -> None:
    options.check_text(spec, option, optional=True)
    given = getattr(spec, option)
    if given in (None, ISO, "epoch_d", *EPOCHS):
        return
    pattern = expanded(given)
    codes = re.findall("%(.?)", pattern)
    if "\0" in pattern or not set(codes) - {"%"} or not set(codes) <= set(_CODES):
        wanted = f"'iso', 'epoch_d', {', '.join(map(repr, EPOCHS))}, or a pattern of "
        codes = [*(f"%{code}" for code in _CODES), *_SHORTHANDS]
        options.refuse(spec, option, wanted + " ".join(codes), "An example: '%d/%m/%Y'.")
    if ("I" in codes) != ("p" in codes):
        options.refuse(spec, option, "a pattern with both %I and %p, or neither")
    starts = ("%Y-%m-%d", "%Y-%b", "%Y-%B", "%Y-%j")
    if re.match(r"%Y-%.(-%.|$)", pattern) and not pattern.startswith(starts) and pattern != "%Y-%m":
        options.refuse(
            spec, option, "a pattern that cannot be taken for ISO 8601, which is always read"
        )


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
    """What ``survey_dates`` found in some columns, and a cell of each to show in messages."""

    tallies: NDArray[np.int64]
    examples: tuple[str, ...]

    @classmethod
    def of(cls, data: Tensor, lengths: Tensor, rules: DateRules) -> "Survey":
        tallies = survey_dates(data, lengths, rules, len(CANDIDATES)).numpy()
        examples, start = [], 0
        for sizes in lengths.numpy().clip(0):
            row = int(sizes.argmax()) if len(sizes) else 0
            cell = data[start + int(sizes[:row].sum()) :][: min(int(sizes.max(initial=0)), 60)]
            examples.append(cell.numpy().tobytes().decode(errors="replace"))
            start += int(sizes.sum())
        return cls(tallies, tuple(examples))

    def merge(self, other: "Survey") -> "Survey":
        both = np.stack([self.tallies, other.tallies])
        tallies = np.dstack([both[..., :3].sum(0), both[..., 3].min(0), both[..., 4].max(0)])
        pairs = zip(self.examples, other.examples, strict=True)
        return Survey(tallies, tuple(max(pair, key=len) for pair in pairs))

    def cells(self, column: int) -> int:
        """How many are not missing."""
        return int(self.tallies[column, 0, 0])

    def years(self, column: int, index: int | None) -> Years:
        """Of the cells that ISO 8601 or the column's format of this index reads."""
        rows = self.tallies[column].tolist()
        return Years(*rows[1]).merge(Years() if index is None else Years(*rows[2 + index]))

    def best(self, column: int) -> list[str]:
        """The candidates that read the most cells; none if ISO 8601 reads all that any does."""
        counts = self.tallies[column, 2:, 0]
        best = [CANDIDATES[i] for i in np.flatnonzero((counts == counts.max()) & (counts > 0))]
        # A pattern also reads cells that stop before its time of day, and then adds nothing.
        return [text for text in best if not any(text != b and text.startswith(b) for b in best)]

    def settle(self, column: int, who: str, option: str) -> tuple[str, Years]:
        """The format of a column that was tried with all candidates, and the dates it reads."""
        best, example = self.best(column), self.examples[column]
        if len(best) > 1:
            raise DataError(
                f"{who} holds dates such as {example!r}, which fit {' and '.join(map(repr, best))} "
                f"equally well. Say which is meant, as in {option}={best[0]!r}."
            )
        counts = dict(zip(CANDIDATES, self.tallies[column, 2:, 0], strict=True))
        if best and best[0] in EPOCHS and any(counts[unit] for unit in EPOCHS if unit != best[0]):
            raise DataError(
                f"{who} holds numbers since 1970 that seem to be in more than one unit. Convert "
                f"them, or if they are all in one, say which, as in {option}={best[0]!r}."
            )
        years = self.years(column, CANDIDATES.index(best[0]) if best else None)
        if self.cells(column) and not years.dates:
            raise DataError(
                f"{who} holds values such as {example!r}, which are not dates in any format that "
                f"is tried. Give theirs, as in {option}='%d/%m/%Y %H:%M' or {option}='epoch_s'."
            )
        return best[0] if best else ISO, years


def rules_for(formats: Sequence[str | None]) -> DateRules:
    """Rules without zones. A column whose format is None is tried with all candidates."""
    texts, rules = list(CANDIDATES) * (None in formats), []
    for text in formats:
        rules.append([len(texts), 1] if text else [0, len(CANDIDATES)])
        texts += [expanded(text)] if text else []
    table = torch.tensor([[*rule, 0, 0, 0, 0, 0] for rule in rules], device="cpu")
    return DateRules(formats_tensor(texts), table, table.new_empty((0, 2)))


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
    data, lengths = pack_values(values, Form.TEXT, "dates")
    survey = Survey.of(data, lengths, rules_for([None]))
    best = survey.best(0)
    dates = survey.years(0, CANDIDATES.index(best[0]) if best else None).dates
    return DateGuess(tuple(best or [ISO] * bool(dates)), dates / max(survey.cells(0), 1))
