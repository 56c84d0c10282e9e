"""Exports to ONNX: joins what torch converts to what the ONNX back end writes."""
