"""Chooses a feature for each column from what it holds, and reads and writes spec files."""

from pdp.inference.specs import read_spec

__all__ = ["read_spec"]
