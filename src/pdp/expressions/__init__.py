"""Derived columns: ``pdp.col`` and friends, their text form, and how they become steps."""
