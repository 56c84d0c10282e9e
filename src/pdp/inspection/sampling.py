"""An even sample of whole rows, for questions about more than one column."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pdp.analyzers.base import Floats
from pdp.analyzers.histogram import Histogram
from pdp.backends.packing import pack_column
from pdp.inference import dates
from pdp.inference.profiles import Profile, one_pass
from pdp.inference.tallies import NumberTally, text_hashes
from pdp.program.layout import Form
from pdp.sources.dataset import Chunk, Dataset

_MOST_CELLS, _LEAST_ROWS, _MOST_ROWS = 4_000_000, 1000, 40_000


@dataclass(frozen=True)
class RowSample:
    """Rows from all over the data, in their order.

    Attributes:
        numbers: The columns of numbers and dates, NaN where missing.
        categories: The other columns, with a number that stands for each value.
        days: For each column of dates, the days since 1970 of all its rows.
    """

    numbers: dict[str, Floats]
    categories: dict[str, Floats]
    days: dict[str, Histogram]

    @classmethod
    def of(
        cls, dataset: Dataset, profiles: Mapping[str, Profile], formats: Mapping[str, str]
    ) -> "RowSample":
        """Samples these columns, none of which holds lists. ``formats`` has each date format."""
        if not profiles:
            return cls({}, {}, {})
        rows = max(profile.rows for profile in profiles.values())
        size = min(max(_MOST_CELLS // len(profiles), _LEAST_ROWS), _MOST_ROWS, rows)
        # A random row from each equal stretch covers the data evenly and follows no period in it.
        bounds = np.arange(size + 1) * rows // size
        picks = np.random.default_rng(0).integers(bounds[:-1], bounds[1:])
        columns = {name: np.full(size, np.nan) for name in profiles}
        days: dict[str, Histogram] = {}
        numeric = {
            n for n, p in profiles.items() if n in formats or isinstance(p.tally, NumberTally)
        }
        start = 0
        with one_pass(dataset, list(profiles), "Sampling") as chunks:
            for chunk in chunks:
                first, end = np.searchsorted(picks, [start, start + len(chunk.table)])
                for at, name in enumerate(profiles):
                    own = Chunk(chunk.table.select([at]), chunk.origin, chunk.first_row)
                    values = _values(own, profiles[name], name in numeric, formats.get(name))
                    columns[name][first:end] = values[picks[first:end] - start]
                    if name in formats:
                        found = Histogram.of(values)
                        days[name] = days[name].merge(found) if name in days else found
                start += len(chunk.table)
        numbers = {name: own for name, own in columns.items() if name in numeric}
        return cls(numbers, {n: own for n, own in columns.items() if n not in numeric}, days)


def _values(chunk: Chunk, profile: Profile, numeric: bool, date_format: str | None) -> Floats:
    if numeric and date_format is None:
        (values,) = pack_column(chunk, Form.NUMBER, profile.column(Form.NUMBER))
        return np.where(np.isfinite(values), values, np.nan)
    data, lengths = pack_column(chunk, Form.TEXT, profile.column(Form.TEXT))
    if date_format is not None:
        return dates.days(data, lengths, date_format)
    return np.where(lengths > 0, text_hashes(data, lengths), np.nan)
