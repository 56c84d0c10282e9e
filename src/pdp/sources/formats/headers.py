"""Finds the table in the first rows of a text file or sheet: its delimiter, titles and header."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from pdp.sources.formats.parsers import SampleRow
from pdp.sources.names import fold

Rows = Sequence[SampleRow]

_MOST_TITLES = 50
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?")
_MISSING = frozenset(("", "?", "-", "na", "nan", "n/a", "null", "none"))


class UnclearError(Exception):
    """The rows can be read in more than one way. The message says which option settles it."""

    def __init__(self, row: SampleRow, problem: str) -> None:
        super().__init__(problem)
        self.row = row


@dataclass(frozen=True)
class Shape:
    """Where the table is.

    Attributes:
        names: A name for each column that may hold values; None for one that is not offered.
        width: The cells in a row, with those left empty by trailing delimiters.
        top: The position of the header, or of the data if there is none.
        start: The position of the data. Positions are bytes of text, or rows of a sheet.
    """

    names: Sequence[str | None]
    width: int
    top: int
    start: int


def _filled(row: SampleRow) -> int:
    return len(row.cells) - row.cells.count("")


def _extent(row: SampleRow) -> int:
    """Counts the cells up to the last one that is not empty."""
    return next((at for at in range(len(row.cells), 0, -1) if row.cells[at - 1]), 0)


def _usual_width(rows: Rows) -> int:
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0][0] if widths else 1


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _is_word(cell: str) -> bool:
    return cell.casefold() not in _MISSING and not _is_number(cell)


def _over_numbers(row: SampleRow, below: Rows) -> list[str]:
    """Returns a row's cells in those columns that hold only numbers in the rows below."""
    columns = zip(*(other.cells for other in below[:30] if len(other.cells) >= len(row.cells)))  # noqa: B905
    return [
        cell
        for cell, column in zip(row.cells, columns, strict=False)
        if any(map(_is_number, column)) and not any(map(_is_word, column))
    ]


def _is_surely_header(rows: Rows, at: int) -> bool:
    cells = [cell for cell in _over_numbers(rows[at], rows[at + 1 :]) if cell]
    return bool(cells) and all(map(_is_word, cells))


def _is_like_data(row: SampleRow, below: Rows) -> bool:
    cells = _over_numbers(row, below)
    if any(map(_is_word, cells)):
        return False
    if numbers := list(filter(_is_number, cells)):
        if not all(re.fullmatch(r"[0-9]{1,4}", number) for number in numbers):
            return True
        # Columns may well be named by year, or 0, 1, 2 and so on.
        values = list(map(int, numbers))
        years = all(1800 <= value <= 2200 for value in values) and len(set(values)) == len(values)
        counted = values[0] <= 1 and all(b == a + 1 for a, b in pairwise(values))
        if len(values) < 2 or not (years or counted):
            return True
    others = [other.cells for other in below if other.cells != row.cells]
    repeated = sum(
        _is_word(cell) and cell in column
        for cell, column in zip(row.cells, zip(*others, strict=False), strict=False)
    )
    return repeated >= max(2, len(row.cells) / 2)


def _is_units(row: SampleRow, below: Rows) -> bool:
    """Whether a row gives units: words above all columns of numbers, or above no others."""
    cells = _over_numbers(row, below)
    labels = [cell for cell in cells if cell]
    only = len(labels) in (len(cells), _filled(row))
    return (
        only and len(labels) > 1 and any(map(_is_word, labels)) and not any(map(_is_number, labels))
    )


def _header_at(rows: Rows) -> int:
    """Returns the index of the header, which follows any title rows."""
    width = _usual_width(rows)
    body = [row.cells for row in rows[-30:] if len(row.cells) == width]
    used = sum(map(any, zip(*body, strict=True)))

    def is_title(row: SampleRow) -> bool:
        if not row.cells:
            return False
        if row.cells[0].startswith("#") and len(row.cells) != width:
            return True
        # Only the index column of a saved frame lacks its name.
        if len(row.cells) == width and not row.cells[0] and _filled(row) == used - 1 > 0:
            return False
        return _filled(row) <= max(1, used // 2) and _filled(row) < used

    first = next((at for at, row in enumerate(rows[:_MOST_TITLES]) if not is_title(row)), 0)
    for at in range(first, min(len(rows), _MOST_TITLES)):
        row = rows[at]
        if len(row.cells) == width or _extent(row) <= width < len(row.cells):
            # In a header of two rows, the upper one names groups of columns and has gaps.
            if at + 1 < len(rows) and _filled(row) < _filled(rows[at + 1]) >= used:
                at += row.cells[1:].count("") > 0 and _is_surely_header(rows, at + 1)
            if at == first > 0 and len(rows[at - 1].cells) == width:
                # Above data, a row with gaps is no title but a header that lacks some names.
                return at - _is_like_data(row, rows[at + 1 :])
            if at == first or _is_surely_header(rows, at):
                return at
            break
    return first


def choose_delimiter(samples: Mapping[str, Rows], names: Sequence[str] | None) -> str | None:
    """Returns the delimiter that gives most rows the same width, or None for one column."""
    scores: dict[str, float] = {}
    for delimiter, rows in samples.items():
        width = _usual_width(rows)
        if width == 1 or (names is not None and len(names) == 1):
            continue
        at = _header_at(rows)
        matching = sum(len(row.cells) == width for row in rows[at:])
        if names is not None:
            fitting = sum(_extent(row) <= len(names) <= len(row.cells) for row in rows)
            scores[delimiter] = (matching + 2 * fitting) / len(rows)
        elif len(rows[at].cells) > 1 and (
            at == 0
            or (
                (matching > max(1, 0.8 * (len(rows) - at)))
                and (matching > at or _is_surely_header(rows, at))
            )
        ):
            scores[delimiter] = matching / len(rows)
    best = [delimiter for delimiter in scores if scores[delimiter] == max(scores.values())]
    if len(best) > 1 and "\t" not in best:
        raise UnclearError(
            samples[best[0]][0],
            f"both {best[0]!r} and {best[1]!r} cut the rows evenly. Choose one with "
            f"Source(..., delimiter={best[1]!r})",
        )
    return "\t" if "\t" in best else next(iter(best), None)


def _width(rows: Rows, named: int) -> int:
    """Returns the cells in a row, which exceed the names if rows end in delimiters."""
    widths = Counter(len(row.cells) for row in rows)
    usual, count = widths.most_common(1)[0] if rows else (named, 0)
    extra = usual > named and count > len(rows) / 2 and (count > 1 or len(rows) == 1)
    if extra and sum(_extent(row) > named for row in rows) < count / 2:
        return usual
    return named


def _named_shape(rows: Rows, names: Sequence[str], header: bool | None, titles: bool) -> Shape:
    at = None
    if header:
        at = _header_at(rows) if titles else 0
    elif header is None:
        # Rows above the data are dropped only on the evidence of a header with these very names.
        folded = list(map(fold, names))
        for row, candidate in enumerate(rows[: _MOST_TITLES if titles else 1]):
            cells = list(map(fold, candidate.cells[: _extent(candidate)]))
            if cells == folded and (row == 0 or len(names) > 1):
                at = row
                break
        if at is None and len(rows[0].cells) >= len(names) and _is_surely_header(rows, 0):
            raise UnclearError(
                rows[0],
                f"the row {', '.join(rows[0].cells)!r:.80} looks like a header, but column_names "
                "differ from it. Set header=True to replace it, or header=False if it is data",
            )
    if at is None:
        return Shape(names, _width(rows, len(names)), rows[0].start, rows[0].start)
    return Shape(names, _width(rows[at + 1 :], len(names)), rows[at].start, rows[at].stop)


def find_shape(
    rows: Rows, names: Sequence[str] | None, header: bool | None, *, titles: bool
) -> Shape:
    """Finds the table in these rows. ``titles`` says whether rows may precede the header."""
    if names is not None:
        return _named_shape(rows, names, header, titles)
    at = _header_at(rows) if titles else 0
    top, below = rows[at], rows[at + 1 :]
    if not top.cells:
        raise UnclearError(
            top, "a quote is not closed at the end of a cell. Mend it, or set quote=''"
        )
    if header is None and _is_like_data(top, below):
        raise UnclearError(
            top,
            f"the row {', '.join(top.cells)!r:.80} looks like data, not like a header. Name the "
            "columns with Source(..., column_names=[...]), or set header=True if it is the header",
        )
    if header is None and len(below) > 5 and _is_units(below[0], below[1:]):
        raise UnclearError(
            below[0],
            f"the row {', '.join(below[0].cells)!r:.80} looks like a second header. Pass over both "
            "with skip_rows and column_names, or set header=True if it is data",
        )
    cells = [cell.strip() for cell in top.cells]
    if _extent(top) <= (usual := _usual_width(below)) < len(cells) and below:
        cells = cells[:usual]
    width = _width(below, len(cells))
    filled = [
        any(column)
        for column in zip(*(r.cells for r in below if len(r.cells) == width), strict=True)
    ]
    found = [
        cell or (f"column_{column + 1}" if filled and filled[column] else None)
        for column, cell in enumerate(cells)
    ]
    while found and found[-1] is None:
        found.pop()
    return Shape(found or [None], width, top.start, top.stop)
