"""The way of an inference request, from its body to its response."""

import asyncio
import gzip
import io
import json
import logging
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from fastapi import Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from gatewise.errors import GatewiseError
from gatewise.runtime.server import protocol
from gatewise.runtime.server.metrics import Metrics
from gatewise.runtime.server.protocol import HEADER_LENGTH, Refusal
from gatewise.runtime.server.service import Service
from gatewise.runtime.server.worker import Worker

VERSION = "1"
# A client that stops in the middle of a body gives up its place after this long.
BODY_SECONDS = 30
GZIP_START = b"\x1f\x8b"

log = logging.getLogger("gatewise")


class Inference:
    """The event loop reads requests, and only the worker touches the sequences."""

    def __init__(self, service: Service, name: str) -> None:
        self.service, self.name, self.limits = service, name, service.settings
        self.metrics = Metrics(lambda: service.live_sequences(time.monotonic()))
        self.worker = Worker()
        self.in_progress = 0

    async def infer(self, request: Request) -> Response:
        began = time.monotonic()
        try:
            with self._in_the_queue():
                body = await self._body(request)
                answer = partial(self._answer, body, request.headers, time.monotonic())
                response = await self.worker.do(answer)
        except GatewiseError as error:
            response = error_response(error)
        except Exception:
            log.exception("A request failed.")
            failure = Refusal(500, "The server failed on this request. Its log says why.")
            response = error_response(failure)
        self.metrics.requests.labels(response.status_code).inc()
        self.metrics.seconds.observe(time.monotonic() - began)
        return response

    async def sequence(self, request: Request) -> Response:
        """Where a sequence stands once the requests that came before this one have been taken."""
        keys = protocol.ids_written_as(request.path_params["id"])
        with self._in_the_queue():
            key, steps = await self.worker.do(partial(self.service.find, keys, time.monotonic()))
        return json_response({"sequence_id": key, "sequence_steps": steps})

    def close(self) -> None:
        self.worker.close()
        self.service.close()

    @contextmanager
    def _in_the_queue(self) -> Iterator[None]:
        if self.in_progress >= self.limits.max_waiting:
            raise Refusal(503, "Too many requests are waiting. Try again shortly.")
        self.in_progress += 1
        try:
            yield
        finally:
            self.in_progress -= 1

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

    def _answer(self, body: bytes, headers: Mapping[str, str], arrived: float) -> Response:
        service, header_length = self.service, headers.get(HEADER_LENGTH)
        if headers.get("content-encoding", "identity").lower() != "identity":
            body = self._inflated(body)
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
