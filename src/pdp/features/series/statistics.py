"""The names and tables of window operations, which features and layers share."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from pdp.analyzers.base import Floats
from pdp.errors import OptionError, suggest

# A statistic's code is its index here.
STATISTICS = (
    *("mean", "std", "var", "min", "max", "sum", "count", "quantile", "iqr", "energy", "abs_mean"),
    *("skewness", "kurtosis", "count_above_mean", "count_below_mean"),
    *("first_location_of_max", "first_location_of_min", "slope", "intercept"),
    *("peak_count", "valley_count", "autocorrelation"),
)
SPECTRUM_STATS = ("mean", "median", "std", "skewness", "kurtosis", "low", "middle", "high")
TAPERS: dict[str | None, Any] = {None: np.ones, "hann": np.hanning, "hamming": np.hamming}
WAVELETS = ("haar", *(f"db{order}" for order in range(1, 11)))

_PLAIN = [name for name in STATISTICS if name not in ("quantile", "autocorrelation")]
_ALIASES = {"median": ("quantile", 0.5), "abs_energy": ("energy", 0.0)}


def parse_statistics(names: Iterable[object], owner: str) -> list[tuple[str, float]]:
    """Each name as one of ``STATISTICS`` and its parameter."""
    found = []
    for name in map(str, names):
        if share := re.fullmatch(r"quantile_(\d\d)", name):
            found.append(("quantile", int(share[1]) / 100))
        elif lag := re.fullmatch(r"autocorrelation_lag_([1-9]\d{0,5})", name):
            found.append(("autocorrelation", float(lag[1])))
        elif name in _PLAIN or name in _ALIASES:
            found.append(_ALIASES.get(name, (name, 0.0)))
        else:
            hint = suggest(name, [*_PLAIN, *_ALIASES, "quantile_25", "autocorrelation_lag_1"])
            raise OptionError(f"{owner}: there is no statistic {name!r}. {hint}")
    return found


def least_values(statistic: str, parameter: float) -> int:
    """How many values a statistic needs to be defined."""
    needs = {"std": 2, "var": 2, "slope": 2, "intercept": 2, "skewness": 3, "kurtosis": 4}
    needs |= {"count": 0, "autocorrelation": int(parameter) + 1}
    return needs.get(statistic, 1)


def low_pass(wavelet: str) -> Floats:
    """The decomposition filter of a Daubechies wavelet, by spectral factorisation."""
    order = 1 if wavelet == "haar" else int(wavelet[2:])
    halves = np.roots([math.comb(order - 1 + k, k) for k in reversed(range(order))])
    # Each root y gives a pair z and 1/z, with z + 1/z = 2 - 4y. The inner ones give least phase.
    inner = [min(np.roots([1, 4 * root - 2, 1]), key=abs) for root in halves]
    taps = np.poly([-1] * order + inner).real[::-1]
    return taps * math.sqrt(2) / taps.sum()


def wavelet_lengths(samples: int, wavelet: str, levels: int) -> list[int]:
    """The number of coefficients in the approximation, then in each detail from coarse to fine."""
    taps, lengths = len(low_pass(wavelet)), [samples]
    for _ in range(levels):
        lengths.append((lengths[-1] + taps - 1) // 2)
    return [lengths[-1], *lengths[:0:-1]]
