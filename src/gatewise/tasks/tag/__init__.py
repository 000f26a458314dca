"""A tag for each word."""

from gatewise.tasks.tag.tagger import Tagger

__all__ = ["Tagger"]
