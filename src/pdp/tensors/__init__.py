"""Jagged and keyed tensors, batches, and exchange through DLPack."""

from pdp.tensors import operator_rules  # noqa: F401 (registers shapes and gradients)
