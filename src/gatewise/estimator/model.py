"""A task's model in torch: its settings, pipeline and network, and how it predicts."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import cache, partial
from html import escape
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, cast

import pandas as pd
import torch
from numpy.typing import NDArray
from torch import nn

from gatewise.artifact import checksum
from gatewise.data import FilePath
from gatewise.errors import GatewiseError
from gatewise.estimator.layers import MakeStack, build_stack, cell_name
from gatewise.estimator.report import Report
from gatewise.estimator.runner import TorchRunner
from gatewise.estimator.seen import SeenData
from gatewise.estimator.stepwise.compiled import CompiledCarry
from gatewise.interface.pipeline import Network, Pipeline, as_given, store_pipeline, with_notes
from gatewise.registry import settings_of
from gatewise.runtime import Model, ModelStream
from gatewise.scan import intercept, run_loop
from gatewise.scan.random_state import seeded
from gatewise.settings import TaskSettings
from gatewise.train import History

if TYPE_CHECKING:
    from matplotlib.figure import Figure

S = TypeVar("S", bound=TaskSettings)
P = TypeVar("P", bound=Pipeline)
Architecture = Callable[[Any], nn.Module]

CPU = torch.device("cpu")


class TaskModel(ABC, Generic[S, P]):
    """What a model file holds. `Estimator` adds the way to train it.

    Attributes:
        settings: After `fit`, they include the defaults that were chosen from the data.
        pipeline: Takes raw values to the network, and its output to the result table.
        network: The torch module.
        history: One `History` for each stage of training.
        report: The scores on validation data, beside the baselines'.
        seen: Recognises the examples that it and its ancestors learned from.
        baseline: The weights of the linear model that its scores stand beside, if it has one.
        for_updates: What a task keeps for teaching the model later rows.
    """

    task: ClassVar[str]
    untrained_error: ClassVar[type[GatewiseError]] = GatewiseError

    network: nn.Module
    # What builds the network from this model, if it is a baseline's and not the task's own.
    architecture: Architecture | None = None

    def __init__(self, **settings: Any) -> None:
        self._keywords = settings
        self.settings = self._settings_from(settings)
        self.history: list[History] = []
        self.report: Report | None = None
        self.seen = SeenData()
        self.baseline: NDArray[Any] | None = None
        self.for_updates: dict[str, NDArray[Any]] = {}
        self.pipeline_as_saved: dict[str, Any] | None = None
        self._pipeline: P | None = None
        self._runner: Network | None = None

    @abstractmethod
    def build_network(self, stack: MakeStack) -> nn.Module:
        """An untrained network, from `settings` and `pipeline` alone. `stack` gives its layers."""

    def predict(self, data: Any, **options: Any) -> Any:
        """Predict from a file, a DataFrame or arrays like those that the model was trained on."""
        return self.predict_table(data, **options)

    def predict_table(self, data: Any, own_names: bool = False, **options: Any) -> Any:
        """The table that `gatewise predict` writes. A Polars or Arrow frame gets one of its kind.

        Args:
            own_names: Call the time and the prediction as the training data did.
        """
        table = with_notes(lambda: self.pipeline.predict(data, self.runner, **options))
        return as_given(table, data, self.pipeline.own_names if own_names else {})

    def plot(self, data: Any, *, path: FilePath | None = None, **options: Any) -> "Figure":
        """What `predict --plot` draws, as a matplotlib figure. The options are `predict`'s."""
        return self.pipeline.predict_and_plot(data, self.runner, path, **options)[1]

    def explain(
        self, data: Any, plot: FilePath | None = None, own_names: bool = False, **options: Any
    ) -> Any:
        """The table that `gatewise explain` writes. `plot` names a file to draw it in."""
        table = with_notes(lambda: self.pipeline.explain(data, self.runner, plot, **options))
        return as_given(table, data, self.pipeline.own_names if own_names else {})

    def write(self, table: pd.DataFrame, path: FilePath | None) -> None:
        """Write a result table, or print it when there is no path."""
        self.pipeline.write(table, path)

    def stream(self) -> ModelStream:
        """An object that takes observations as they come, and answers as `predict` would."""
        return self.deployed().stream()

    def deployed(self) -> Model:
        """This model as `gatewise.runtime` has one, to stream or serve."""
        # A saved model keeps its identity, and so its streams' states, from release to release.
        identity = checksum(self.pipeline_as_saved or store_pipeline(self.pipeline), self.weights)
        carry = cache(partial(CompiledCarry, self.network, self.pipeline.probe(1, 1)))
        return Model(
            self.task, self.pipeline, self.runner, lambda *given: carry()(*given), identity
        )

    @property
    def pipeline(self) -> P:
        if self._pipeline is None:
            name = type(self).__name__
            raise self.untrained_error(f"this {name} is not trained yet. Call fit first.")
        return self._pipeline

    @pipeline.setter
    def pipeline(self, pipeline: P) -> None:
        self._pipeline, self.pipeline_as_saved = pipeline, None

    @property
    def weights(self) -> dict[str, NDArray[Any]]:
        return {name: w.cpu().numpy() for name, w in self.network.state_dict().items()}

    @property
    def runner(self) -> Network:
        """The network as a pipeline calls it."""
        return self._runner or TorchRunner(self.network)

    def with_runner(self, runner: Network) -> Self:
        """A copy that predicts and evaluates through another network, such as an exported one."""
        twin = copy(self)
        twin._runner = runner
        return twin

    def untrained_network(self) -> nn.Module:
        # A network may take a trial step while it is still on the CPU, where Triton cannot run.
        with intercept(run_loop):
            if self.architecture:
                return self.architecture(self)
            return self.build_network(partial(build_stack, self.settings.model))

    def network_with(self, weights: dict[str, NDArray[Any]]) -> nn.Module:
        with seeded(self.settings.training.seed, CPU):
            network = self.untrained_network()
        try:
            network.load_state_dict({name: torch.tensor(w) for name, w in weights.items()})
        except RuntimeError as error:
            reason = str(error).splitlines()[1].strip()
            raise GatewiseError(
                f"the saved weights do not fit the cell {cell_name(self.settings.model.cell)}. "
                f"Use the cell that the model was trained with. ({reason})"
            ) from None
        return network.eval()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The keywords that were given, as scikit-learn's `clone` wants them."""
        return dict(self._keywords)

    def set_params(self, **settings: Any) -> Self:
        """Change keywords for the next `fit`. A model that is already trained stays as it is."""
        keywords = {**self._keywords, **settings}
        checked, self._keywords = self._settings_from(keywords), keywords
        if self._pipeline is None:
            self.settings = checked
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self._pipeline is not None

    def __repr__(self) -> str:
        keywords = ", ".join(f"{name}={value!r}" for name, value in self._keywords.items())
        return f"{type(self).__name__}({keywords})"

    def _repr_html_(self) -> str:
        scores = self.report._repr_html_() if self.report else ""
        state = "" if self._pipeline else " is not trained yet."
        return f"<p><code>{escape(repr(self))}</code>{state}</p>{scores}"

    def _settings_from(self, keywords: dict[str, Any]) -> S:
        return cast(S, settings_of(self.task).from_keywords(**keywords))
