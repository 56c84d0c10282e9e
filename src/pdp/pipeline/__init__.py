"""The engine behind ``Preprocessor``: stages fitted together and run together."""

from pdp.pipeline.fitting import FitPass, Summary
from pdp.pipeline.pipeline import Pipeline

__all__ = ["FitPass", "Pipeline", "Summary"]
