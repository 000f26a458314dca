"""Write a model or a layer as ONNX, and check the file before it is kept."""

from gatewise.errors import needing_extra

with needing_extra("onnx", "Export"):
    from gatewise.exporting.exporter import Exported, export

__all__ = ["Exported", "export"]
