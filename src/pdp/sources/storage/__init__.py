"""Finds files, on disk or behind a URL, and reads their bytes."""
