"""Models that are not LSTMs, inside each task's own pipeline, loss and training loop."""

from typing import Any, cast

from torch import nn

from gatewise.errors import GatewiseError
from gatewise.studies.baselines.linear import Filter, LinearForecast, LinearSensors
from gatewise.studies.baselines.state_space import StateSpaceCell
from gatewise.studies.baselines.transformer import Transformer
from gatewise.tasks import estimator_of
from gatewise.tasks.estimator import Estimator

__all__ = ["BASELINES", "StateSpaceCell", "Transformer", "build_estimator"]

BASELINES = ("linear", "transformer", "mamba")


class _WithTransformer(Estimator[Any, Any]):
    def _stack(self, input_size: int, **arguments: Any) -> Any:
        model = self.settings.model
        hidden = (arguments["hidden"],) if "hidden" in arguments else model.hidden
        return Transformer(
            input_size + arguments.get("events", 0),
            hidden,
            arguments.get("bidirectional", False),
            model.dropout,
            span=self.settings.training.truncate,
        )


class _Linear(Estimator[Any, Any]):
    def _build(self) -> nn.Module:
        if self.task == "forecast":
            return LinearForecast(self.pipeline)
        if not hasattr(self.pipeline, "signals"):
            # The mean is the only pooling that is linear.
            if self.task == "classify":
                self.settings = self.settings.with_defaults(pool="mean")
            return super()._build()  # type: ignore[safe-super]
        regresses = self.task == "regress"
        outputs = 2 if regresses else len(self.pipeline.classes)
        return LinearSensors(self.pipeline.signals, outputs, with_spread=regresses)

    def _stack(self, input_size: int, **arguments: Any) -> Any:
        width = arguments.get("hidden", self.settings.model.hidden[-1])
        return Filter(input_size, width, centred=arguments.get("bidirectional", False))


# What each baseline changes in the task's estimator, and the settings that it cannot follow.
_STAND_INS: dict[str, tuple[type, tuple[str, ...]]] = {
    "transformer": (_WithTransformer, ("stateful",)),
    "linear": (_Linear, ("stateful", "head", "reset_every", "warm_up")),
}


def build_estimator(task: str, settings: dict[str, Any]) -> Estimator[Any, Any]:
    """The task's estimator. Its `cell` may also name one of `BASELINES`."""
    kind, model = estimator_of(task), settings.get("cell")
    if model not in BASELINES:
        return kind(**settings)
    if settings.get("init_from") is not None:
        raise GatewiseError(f"{model} cannot start from the weights of an --init-from model.")
    if model == "mamba":
        return kind(**{**settings, "cell": StateSpaceCell})
    change, ignored = _STAND_INS[model]
    kept = {name: value for name, value in settings.items() if name not in ("cell", *ignored)}
    return cast(Estimator[Any, Any], type(kind.__name__, (change, kind), {})(**kept))
