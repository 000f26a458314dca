"""A value, or the remaining life, for each sequence or each step."""

from gatewise.tasks.regress.regressor import Regressor

__all__ = ["Regressor"]
