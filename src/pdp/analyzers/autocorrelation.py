"""A bounded sample of unbroken runs of some series, and their autocorrelation."""

from dataclasses import dataclass

import numpy as np

from pdp.analyzers.base import Floats, Integers

MOST_ROWS = 250_000


@dataclass(frozen=True)
class Runs:
    """Whole entities in the order of their hashes, and the latest rows of the one that is cut.

    Which rows are kept depends on no order or chunking of the data.

    Attributes:
        entities: Each row's entity, as a hash. They do not fall.
        times: Each row's time. They fall within an entity.
        values: ``[series, rows]``.
    """

    entities: Integers
    times: Integers
    values: Floats

    @classmethod
    def of(cls, entities: Integers, times: Integers, values: Floats) -> "Runs":
        kept = np.lexsort((~times, entities))[:MOST_ROWS]
        return cls(entities[kept], times[kept], values[:, kept])

    def merge(self, other: "Runs") -> "Runs":
        last = self.entities[-1] if len(self.entities) == MOST_ROWS else np.iinfo(np.int64).max
        end = np.searchsorted(other.entities, last, side="right")
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Runs.of(*(np.concatenate([mine, theirs[..., :end]], -1) for mine, theirs in pairs))

    def usual_step(self) -> int | None:
        """The most common time from a row to its entity's next."""
        steps = -np.diff(self.times)[np.diff(self.entities) == 0]
        found, counts = np.unique(steps[steps > 0], return_counts=True)
        return int(found[counts.argmax()]) if len(found) else None

    def autocorrelation(self, series: int, most: int, step: int | None) -> Floats:
        """At lags 1 to ``most``, in rows or in steps of time, about each entity's own mean."""
        _, first, entity = np.unique(self.entities, return_index=True, return_inverse=True)
        present = np.isfinite(self.values[series])
        values = np.where(present, self.values[series], 0.0)
        means = np.bincount(entity, values) / np.maximum(np.bincount(entity, present), 1)
        values = np.where(present, values - means[entity], 0.0)
        gaps = np.ones(len(values), np.int64)
        if step is not None:
            ticks = np.rint((self.times[first][entity] - self.times) / step).astype(np.int64)
            gaps = np.diff(ticks, prepend=0)
        # One line for all entities, with every break shortened to just beyond the longest lag.
        gaps[first] = most + 1
        places = np.cumsum(gaps.clip(0, most + 1))
        sums = np.zeros(most + 1)
        for lag in range(most + 1):
            partners = np.searchsorted(places, places + lag).clip(max=len(places) - 1)
            sums[lag] = np.sum(values * values[partners] * (places[partners] == places + lag))
        return sums[1:] / sums[0] if sums[0] > 0 else sums[1:]


def strongest(correlations: Floats, count: int, threshold: float) -> list[int]:
    """Up to ``count`` lags whose correlation, in size, reaches the threshold, or the best."""
    sizes = np.abs(correlations).round(12)
    ranked = np.argsort(-sizes, kind="stable")[:count]
    return sorted(int(at) + 1 for at in ranked if sizes[at] >= threshold or at == ranked[0])
