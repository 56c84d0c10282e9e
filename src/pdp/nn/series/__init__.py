"""The window operations of ``TimeSeriesFeature`` as layers on ``[B, T, F]``, oldest step first.

They have no parameters, run on any device and pass gradients. ``[B, T]`` counts as one feature, and
NaN is a missing value. The ``K`` outputs of a feature lie side by side. No step's output depends on
a later step.
"""

from pdp.nn.series.steps import Differences, ExponentialAverage, FillGaps, Lags
from pdp.nn.series.windows import (
    FFTFeatures,
    Rolling,
    SeasonalDecomposition,
    WaveletTransform,
    WindowStats,
)

__all__ = [
    "Differences",
    "ExponentialAverage",
    "FFTFeatures",
    "FillGaps",
    "Lags",
    "Rolling",
    "SeasonalDecomposition",
    "WaveletTransform",
    "WindowStats",
]
