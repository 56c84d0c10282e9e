"""Streaming batches from files, locally or through a Ray cluster."""
