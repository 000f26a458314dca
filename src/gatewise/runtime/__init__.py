"""Predict, stream and serve from an exported model. Nothing here imports torch."""

from gatewise.runtime.model import Model, load
from gatewise.runtime.stream import ModelStream

__all__ = ["Model", "ModelStream", "load"]
