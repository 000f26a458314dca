"""Feed a whole model its observations as they come."""

from gatewise.runtime.streams.stream import LONGEST, ModelStream, carries_state
from gatewise.runtime.streams.track import Carry

__all__ = ["LONGEST", "Carry", "ModelStream", "carries_state"]
