"""A language model that continues a text."""

from gatewise.tasks.generate.generator import Generator

__all__ = ["Generator"]
