"""Tracing a fitted module, and running it compiled, as ONNX or as C."""
