"""Jagged and keyed tensors, batches, and exchange through DLPack."""
