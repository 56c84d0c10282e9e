"""Which columns hold dates, and the feature for them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pdp.features.date_formats import CANDIDATES, EPOCHS, ISO, Survey, guess_dates, rules_for
from pdp.inference import names
from pdp.inference.tallies import Numbers, Texts
from pdp.ops.dates import PARTS, PartPlan, date_numbers

_FIRST_SECOND, _LAST_SECOND = 631_152_000, 4_102_444_800  # 1990 and 2100
_TRIED_VALUES = 256


def may_be_dates(name: str, tally: Numbers | Texts) -> bool:
    """Whether the column is worth reading as dates."""
    if isinstance(tally, Texts):
        if tally.share(r"\d") < 0.5 or tally.share(r"^[-+]?[\d\s]*\.?\d*$") > 0.5:
            return False
        return guess_dates(tally.sample[:_TRIED_VALUES].to_pylist()).share >= 0.5
    if tally.high >= 2**53 and not tally.long:
        return False
    named = names.names_a_time(name)
    scales = (1, 10**3, 10**6, 10**9) if named else ()
    if any(_FIRST_SECOND * s <= tally.low and tally.high < _LAST_SECOND * s for s in scales):
        return True
    # Few numbers of eight digits are dates such as 20210131 by chance.
    telling = named or (tally.distinct >= 20 and not names.names_a_code(name))
    spelled = any(1900 * s <= tally.low and tally.high < 2100 * s for s in (10**4, 10**10))
    return tally.whole and telling and spelled


@dataclass(frozen=True)
class Dates:
    """How well each known format reads a column."""

    survey: Survey

    @classmethod
    def of(cls, data: Tensor, lengths: Tensor) -> "Dates":
        return cls(Survey.of(data, lengths, rules_for([None])))

    def merge(self, other: "Dates") -> "Dates":
        return Dates(self.survey.merge(other.survey))

    @property
    def formats(self) -> list[str]:
        """Those that read the most cells."""
        return self.survey.best(0) or [ISO]

    @property
    def count(self) -> int:
        """How many cells those read."""
        best = self.formats[0]
        return self.survey.years(0, None if best == ISO else CANDIDATES.index(best)).dates

    @property
    def others(self) -> int:
        """How many cells hold something else."""
        return self.survey.cells(0) - self.count

    def has_times(self, tally: Numbers | Texts) -> bool:
        if isinstance(tally, Texts):
            return tally.share(r"\d:\d\d|T\d{4}") > tally.share(r"[T ]00:?00(:?00)?(\.0*)?Z?$")
        return self.formats[0] in EPOCHS or "%H" in self.formats[0]


def days(data: Tensor, lengths: Tensor, date_format: str, *, strict: bool = False) -> Tensor:
    """The days since 1970 of one packed column, with NaN for other cells unless ``strict``."""
    rules = rules_for([date_format])
    rules.rules[0, -1] = not strict
    part = PartPlan(list(PARTS).index("timestamp"), 0, 0)
    plan = torch.tensor([part], dtype=torch.float64, device="cpu")
    return date_numbers(data, lengths, rules, plan)[0]
