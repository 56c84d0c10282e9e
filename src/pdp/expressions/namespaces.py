"""The methods under ``.str``, ``.dt`` and ``.list``."""

from collections.abc import Callable
from typing import Any, Generic, NoReturn, TypeVar

from pdp.errors import suggest
from pdp.expressions import arguments, patterns
from pdp.expressions.arguments import Operand, value_term
from pdp.expressions.terms import Term, make

E = TypeVar("E", bound=Operand)


class _Namespace(Generic[E]):
    _prefix: str

    def __init__(self, term: Term, wrap: Callable[[Term], E]) -> None:
        self._term, self._wrap = term, wrap

    def _call(self, method: str, *operands: Any, **options: Any) -> E:
        given = {name: value for name, value in options.items() if value is not None}
        op = f"{self._prefix}.{method}"
        return self._wrap(make(op, self._term, *map(value_term, operands), **given))

    def __getattr__(self, name: str) -> NoReturn:
        known = [own for own in dir(type(self)) if not own.startswith("_")]
        raise AttributeError(f".{self._prefix} has no {name!r}. {suggest(name, known)}")


class Strings(_Namespace[E]):
    """The methods under ``.str``. Lengths and offsets count characters."""

    _prefix = "str"

    def to_lowercase(self) -> E:
        """The text in lower case."""
        return self._call("to_lowercase")

    def to_uppercase(self) -> E:
        """The text in upper case."""
        return self._call("to_uppercase")

    def _stripped(self, method: str, characters: str | None) -> E:
        if characters is not None:
            characters = arguments.text(method, "characters", characters, empty=True)
        return self._call(method, characters=characters)

    def strip_chars(self, characters: str | None = None) -> E:
        """Removes any of these characters, by default white space, from both ends."""
        return self._stripped("strip_chars", characters)

    def strip_chars_start(self, characters: str | None = None) -> E:
        """The same, from the start only."""
        return self._stripped("strip_chars_start", characters)

    def strip_chars_end(self, characters: str | None = None) -> E:
        """The same, from the end only."""
        return self._stripped("strip_chars_end", characters)

    def len_chars(self) -> E:
        """The number of characters."""
        return self._call("len_chars")

    def len_bytes(self) -> E:
        """The number of bytes in UTF-8."""
        return self._call("len_bytes")

    def slice(self, offset: int, length: int | None = None) -> E:
        """So many characters from an offset, which counts from the end if it is negative."""
        offset = arguments.integer("slice", "offset", offset)
        length = None if length is None else arguments.integer("slice", "length", length, 0)
        return self._call("slice", offset=offset, length=length)

    def split(self, by: str) -> E:
        """The list of the parts between each occurrence of ``by``."""
        return self._call("split", by=arguments.text("split", "by", by))

    def contains(self, pattern: Any, *, literal: bool = False) -> E:
        """Whether a regular expression matches anywhere, or with ``literal`` a text occurs."""
        if arguments.flag("contains", "literal", literal):
            return self._call("contains", pattern, literal=True)
        if not isinstance(pattern, str):
            wanted = "text, or with literal=True an expression"
            arguments.refuse("contains", "pattern", wanted, pattern)
        if patterns.is_plain(pattern):
            return self._call("contains", pattern, literal=True)
        patterns.compiled(pattern)
        return self._call("contains", pattern)

    def starts_with(self, prefix: Any) -> E:
        """Whether it starts with a text."""
        return self._call("starts_with", prefix)

    def ends_with(self, suffix: Any) -> E:
        """Whether it ends with a text."""
        return self._call("ends_with", suffix)

    def to_datetime(self, format: str | None = None, *, strict: bool = True) -> E:
        """Reads a time as ``DateFeature`` does. Without ``strict``, other text is missing."""
        if format is not None:
            format = arguments.text("to_datetime", "format", format)
        strict = arguments.flag("to_datetime", "strict", strict)
        return self._call("to_datetime", format=format, strict=None if strict else False)


class Times(_Namespace[E]):
    """The methods under ``.dt``: the parts of a time, and the length of a duration."""

    _prefix = "dt"

    def year(self) -> E:
        """The year."""
        return self._call("year")

    def quarter(self) -> E:
        """From 1 to 4."""
        return self._call("quarter")

    def month(self) -> E:
        """From 1 to 12."""
        return self._call("month")

    def week(self) -> E:
        """The ISO week, from 1 to 53."""
        return self._call("week")

    def weekday(self) -> E:
        """From 1 for Monday to 7 for Sunday."""
        return self._call("weekday")

    def day(self) -> E:
        """The day of the month, from 1."""
        return self._call("day")

    def ordinal_day(self) -> E:
        """The day of the year, from 1."""
        return self._call("ordinal_day")

    def hour(self) -> E:
        """From 0 to 23."""
        return self._call("hour")

    def minute(self) -> E:
        """From 0 to 59."""
        return self._call("minute")

    def second(self) -> E:
        """From 0 to 59."""
        return self._call("second")

    def convert_time_zone(self, time_zone: str) -> E:
        """The same moment, whose parts are read off the clock of a zone such as "Europe/Oslo"."""
        zone = arguments.text("convert_time_zone", "time_zone", time_zone)
        return self._call("convert_time_zone", time_zone=zone)

    def _total(self, method: str, fractional: bool) -> E:
        return self._call(
            method, fractional=arguments.flag(method, "fractional", fractional) or None
        )

    def total_days(self, *, fractional: bool = False) -> E:
        """A duration in days, cut toward 0 unless ``fractional``."""
        return self._total("total_days", fractional)

    def total_hours(self, *, fractional: bool = False) -> E:
        """The same in hours."""
        return self._total("total_hours", fractional)

    def total_minutes(self, *, fractional: bool = False) -> E:
        """The same in minutes."""
        return self._total("total_minutes", fractional)

    def total_seconds(self, *, fractional: bool = False) -> E:
        """The same in seconds."""
        return self._total("total_seconds", fractional)

    def total_milliseconds(self, *, fractional: bool = False) -> E:
        """The same in milliseconds."""
        return self._total("total_milliseconds", fractional)


class Lists(_Namespace[E]):
    """The methods under ``.list``. A missing list is empty."""

    _prefix = "list"

    def len(self) -> E:
        """The number of items, missing ones included."""
        return self._call("len")

    def get(self, index: int) -> E:
        """The item at an index, from the end if that is negative. Past the end it is missing."""
        return self._call("get", index=arguments.integer("get", "index", index))

    def first(self) -> E:
        """The first item."""
        return self.get(0)

    def last(self) -> E:
        """The last item."""
        return self.get(-1)

    def contains(self, item: Any) -> E:
        """Whether an item equals a constant or another expression. Two missing values are equal."""
        return self._call("contains", item)

    def sum(self) -> E:
        """The sum of the items that are present, which is 0 if there are none."""
        return self._call("sum")

    def mean(self) -> E:
        """The mean of the items that are present."""
        return self._call("mean")

    def min(self) -> E:
        """The least item."""
        return self._call("min")

    def max(self) -> E:
        """The greatest item."""
        return self._call("max")
