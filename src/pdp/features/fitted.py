"""What a fit has found, which is all that a preprocessor saves beside its options."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pdp.file_format.state import State
from pdp.joins.table import SideTable
from pdp.program.readings import Readings

# Ends the name of a result that is dropped at the end of the fit.
TEMPORARY = " (temporary)"
# The name of the decision that holds the readings of all columns.
READINGS = "columns"


class Selection(NamedTuple):
    """What ``select`` has chosen.

    Attributes:
        names: The features and labels to put out.
        needed: Those and all that they draw on, as "features/price", in the order of lowering.
    """

    names: tuple[str, ...]
    needed: tuple[str, ...]


@dataclass
class Fitted:
    """All that a fit has found, by names such as ``features/price/moments``.

    Attributes:
        results: What every fit works out again, ``partial_fit`` too.
        decisions: What the first fit settles for good.
        unsaved: What is pickled but never saved, such as a user's function.
        tables: The side tables, in the order of their joins.
        selected: What to lower, if that is not everything.
    """

    results: dict[str, Any] = field(default_factory=dict)
    decisions: dict[str, State] = field(default_factory=dict)
    unsaved: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, SideTable] = field(default_factory=dict)
    selected: Selection | None = None

    def settle(self, readings: Readings) -> None:
        self.decisions[READINGS] = State(readings.state())
