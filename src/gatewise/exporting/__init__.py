"""Write a model or a layer as ONNX or as C, and check the result before it is kept."""

from gatewise.exporting.exporter import export

__all__ = ["export"]
