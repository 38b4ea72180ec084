"""Exports a model as one ONNX graph, by tracing the code that inspects with it."""
