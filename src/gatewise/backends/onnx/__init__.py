"""Recurrences as ONNX nodes, and the rewriting of a model to fewer bits."""
