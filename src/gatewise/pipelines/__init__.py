"""Each task's way from raw values to the result table. Nothing here needs torch."""

from pkgutil import resolve_name
from typing import Any

from gatewise.errors import GatewiseError
from gatewise.pipelines.base import Network, Pipeline

__all__ = ["Network", "Pipeline", "restore_pipeline", "store_pipeline"]

# A stored pipeline picks a row of this table. It never names code to import.
PIPELINES = {
    "forecast": "gatewise.pipelines.forecast:ForecastPipeline",
    "classify-sensors": "gatewise.pipelines.classify:SensorClassifyPipeline",
    "classify-text": "gatewise.pipelines.text.classify:TextClassifyPipeline",
    "regress": "gatewise.pipelines.regress:RegressPipeline",
    "tag": "gatewise.pipelines.text.tag:TagPipeline",
    "generate": "gatewise.pipelines.text.generate:GeneratePipeline",
}


def store_pipeline(pipeline: Pipeline) -> dict[str, Any]:
    return {"name": pipeline.name, "state": pipeline.state()}


def restore_pipeline(stored: dict[str, Any]) -> Pipeline:
    if stored["name"] not in PIPELINES:
        raise GatewiseError(f'this release has no "{stored["name"]}" pipeline')
    return resolve_name(PIPELINES[stored["name"]]).from_state(stored["state"])
