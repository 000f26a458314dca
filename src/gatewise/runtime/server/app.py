"""The routes."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from gatewise import __version__
from gatewise.errors import GatewiseError
from gatewise.runtime.model import Model
from gatewise.runtime.server import protocol
from gatewise.runtime.server.access import admit
from gatewise.runtime.server.inference import VERSION, Inference, error_response, json_response
from gatewise.runtime.server.protocol import Refusal
from gatewise.runtime.server.service import Service
from gatewise.settings.export import ServeSettings
from gatewise.wording import quoted

EXTENSIONS = ["binary_tensor_data", "sequence", "sequence(string_id)"]
Endpoint = Callable[[Request], Awaitable[Response]]


def create_app(model: Model, name: str, token: str | None = None, **settings: Any) -> FastAPI:
    """An ASGI application that serves `model` as `name`. The settings are `gatewise serve`'s flags.

    Sequences live in this process, so it must be the only worker.
    """
    service = Service(model, ServeSettings().changed(**settings), time.monotonic())
    inference = Inference(service, name)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        inference.close()

    app = FastAPI(openapi_url=None, redirect_slashes=False, lifespan=lifespan)
    for failure in (GatewiseError, HTTPException):
        app.add_exception_handler(failure, lambda _, error: error_response(error))

    def route(method: str, path: str, endpoint: Endpoint) -> None:
        async def admitted(request: Request) -> Response:
            admit(request.headers, token)
            _check_model(request.path_params, name)
            return await endpoint(request)

        # A plain route, since FastAPI's own would take longer than a step of the model.
        app.add_route(path, admitted, [method])

    async def metrics(request: Request) -> Response:
        return Response(generate_latest(inference.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    for path in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        route("POST", f"{path}/infer", inference.infer)
        route("GET", path, _always(_model_metadata(service, name)))
        route("GET", f"{path}/ready", _always({"name": name, "ready": True}))
        route("GET", f"{path}/sequences/{{id:path}}", inference.sequence)
    about = {"name": "gatewise", "version": __version__, "extensions": EXTENSIONS}
    for path in ("/v2", "/v2/"):
        route("GET", path, _always(about))
    route("GET", "/metrics", metrics)
    # Probes of health carry no token, and learn nothing.
    for probe in ("live", "ready"):
        app.add_route(f"/v2/health/{probe}", _always({probe: True}))
    return app


def _always(content: dict[str, Any]) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        return json_response(content)

    return endpoint


def _check_model(asked: dict[str, str], name: str) -> None:
    if asked.get("name", name) != name or asked.get("version", VERSION) != VERSION:
        wanted = quoted("/".join(asked[part] for part in ("name", "version") if part in asked))
        raise Refusal(404, f"There is no model {wanted}. This is {quoted(name)}, version 1.")


def _model_metadata(service: Service, name: str) -> dict[str, Any]:
    inputs, outputs = (
        [protocol.describe(*column) for column in columns.items()]
        for columns in (service.schema.inputs, service.outputs)
    )
    about = {"name": name, "versions": [VERSION], "platform": "gatewise"}
    return {**about, "inputs": inputs, "outputs": outputs}
