"""Runs exported files. Importing it registers the operators and classes that they refer to."""

from pdp.serving.model import ExportedModel

__all__ = ["ExportedModel"]
