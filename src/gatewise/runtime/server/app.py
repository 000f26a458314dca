"""The routes."""

import asyncio
import json
import logging
import time
import zlib
from collections import deque
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from gatewise import __version__
from gatewise.errors import GatewiseError
from gatewise.runtime.model import Model
from gatewise.runtime.server import protocol
from gatewise.runtime.server.access import admit
from gatewise.runtime.server.metrics import Metrics
from gatewise.runtime.server.protocol import HEADER_LENGTH, Refusal
from gatewise.runtime.server.service import Service, Stepped
from gatewise.settings.export import ServeSettings
from gatewise.wording import quoted

VERSION = "1"
EXTENSIONS = ["binary_tensor_data", "sequence", "sequence(string_id)"]
# A client that stops in the middle of a body gives up its place after this long.
BODY_SECONDS = 30
SMALL_BODY = 2**16
ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS

log = logging.getLogger("gatewise")


def create_app(model: Model, name: str, token: str | None = None, **limits: Any) -> FastAPI:
    """An ASGI application that serves `model` as `name`. The limits are `gatewise serve`'s flags.

    Sequences live in this process, so it must be the only worker.
    """
    inference = _Inference(Service(model, ServeSettings(**limits)), name)
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    for failure in (GatewiseError, HTTPException):
        app.add_exception_handler(failure, lambda _, error: _error(error))

    async def admitted(request: Request) -> None:
        admit(request.headers, token)
        asked = request.path_params
        if asked.get("name", name) != name or asked.get("version", VERSION) != VERSION:
            wanted = quoted("/".join(asked.values()))
            raise Refusal(404, f"There is no model {wanted}. This is {quoted(name)}, version 1.")

    routes = APIRouter(dependencies=[Depends(admitted)])

    # Probes of health carry no token, and learn nothing.
    @app.get("/v2/health/live")
    @app.get("/v2/health/ready")
    async def health(request: Request) -> Response:
        return _json({request.url.path.rpartition("/")[2]: True})

    @routes.get("/v2")
    @routes.get("/v2/")
    async def server_metadata() -> Response:
        return _json({"name": "gatewise", "version": __version__, "extensions": EXTENSIONS})

    @routes.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(inference.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def model_ready() -> Response:
        return _json({"name": name, "ready": True})

    for path in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        routes.get(path)(inference.metadata)
        routes.get(f"{path}/ready")(model_ready)
        routes.post(f"{path}/infer")(inference.infer)
    app.include_router(routes)
    return app


@dataclass
class _Job:
    body: bytes
    headers: Mapping[str, str]
    arrived: float
    is_seen: bool = False
    request: protocol.Request | None = None
    precomputed: Stepped | None = None

    @property
    def is_encoded(self) -> bool:
        return self.headers.get("content-encoding", "identity") != "identity"


class _Inference:
    """The event loop reads bodies and answers probes of health, while a worker computes."""

    def __init__(self, service: Service, name: str) -> None:
        self.service, self.name, self.limits = service, name, service.settings
        self.metrics = Metrics(lambda: service.live_sequences(time.monotonic()))
        self.worker = ThreadPoolExecutor(1, "gatewise-inference")
        self.in_progress = 0
        self.unseen: deque[_Job] = deque()

    async def metadata(self) -> Response:
        schema = self.service.schema
        inputs, outputs = (
            [protocol.describe(*column) for column in columns.items()]
            for columns in (schema.inputs, schema.outputs)
        )
        about = {"name": self.name, "versions": [VERSION], "platform": "gatewise"}
        return _json({**about, "inputs": inputs, "outputs": outputs})

    async def infer(self, request: Request) -> Response:
        began = time.monotonic()
        self.in_progress += 1
        try:
            if self.in_progress > self.limits.max_waiting:
                raise Refusal(503, "Too many requests are waiting. Try again shortly.")
            job = _Job(await self._body(request), request.headers, time.monotonic())
            self.unseen.append(job)
            response = await asyncio.wrap_future(self.worker.submit(self._answer, job))
        except GatewiseError as error:
            response = _error(error)
        except Exception:
            log.exception("A request failed.")
            response = _error(Refusal(500, "The server failed on this request. Its log says why."))
        finally:
            self.in_progress -= 1
        self.metrics.requests.labels(response.status_code).inc()
        self.metrics.seconds.observe(time.monotonic() - began)
        return response

    async def _body(self, request: Request) -> bytes:
        body = bytearray()
        self._check_size(int(request.headers.get("content-length", 0)))
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    self._check_size(len(body))
        except (TimeoutError, ClientDisconnect):
            raise Refusal(408, "The request's body did not arrive in full.") from None
        return bytes(body)

    def _look_ahead(self) -> None:
        """Give the service the small requests at the head of the queue, to work out together."""
        jobs = [self.unseen.popleft() for _ in range(len(self.unseen))]
        decoded = []
        for job in jobs:
            job.is_seen = True
        for job in takewhile(lambda job: len(job.body) <= SMALL_BODY and not job.is_encoded, jobs):
            with suppress(GatewiseError):  # it is raised again in the job's turn
                decoded.append((job, self._decoded(job)))
        for place, precomputed in self.service.precompute_batch(
            [request for _, request in decoded]
        ).items():
            decoded[place][0].precomputed = precomputed

    def _decoded(self, job: _Job) -> protocol.Request:
        if job.request is None:
            body = self._inflated(job.body) if job.is_encoded else job.body
            job.request = protocol.decode(
                body, job.headers.get(HEADER_LENGTH), self.limits.max_rows
            )
        return job.request

    def _answer(self, job: _Job) -> Response:
        if not job.is_seen:
            self._look_ahead()
        request = self._decoded(job)
        table, warnings = self.service.answer(request, job.arrived, job.precomputed)
        self.metrics.rows.inc(len(next(iter(request.columns.values()))))
        self.metrics.warnings.inc(len(warnings))
        header: dict[str, Any] = {"model_name": self.name, "model_version": VERSION}
        if warnings:
            header["parameters"] = {"warnings": "\n".join(warnings)}
        content, length = protocol.encode(table, self.service.schema.outputs, request, header)
        if length is None:
            return Response(content, media_type="application/json")
        return Response(content, 200, {HEADER_LENGTH: str(length)}, "application/octet-stream")

    def _inflated(self, body: bytes) -> bytes:
        try:
            body = zlib.decompressobj(ZLIB_OR_GZIP).decompress(body, self.limits.max_body + 1)
        except zlib.error:
            raise GatewiseError("An encoded body must be valid gzip or deflate.") from None
        self._check_size(len(body))
        return body

    def _check_size(self, size: int) -> None:
        if size > self.limits.max_body:
            raise Refusal(413, f"A request may have {self.limits.max_body:,} bytes at most.")


def _json(content: dict[str, Any], status: int = 200) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return Response(json.dumps(content), status, headers, "application/json")


def _error(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code)
    return _json({"error": str(error)}, error.status if isinstance(error, Refusal) else 400)
