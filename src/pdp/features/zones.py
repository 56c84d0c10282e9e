"""Time zones as tables of offsets, which a fit stores so that serving needs no zone database."""

import functools
import re
import zoneinfo
from datetime import UTC, datetime, timedelta
from itertools import chain, pairwise

from pdp.errors import OptionError, suggest

_DAY = 86400
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Up to 2100 no offset lasts under two days. After that only yearly rules are left, and the kernel
# repeats those from 2500 on.
_START, _RULES_ONLY, _END = (
    (datetime(y, 1, 1, tzinfo=UTC) - _EPOCH).days for y in (1840, 2100, 2501)
)
_FIXED = re.compile(r"(?:UTC)?([+-])([01]\d|2[0-3]):?([0-5]\d)")


@functools.cache
def transitions(name: str) -> tuple[tuple[int, int], ...]:
    """Each second in UTC at which the zone's offset changes, with the new offset."""
    if name == "UTC":
        return ()
    if fixed := _FIXED.fullmatch(name):
        return ((0, int(f"{fixed[1]}1") * (int(fixed[2]) * 3600 + int(fixed[3]) * 60)),)
    try:
        zone = zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        hint = suggest(name, zoneinfo.available_timezones())
        raise OptionError(
            f"There is no time zone {name!r}. {hint if hint.startswith('Did') else ''} Give a name "
            "such as 'Europe/Oslo' or an offset such as '+03:00'. On a system without a zone "
            "database, install the package tzdata."
        ) from None

    def offset(second: int) -> int:
        found = (_EPOCH + timedelta(0, second)).astimezone(zone).utcoffset()
        return int(found.total_seconds()) if found else 0

    # zoneinfo does not list a zone's transitions, so they are found by bisection.
    found = [(_START * _DAY, offset(_START * _DAY))]
    days = chain(range(_START, _RULES_ONLY, 2), range(_RULES_ONLY, _END, 30))
    for low, end in pairwise(day * _DAY for day in days):
        while offset(high := end) != found[-1][1]:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if offset(middle) == found[-1][1] else (low, middle)
            found.append((high, offset(high)))
    return tuple(found)
