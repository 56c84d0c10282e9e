"""Runs exported files."""

from pdp.serving.model import ExportedModel

__all__ = ["ExportedModel"]
