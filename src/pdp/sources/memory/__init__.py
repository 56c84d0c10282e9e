"""Frames, dicts and rows that are already in memory."""
