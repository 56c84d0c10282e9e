"""Decides, for each column of a text file, what the commas and points in its numbers mean.

The decision rests on the file's sample or, if that is not enough, on the whole file. It never
depends on where a block ends.
"""

import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from pdp.sources.formats.parsers import has_number_marks, number_forms
from pdp.sources.marks import NumberMarks, NumberStyle


class Marks(enum.Enum):
    POINT = "."
    COMMA = ","
    KEEP = "keep"  # Not numbers, or numbers that need no change.
    OPEN = "open"  # No cell has shown the marks yet.
    AMBIGUOUS = "ambiguous"


AMBIGUOUS_FORMS = (NumberStyle.ONE_DOT, NumberStyle.ONE_COMMA)
_DOTTED = (NumberStyle.POINT, NumberStyle.ONE_DOT, NumberStyle.DOT_GROUPS)


def count_forms(columns: Sequence[pa.StringArray]) -> np.ndarray:
    """Counts the cells of each form in each of these columns, which are equally long."""
    if not columns:
        return np.zeros((0, len(NumberStyle)), np.int64)
    forms = number_forms(pa.concat_arrays(columns)).reshape(len(columns), len(columns[0]))
    return np.stack([np.count_nonzero(forms == form, axis=1) for form in NumberStyle], axis=1)


def _is_numeric(counts: np.ndarray) -> bool:
    return (
        not counts[NumberStyle.ODD]
        and counts[NumberStyle.WORD] <= counts[NumberStyle.PLAIN :].sum()
    )


@dataclass(frozen=True)
class Convention:
    """What is known of a whole file's numbers.

    Attributes:
        shown: The decimal marks that the sample's columns prove.
        doubtful: Whether another file of the same data has decimal commas.
        fitted: For a column that will be read as numbers, the marks that its fit has saved.
    """

    delimiter: str
    decimal: str | None
    thousands: str | None
    shown: frozenset[Marks] = frozenset()
    doubtful: bool = False
    fitted: NumberMarks | None = None

    def having_seen(self, columns: Iterable[np.ndarray]) -> "Convention":
        shown = [self._proven(counts) for counts in columns if _is_numeric(counts)]
        unmixed = frozenset().union(*(marks for marks in shown if len(marks) == 1))
        return replace(self, shown=unmixed)

    def _proven(self, counts: np.ndarray) -> set[Marks]:
        ungrouped = self.thousands == ""
        proven = set()
        if (
            counts[NumberStyle.POINT]
            or counts[NumberStyle.POINT_GROUPED]
            or (ungrouped and counts[NumberStyle.ONE_DOT])
        ):
            proven.add(Marks.POINT)
        # Elsewhere, 192.168.100.200 is more likely an address than a number.
        grouped = counts[NumberStyle.DOT_GROUPS] and (
            self.delimiter == ";" or counts[NumberStyle.ONE_DOT]
        )
        if counts[NumberStyle.COMMA] or grouped or (ungrouped and counts[NumberStyle.ONE_COMMA]):
            proven.add(Marks.COMMA)
        return proven

    @property
    def _given(self) -> Marks | None:
        decimal = self.decimal or {".": ",", ",": "."}.get(self.thousands or "")
        return Marks(decimal) if decimal else None

    @property
    def dots_are_points(self) -> bool:
        """Whether the point in 1.234 is a decimal one, unless its own column shows otherwise."""
        trusted = self.shown or self._given or not self.doubtful
        return (
            self.delimiter == ","
            and bool(trusted)
            and (self.fitted or NumberMarks()).decimal == "."
            and Marks.COMMA not in {*self.shown, self._given}
        )

    def needs_decision(self, cells: pa.StringArray) -> bool:
        """Whether some decision could change one of these cells of an open column."""
        if not has_number_marks(cells, dots=not self.dots_are_points):
            return False
        counts = count_forms([cells])[0]
        counts[list(_DOTTED if self.dots_are_points else [NumberStyle.POINT])] = 0
        return bool(
            counts[NumberStyle.POINT :].any() or (self.thousands == "," and counts[NumberStyle.ODD])
        )

    def decide(self, counts: np.ndarray, *, whole: bool, late: bool = False) -> Marks:
        """Decides a column's marks from the forms in its sample, or in the ``whole`` file.

        ``late`` says that blocks may have been read while the column was open.
        """
        if self.thousands == "," and counts[NumberStyle.ODD] > counts[NumberStyle.WORD]:
            return Marks.POINT  # Indian groups count as odd.
        if self.fitted is None and not _is_numeric(counts):
            return Marks.KEEP
        proven, marked = self._proven(counts), counts[NumberStyle.POINT :].any()
        if not marked:
            return Marks.KEEP if whole else Marks.OPEN
        if self._given:
            # Versions such as 1.10 keep their points in a file of decimal commas.
            foreign = proven == {Marks.POINT} and not counts[NumberStyle.ONE_COMMA]
            return Marks.POINT if foreign and self._given is Marks.COMMA else self._given
        if len(proven) == 1:
            dotted = counts[NumberStyle.ONE_DOT] or counts[NumberStyle.DOT_GROUPS]
            if late and dotted and Marks.COMMA in proven and self.dots_are_points:
                return Marks.AMBIGUOUS
            return proven.pop()
        if proven:
            # Among numbers, the cells of the rarer mark are errors.
            commas = counts[NumberStyle.COMMA] > counts[NumberStyle.POINT]
            return Marks.KEEP if self.fitted is None else Marks.COMMA if commas else Marks.POINT
        found = self._borrowed(counts)
        return (
            found if whole or (len(self.shown) == 1 and found.value in (".", ",")) else Marks.OPEN
        )

    def _borrowed(self, counts: np.ndarray) -> Marks:
        """Decides from the file's other columns, for a column that proves nothing itself."""
        shown = next(iter(self.shown)) if len(self.shown) == 1 else None
        dots, commas = counts[NumberStyle.ONE_DOT], counts[NumberStyle.ONE_COMMA]
        if not dots and not commas:
            if counts[NumberStyle.DOT_GROUPS]:
                return Marks.COMMA if shown is Marks.COMMA else Marks.KEEP
            # Without a shorter number beside it, 555 123 456 may be a telephone number.
            grouped = (
                counts[NumberStyle.NEUTRAL] or counts[NumberStyle.PLAIN] or shown or self.thousands
            )
            return (shown or Marks.POINT) if grouped else Marks.KEEP
        if self.fitted not in (None, NumberMarks()):
            return self._weighed(shown, {*"." * bool(dots), *"," * bool(commas)})
        if shown is Marks.COMMA and dots and self.delimiter == ",":
            return Marks.AMBIGUOUS  # The commas that were seen may be those of short lists.
        if shown:
            return shown
        # Fixed decimals would give 12.000, so 12 beside 1.234 hints at thousands.
        suspect = (
            self.shown
            or self.delimiter == ";"
            or (counts[NumberStyle.PLAIN] and self.delimiter != ",")
        )
        return Marks.AMBIGUOUS if commas or suspect or self.doubtful else Marks.POINT

    def _weighed(self, shown: Marks | None, marks: set[str]) -> Marks:
        """Decides between the fit's marks and those of the other columns, for cells with these."""
        assert self.fitted is not None
        fitted = Marks(self.fitted.decimal)
        if shown is fitted or (shown is None and marks <= set(self.fitted)):
            return fitted
        usual = {",": Marks.POINT, ";": Marks.COMMA}.get(self.delimiter)
        if shown is not None and shown is usual:
            return shown
        return fitted if fitted is usual and marks == {fitted.value} else Marks.AMBIGUOUS
