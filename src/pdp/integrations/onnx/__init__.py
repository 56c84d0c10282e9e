"""Exports to ONNX: the learned half through torch, and each stage as standard operators."""
