"""gatewise: write a recurrent cell as its equations, and derive the rest.

Names load on first use, so that importing the package costs nothing and never loads torch.
"""

from gatewise.lazy import lazy_names

__version__ = "0.1.0"

_HOMES = {
    "GatewiseError": "gatewise.errors:GatewiseError",
    "Forecaster": "gatewise.tasks.forecast:Forecaster",
    "Classifier": "gatewise.tasks.classify:Classifier",
    "Regressor": "gatewise.tasks.regress:Regressor",
    "Detector": "gatewise.tasks.detect:Detector",
    "Tagger": "gatewise.tasks.tag:Tagger",
    "Generator": "gatewise.tasks.generate:Generator",
    "load": "gatewise.tasks:load",
    "export": "gatewise.exporting:export",
    "diagnose": "gatewise.doctor:diagnose",
    "compare": "gatewise.studies:compare",
    "tune": "gatewise.studies:tune",
    **{
        package: f"gatewise.{package}:"
        for package in ("cells", "data", "doctor", "nn", "runtime", "studies", "train")
    },
}

__all__ = list(_HOMES)
__getattr__ = lazy_names(__name__, **_HOMES)


def __dir__() -> list[str]:
    return sorted(__all__)
