"""One folder for each task, and `shared` for what several of them use."""

from typing import TYPE_CHECKING

from gatewise.lazy import lazy_names

if TYPE_CHECKING:
    from gatewise.estimator.saving import load

__all__ = ["load"]
__getattr__ = lazy_names(__name__, load="gatewise.estimator.saving:load")
