"""Reductions of a column over all training rows. Their statistics merge, so any chunking works."""
