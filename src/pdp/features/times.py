"""A column of dates as its fit reads it: the format, the century and the zone."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pdp.analyzers.dates import Dates, SurveyDates, format_list
from pdp.features.scope import Analysis, Scope
from pdp.features.zones import transitions
from pdp.program import steps
from pdp.program.layout import Form
from pdp.program.nodes import Node


@dataclass(frozen=True)
class FittedTimes:
    """A column of dates. Its properties raise ``Pending`` until the fit has seen the column.

    Attributes:
        text: The raw column.
        zone: The name of the zone whose clock gives the parts.
    """

    text: Node
    zone: str
    _rules: steps.TimeRules
    _analysis: Analysis[Dates]

    @property
    def found(self) -> Dates:
        return self._analysis.result

    @property
    def rules(self) -> steps.TimeRules:
        """All that the fit settled, as the kernels take it."""
        return self._rules._replace(formats=format_list(self.found.format))

    @property
    def node(self) -> Node:
        """The times, for ``steps.time_part``."""
        return steps.parse_time(self.text, self.rules)


@dataclass(frozen=True)
class TimeOptions:
    """What the user has said about a column of dates. ``DateFeature`` describes each option."""

    format: str | None = None
    timezone: str | None = None
    source_timezone: str | None = None
    errors: str = "raise"


def fitted_times(
    scope: Scope,
    column: str,
    role: str = "dates",
    options: TimeOptions = TimeOptions(),
    *,
    text: Node | None = None,
) -> FittedTimes:
    """Reads a column of dates, and has the fit settle how. It never raises ``Pending`` itself.

    Features that read a column with equal options share one survey and one parse of it.

    Args:
        role: The name under which the feature saves what is settled. Each column needs its own.
        text: The column's node, if the caller has read it.
    """
    if text is not None:
        return _fitted(scope, column, role, options, text)
    return scope.shared((column, options), partial(_fitted, scope, column, role, options, None))


def _fitted(
    scope: Scope, column: str, role: str, options: TimeOptions, text: Node | None
) -> FittedTimes:
    text = text or scope.read(Form.TEXT, scope.column(column, verbatim=True))
    zone = options.timezone or options.source_timezone or "UTC"
    names = {"zone": zone, "source_zone": options.source_timezone or zone}

    def tables() -> dict[str, Any]:
        return {k: np.array(transitions(own), np.int64).reshape(-1, 2) for k, own in names.items()}

    # The offsets are saved, so that serving needs no database of zones.
    zones = scope.decide(f"{role}_zones", tables)
    own, source = (zones.array(key, np.int64, None, 2) for key in names)
    rules = steps.TimeRules(
        "", own, None if names["source_zone"] == zone else source, options.errors == "missing"
    )
    earlier, who = scope.earlier(role), f"Column {column!r}"
    format = earlier.format if earlier else options.format
    analysis = scope.analyze(role, SurveyDates(text, rules, format, who))
    times = FittedTimes(text, zone, rules, analysis)
    if (found := analysis.known) and found.unread:
        if not rules.lenient:
            # Reading in the settled format names the first bad row.
            scope.check(times.node, f"{role}_check")
        scope.warn(
            f"{who}: {found.unread:,} of {found.cells:,} values are not dates in the format "
            f"{found.format!r}, and count as missing."
        )
    elif found and not found.years.dates:
        scope.warn(f"{who} has no dates to fit on.")
    return times
