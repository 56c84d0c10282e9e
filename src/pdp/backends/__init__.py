"""What runs a program: the native interpreter on the CPU, or an ONNX graph."""
