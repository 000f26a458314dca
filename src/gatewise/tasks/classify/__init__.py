"""A label for each sequence, each step or each text."""

from gatewise.tasks.classify.classifier import Classifier

__all__ = ["Classifier"]
