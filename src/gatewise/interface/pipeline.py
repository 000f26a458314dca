"""What every task's pipeline offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd
from numpy.typing import NDArray

from gatewise.data import FilePath, write_table
from gatewise.data.writing import check_table_output
from gatewise.errors import GatewiseError
from gatewise.notes import collect
from gatewise.registry import all_tasks
from gatewise.stored import Stored

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Arrays = Mapping[str, NDArray[Any]]
Network = Callable[[Arrays], NDArray[Any]]


@dataclass(frozen=True, kw_only=True)
class Schema:
    """The columns that a model reads and writes when its data comes one step a row.

    Attributes:
        numbers, texts: The inputs. A category counts as text.
        known: The inputs that are also needed for the steps ahead.
        text_outputs, number_outputs: The columns of the result.
    """

    id: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    text_outputs: tuple[str, ...] = ()
    number_outputs: tuple[str, ...] = ()

    @property
    def inputs(self) -> dict[str, bool]:
        """For each column that is read, whether it holds numbers."""
        names = (*self.id, *self.time, *self.numbers, *self.texts)
        return {name: name in self.numbers for name in names}

    @property
    def outputs(self) -> dict[str, bool]:
        """For each column of the result, whether it holds numbers."""
        return dict.fromkeys(self.text_outputs, False) | dict.fromkeys(self.number_outputs, True)


class Pipeline(Stored, ABC):
    """A task's way from raw values to its result table, fitted on training rows.

    It reaches the model only through `network`, so torch and ONNX Runtime share it.

    Attributes:
        name: What model files call it.
        streamer: Its `Streamer`, as "module:name", if it can take rows as they come.
        explainer: The function that does the work of `explain`, named in the same way.
    """

    name: ClassVar[str]
    streamer: ClassVar[str | None] = None
    explainer: ClassVar[str | None] = None

    @abstractmethod
    def predict(self, data: Any, network: Network, **options: Any) -> pd.DataFrame:
        """The result table for a file, a DataFrame or arrays."""

    @abstractmethod
    def probe(self, batch: int, steps: int) -> dict[str, NDArray[Any]]:
        """A synthetic input for the network, the same each time."""

    @abstractmethod
    def schema(self) -> Schema:
        """The columns that `long_form()` reads and writes."""

    @property
    def own_names(self) -> dict[str, str]:
        """What the training data called some of the result's columns."""
        times = self.schema().time
        return {"time": times[0]} if len(times) == 1 else {}

    def for_export(self) -> Self:
        """The pipeline without what only training and scoring need to know of the learned rows."""
        return self

    def long_form(self) -> Self:
        """The pipeline for data with one step a row, however the training data was laid out."""
        return self

    @property
    def carries_state(self) -> bool:
        """Whether a stream needs the network's state, which `predict` itself does not pass."""
        return False

    def too_much_work(self, rows: pd.DataFrame, limit: int, streamed: bool) -> str | None:
        """Why a server should refuse these rows, although there are no more than `limit`."""
        return None

    def check_output(self, path: FilePath | None) -> None:
        """Before the work starts, refuse a path that `write` would refuse."""
        check_table_output(path)

    def write(self, table: pd.DataFrame, path: FilePath | None) -> None:
        """Write a result table, or print it when there is no path."""
        write_table(table, path)

    def predict_and_plot(
        self, data: Any, network: Network, path: FilePath | None, **options: Any
    ) -> tuple[pd.DataFrame, "Figure"]:
        """The result table and a picture of it, which is saved if there is a path."""
        raise GatewiseError(f"--plot: a {self.name} model has nothing to draw.")

    def explain(
        self, data: Any, network: Network, plot: FilePath | None, **options: Any
    ) -> pd.DataFrame:
        """What each input adds to each prediction. With `plot`, it is drawn in that file too."""
        if self.explainer is None:
            raise GatewiseError(
                f"explain is for forecasters, classifiers and regressors, not a {self.name} model."
            )
        return resolve_name(self.explainer)(self, data, network, plot, **options)

    def sample(self, network: Network, prompt: str = "", **options: Any) -> Iterator[str]:
        """Continue a prompt, a token at a time."""
        raise GatewiseError(
            f"Only a generate model can be sampled, and this is a {self.name} model. Use predict."
        )


def with_notes(make: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    """A result table, with what was said while making it in `attrs["notes"]` and `["warnings"]`."""
    with collect() as said:
        table = make()
    table.attrs.update(notes=said.others, warnings=said.warnings)
    return table


def as_given(table: pd.DataFrame, data: Any, names: Mapping[str, str]) -> Any:
    """`table` as the kind of frame that `data` is, with those of `names` that are free."""
    if free := {ours: name for ours, name in names.items() if name not in table}:
        table = table.rename(columns=free)
    if not hasattr(data, "to_pandas"):
        return table
    import narwhals
    import pyarrow

    frame = narwhals.from_native(data, pass_through=True)
    if not isinstance(frame, narwhals.DataFrame):
        return table
    columns = pyarrow.Table.from_pandas(table, preserve_index=False)
    result = narwhals.from_arrow(columns, backend=frame.implementation)
    # pandas has no type for a date alone, and a date does not join with a time.
    if narwhals.Date in frame.schema.dtypes() and narwhals.Datetime not in frame.schema.dtypes():
        times = table.select_dtypes("datetime").items()
        days = [str(name) for name, each in times if each.equals(each.dt.normalize())]
        result = result.with_columns(narwhals.col(days).cast(narwhals.Date)) if days else result
    return result.to_native()


def store_pipeline(pipeline: Pipeline) -> dict[str, Any]:
    return {"name": pipeline.name, "state": pipeline.state()}


def restore_pipeline(stored: dict[str, Any]) -> Pipeline:
    for task in all_tasks().values():
        if stored["name"] in task.pipelines:
            return resolve_name(task.pipelines[stored["name"]]).from_state(stored["state"])
    raise GatewiseError(f'this release has no "{stored["name"]}" pipeline')
