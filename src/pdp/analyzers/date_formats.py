"""The formats of dates that are tried, and the rules for choosing between them."""

import datetime as dt
import re

import numpy as np

from pdp.analyzers.base import Integers

ISO, EXCEL, EPOCH_DAYS = "iso", "excel", "epoch_d"
EPOCHS = ("epoch_s", "epoch_ms", "epoch_us", "epoch_ns")
# These read any number, as a count of days or seconds.
COUNTS = (EXCEL, EPOCH_DAYS, *EPOCHS)
_DIGITS = ("%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
_SHORT_DIGITS = ("%Y", "%Y%m")
# What a fit tries. A time of day may follow any pattern that has none.
CANDIDATES = (
    *(f"%d{mark}%m{mark}%{year}" for year in "Yy" for mark in "/-."),
    *(f"%m{mark}%d{mark}%{year}" for year in "Yy" for mark in "/-."),
    *(f"%{year}{mark}%m{mark}%d" for year in "Yy" for mark in "/."),
    *("%y-%m-%d", "%Y:%m:%d", "%Y年%m月%d日", "%d. %m. %Y", "%Y. %m. %d.", "%Y-%b-%d"),
    *("%Y/%m", "%m/%Y", "%b %Y", "%b-%Y", "%YM%m", "%YQ%q", "%Y-Q%q", "%Y Q%q", "Q%q %Y"),
    *(f"%d{mark}%b{mark}%{year}" for year in "Yy" for mark in (" ", "-", "/", "")),
    *("%b %d, %Y", "%b %d %Y", "%a, %d %b %Y", "%a, %b %d, %Y", "%a %b %d %Y", "%a %d %b %Y"),
    *("%d/%b/%Y:%H:%M:%S %z", "%d%b%Y:%H:%M:%S", "%d%b%y:%H:%M:%S"),
    *("%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S %z %Y", "%Y%m%dT%H%M%S", "%Y%m%dT%H%M%S%z"),
    *_SHORT_DIGITS,
    *_DIGITS,
    *COUNTS,
)
CODES = "YymbBdjqaAHIMSfpzZ%"
SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y", "%e": "%d"}
# A settled pattern ends in the first year that %y stands for.
_CENTURY = re.compile(r"%>(\d{4})$")
_ORDER = re.compile(r"%([dmy])([-/.])%[md]\2%[dyY]")
# Two-digit years are in the future only if they follow on from now, and stop within a mortgage.
_LARGEST_STEP, _FURTHEST_AHEAD = 10, 30


def expanded(pattern: str) -> str:
    """The pattern without shorthands, as the kernel takes it."""
    return re.sub("%.", lambda code: SHORTHANDS.get(code[0], code[0]), pattern).strip()


def format_list(*formats: str | None) -> str:
    """The ``formats`` of ``TimeRules``: these, or all candidates if there are none."""
    return "".join(f"{expanded(text)}\0" for text in [*filter(None, formats)] or CANDIDATES)


def without_century(format: str) -> str:
    return _CENTURY.sub("", format)


def has_short_years(format: str) -> bool:
    return "%y" in re.findall("%.", expanded(format))


def first_year_of(format: str) -> int | None:
    """The first of the hundred years that two digits stand for. Unless settled, it is POSIX's."""
    found = _CENTURY.search(format)
    return int(found[1]) if found else 1969 if has_short_years(format) else None


def with_century(format: str, first_year: int) -> str:
    return f"{format}%>{first_year:04}" if has_short_years(format) else format


def settle_century(endings: Integers, *, past: bool) -> int:
    """Returns the first year that two digits stand for, given how often each of 00 to 99 occurs.

    Args:
        past: Whether the dates cannot lie in the future, as those of births.
    """
    now = dt.date.today().year
    ahead = np.sort((np.flatnonzero(endings) - now - 1) % 100 + 1)  # This year is 100.
    steps = np.diff(ahead, prepend=0)
    run = ahead[: int(np.append(steps > _LARGEST_STEP, True).argmax())]
    last = 0 if past or run.max(initial=0) > _FURTHEST_AHEAD else int(run.max(initial=0))
    if last or (ahead > 100 - _LARGEST_STEP).any():
        # These dates go on, so later rows need room. It is shared with those before the earliest.
        earliest = int(ahead[ahead > last].min(initial=100 + last))
        last += min((earliest - last - 1) // 2, _LARGEST_STEP if past else _FURTHEST_AHEAD)
    return now + last - 99


def other_spellings(format: str, least: int, most: int) -> list[str]:
    """The formats to try on a cell that the fitted one does not read, given the fitted years."""
    own = without_century(format)
    skipped = {own, *_SHORT_DIGITS, "%y.%m.%d"}
    if own == EPOCH_DAYS or (own in EPOCHS and least < 1974):
        # Small counts are this column's own, and no sign of another unit.
        skipped |= {*COUNTS, *_DIGITS}
    if order := _ORDER.match(own):
        # A spreadsheet shortens or widens the year, and keeps the order.
        first, mark = order.groups()
        rivals = (_ORDER.match(text) for text in CANDIDATES)
        skipped |= {
            rival[0]
            for rival in rivals
            if rival
            and rival[2] == mark
            and rival[1] != first
            and ("y" in rival[0]) != ("y" in own)
        }
    if not 0 <= most - least < 100:
        skipped |= set(filter(has_short_years, CANDIDATES))
    first_year = first_year_of(format) or min(max((least + most) // 2 - 49, 1), 9900)
    return [with_century(text, first_year) for text in CANDIDATES if text not in skipped]
