"""Test any choice on your own data: compare variants, or search for the best settings."""

from gatewise.cells import MambaCell as StateSpaceCell  # model files of 0.1.0 name it so
from gatewise.studies.comparing import compare
from gatewise.studies.comparison import Comparison
from gatewise.studies.tuning import Tuning, tune

__all__ = ["Comparison", "StateSpaceCell", "Tuning", "compare", "tune"]
