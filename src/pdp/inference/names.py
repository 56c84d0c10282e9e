"""What a column's name suggests. The rules never rely on the name alone."""

import re

_THINGS = (
    "user|item|customer|client|product|order|account|session|store|shop|movie|video|ad|device"
    "|transaction|passenger|patient|employee|merchant|category|post|zip|postal|country|area"
)


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def names_the_row(name: str) -> bool:
    """Whether the name is a usual one for a table's row number or key."""
    pattern = r"(row|record)? ?(u?u?id|guid|idx|index)|row( ?(no|num|number))?|unnamed 0"
    return bool(re.fullmatch(f"{pattern}|index level 0", _words(name)))


def names_a_code(name: str) -> bool:
    """Whether the name suggests identifiers, which have no order."""
    last = r"(.* )?(u?u?ids?|guid|key|codes?|zip|sku|type|category|class|phone)"
    pattern = rf"{last}|id .*|({_THINGS})(ids?|code| ?(no|number))"
    return bool(re.fullmatch(pattern, _words(name))) or names_the_row(name)


def names_a_time(name: str) -> bool:
    """Whether the name suggests a point in time."""
    words = r"\b(ts|dt|epoch|unix|day|year|created|updated|modified|dob)\b"
    return bool(re.search(rf"{words}|time|date| (at|on)$", _words(name)))
