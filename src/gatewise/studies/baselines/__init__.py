"""Models that are not LSTMs, inside each task's own pipeline, loss and training loop."""

from typing import Any

from torch import nn

from gatewise.errors import GatewiseError
from gatewise.estimator.base import Estimator
from gatewise.estimator.model import Architecture
from gatewise.registry import estimator_of, settings_of
from gatewise.settings.fields import Trait
from gatewise.studies.baselines.transformer import Transformer

__all__ = ["BASELINES", "Transformer", "build_estimator"]

BASELINES = ("linear", "transformer", "mamba")


def _transformer(estimator: Estimator[Any, Any]) -> nn.Module:
    model, span = estimator.settings.model, estimator.settings.training.truncate

    def stack(
        size: int, events: int = 0, bidirectional: bool = False, hidden: int = 0, **_: Any
    ) -> Any:
        widths = (hidden,) if hidden else model.hidden
        return Transformer(size + events, widths, bidirectional, model.dropout, span)

    return estimator.build_network(stack)


ARCHITECTURES: dict[str, Architecture] = {
    "linear": lambda estimator: estimator.build_linear_network(),
    "transformer": _transformer,
}


def build_estimator(task: str, settings: dict[str, Any]) -> Estimator[Any, Any]:
    """The task's estimator. Its `cell` may also name one of `BASELINES`."""
    kind, model = estimator_of(task), settings.get("cell")
    if model not in ARCHITECTURES:
        return kind(**settings)
    if settings.get("init_from") is not None:
        raise GatewiseError(f"{model} cannot start from the weights of an --init-from model.")
    ignored = ("cell", *settings_of(task).names_with(Trait.RECURRENT_ONLY))
    estimator = kind(**{name: value for name, value in settings.items() if name not in ignored})
    estimator.architecture = ARCHITECTURES[model]
    return estimator
