"""Regular expressions."""

import re

from pdp.errors import OptionError


def check_pattern(pattern: str) -> None:
    if re.search(r"[.^$*+?{}\[\]\\|()]", pattern):
        raise OptionError(f"contains: {pattern!r} is a regular expression. Pass literal=True.")
