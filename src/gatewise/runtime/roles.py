"""The columns that a model reads and writes when its data comes one step a row."""

from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any

from gatewise.errors import GatewiseError
from gatewise.pipelines import Pipeline
from gatewise.pipelines.classes import ClassifyPipeline
from gatewise.pipelines.classify import SensorClassifyPipeline
from gatewise.pipelines.forecast import ForecastPipeline
from gatewise.pipelines.forecast.forecasts import RESULT_COLUMNS
from gatewise.pipelines.forecast.intervals import quantile_name
from gatewise.pipelines.regress import RegressPipeline
from gatewise.pipelines.text.classify import TextClassifyPipeline
from gatewise.pipelines.text.generate import GeneratePipeline
from gatewise.pipelines.text.tag import TagPipeline

SensorPipeline = SensorClassifyPipeline | RegressPipeline


@dataclass(frozen=True)
class Roles:
    """`pipeline` reads these columns, even if the model was trained on a wide table or arrays.

    Attributes:
        texts: The inputs that are categories or free text.
        outputs: For each column of the result, whether it holds numbers.
    """

    pipeline: Any
    outputs: dict[str, bool]
    id: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    known: tuple[str, ...] = ()

    @property
    def inputs(self) -> dict[str, bool]:
        """For each column that is read, whether it holds numbers."""
        names = (*self.id, *self.time, *self.numbers, *self.texts)
        return {name: name in self.numbers for name in names}


@singledispatch
def roles_of(pipeline: Pipeline) -> Roles:
    raise GatewiseError(f"A {pipeline.name} model does not read columns.")


@roles_of.register
def _forecast(pipeline: ForecastPipeline) -> Roles:
    source = pipeline.source
    if source.wide:
        ids = source.id or (() if source.time else ("id",))
        time = ("time",) if source.grid_state["dated"] else ()
        source = replace(source, wide=False, id=ids, time=time)
    texts = tuple(source.grid_state["categorical"])
    numbers = tuple(name for name in (*source.targets, *source.others) if name not in texts)
    labels = [f"{name}_id" if name in RESULT_COLUMNS else name for name in source.id]
    labels += ["time", *["target"] * (len(source.targets) > 1)]
    outputs = _outputs(labels, ["forecast", *map(quantile_name, pipeline.quantiles)])
    long_form, known = replace(pipeline, source=source), pipeline.columns.given_known
    return Roles(long_form, outputs, source.id, source.time, numbers, texts, known)


@roles_of.register
def _sensors(pipeline: SensorPipeline) -> Roles:
    columns = pipeline.columns
    if columns.layout != "long":
        ids = ("id",) if columns.layout == "arrays" or not columns.id else columns.id
        columns = replace(columns, layout="long", id=ids)
    if isinstance(pipeline, ClassifyPipeline):
        outputs = _class_outputs(pipeline)
    else:
        labels = [*columns.id, *["time"] * pipeline.signals.framing.per_step]
        outputs = _outputs(labels, ["prediction", *map(quantile_name, pipeline.quantiles)])
    numbers = (*columns.numbers, *columns.events, *filter(None, [columns.downtime]))
    long_form = replace(pipeline, columns=replace(columns, numbered=None))
    return Roles(long_form, outputs, columns.id, columns.time, numbers, columns.categories)


@roles_of.register
def _generate(pipeline: GeneratePipeline) -> Roles:
    outputs = _outputs(["prediction"], ["probability", "loss"])
    return Roles(pipeline, outputs, texts=(pipeline.column or "text",))


@roles_of.register
def _classify_text(pipeline: TextClassifyPipeline) -> Roles:
    return Roles(pipeline, _class_outputs(pipeline), texts=(pipeline.reader.text,))


@roles_of.register
def _tag(pipeline: TagPipeline) -> Roles:
    columns, outputs = (
        pipeline.columns,
        _outputs(["sentence", "token", "prediction"], ["probability"]),
    )
    return Roles(pipeline, outputs, (columns.id or "sentence",), texts=(columns.token or "token",))


def _class_outputs(pipeline: ClassifyPipeline) -> dict[str, bool]:
    return _outputs(["prediction"], [f"p_{name}" for name in pipeline.classes.names])


def _outputs(texts: list[str], numbers: list[str]) -> dict[str, bool]:
    return dict.fromkeys(texts, False) | dict.fromkeys(numbers, True)
