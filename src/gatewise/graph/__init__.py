"""A cell as data: one step's equations, their gradient, and their simplification."""

from gatewise.graph.nodes import Node, walk
from gatewise.graph.step import Step

__all__ = ["Node", "Step", "walk"]
