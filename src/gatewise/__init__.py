"""gatewise: write a recurrent cell as its equations, and derive the rest.

Names load on first use, so that importing the package costs nothing and never loads torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "GatewiseError": "errors",
    "Forecaster": "tasks.forecast",
    "Classifier": "tasks.classify",
    "Regressor": "tasks.regress",
    "Tagger": "tasks.tag",
    "Generator": "tasks.generate",
    "load": "tasks",
    "export": "exporting",
    "diagnose": "doctor",
    "compare": "studies",
    "tune": "studies",
}
_PACKAGES = ("cells", "data", "doctor", "nn", "runtime", "studies", "train")

__all__ = [*_HOMES, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
