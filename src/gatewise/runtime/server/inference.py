"""The way of an inference request, from its body to its response."""

import asyncio
import gzip
import io
import json
import logging
import time
import zlib
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from fastapi import Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from gatewise.errors import GatewiseError
from gatewise.runtime.server import protocol
from gatewise.runtime.server.metrics import Metrics
from gatewise.runtime.server.protocol import HEADER_LENGTH, Refusal
from gatewise.runtime.server.service import Service

VERSION = "1"
# A client that stops in the middle of a body gives up its place after this long.
BODY_SECONDS = 30
# Handing so small a request to another thread would cost more than answering it.
SMALL_BODY = 2**13
GZIP_START = b"\x1f\x8b"

log = logging.getLogger("gatewise")


class Inference:
    """A worker computes large requests, while the event loop answers probes of health."""

    def __init__(self, service: Service, name: str) -> None:
        self.service, self.name, self.limits = service, name, service.settings
        self.metrics = Metrics(lambda: service.live_sequences(time.monotonic()))
        self.worker = ThreadPoolExecutor(1, "gatewise-inference")
        self.latest_job: Future[Response] | None = None
        self.in_progress = 0

    async def infer(self, request: Request) -> Response:
        began = time.monotonic()
        self.in_progress += 1
        try:
            if self.in_progress > self.limits.max_waiting:
                raise Refusal(503, "Too many requests are waiting. Try again shortly.")
            response = await self._in_turn(await self._body(request), request.headers)
        except GatewiseError as error:
            response = error_response(error)
        except Exception:
            log.exception("A request failed.")
            failure = Refusal(500, "The server failed on this request. Its log says why.")
            response = error_response(failure)
        finally:
            self.in_progress -= 1
        self.metrics.requests.labels(response.status_code).inc()
        self.metrics.seconds.observe(time.monotonic() - began)
        return response

    def close(self) -> None:
        self.worker.shutdown()
        self.service.close()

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

    async def _in_turn(self, body: bytes, headers: Mapping[str, str]) -> Response:
        is_encoded = headers.get("content-encoding", "identity").lower() != "identity"
        job = (body, is_encoded, headers.get(HEADER_LENGTH), time.monotonic())
        worker_is_idle = self.latest_job is None or self.latest_job.done()
        if worker_is_idle and len(body) <= SMALL_BODY and not is_encoded:
            return self._answer(*job)
        self.latest_job = self.worker.submit(self._answer, *job)
        # If it were cancelled in the queue, it would pass for done while those before it run.
        return await asyncio.shield(asyncio.wrap_future(self.latest_job))

    def _answer(
        self, body: bytes, is_encoded: bool, header_length: str | None, arrived: float
    ) -> Response:
        service = self.service
        body = self._inflated(body) if is_encoded else body
        request = protocol.decode(body, header_length, service.schema, self.limits.max_rows)
        result, parameters = service.answer(request, arrived)
        self.metrics.rows.inc(len(next(iter(request.columns.values()))))
        if warnings := parameters.get("warnings"):
            self.metrics.warnings.inc(len(warnings))
            parameters["warnings"] = "\n".join(warnings)
        header: dict[str, Any] = {"model_name": self.name, "model_version": VERSION}
        if parameters:
            header["parameters"] = parameters
        content, length = protocol.encode(result, service.outputs, request, header)
        if length is None:
            return Response(content, media_type="application/json")
        return Response(content, 200, {HEADER_LENGTH: str(length)}, "application/octet-stream")

    def _inflated(self, body: bytes) -> bytes:
        most, inflater = self.limits.max_body + 1, zlib.decompressobj()
        try:
            if body.startswith(GZIP_START):
                inflated = gzip.GzipFile(fileobj=io.BytesIO(body)).read(most)
            else:
                inflated = inflater.decompress(body, most)
                if len(inflated) < most and (inflater.unused_data or not inflater.eof):
                    raise EOFError
        except (zlib.error, OSError, EOFError):
            raise GatewiseError("An encoded body must be whole, valid gzip or deflate.") from None
        self._check_size(len(inflated))
        return inflated

    def _check_size(self, size: int) -> None:
        if size > self.limits.max_body:
            raise Refusal(413, f"A request may have {self.limits.max_body:,} bytes at most.")


def json_response(content: dict[str, Any], status: int = 200) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return Response(json.dumps(content), status, headers, "application/json")


def error_response(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_response({"error": error.detail}, error.status_code)
    return json_response({"error": str(error)}, error.status if isinstance(error, Refusal) else 400)
