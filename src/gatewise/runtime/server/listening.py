"""Run the application on a socket."""

import gc
import logging
import socket
from dataclasses import asdict
from typing import Any

import uvicorn

from gatewise.errors import GatewiseError
from gatewise.runtime.model import Model
from gatewise.runtime.server.access import is_loopback
from gatewise.runtime.server.app import create_app
from gatewise.settings.export import ServeSettings

# Clients keep a connection between observations, and one that is closed under them fails a call.
KEEP_ALIVE_SECONDS = 600

log = logging.getLogger("gatewise")


def serve(model: Model, name: str, token: str | None = None, **settings: Any) -> None:
    """Serve `model` until interrupted. The settings are the flags of `gatewise serve`."""
    options = ServeSettings().changed(**settings)
    if not token and not is_loopback(options.host):
        raise GatewiseError(
            f'--host "{options.host}" is open to other machines, so it needs a token. '
            "Set GATEWISE_TOKEN, or pass --token."
        )
    with listen(options.host, options.port) as listener:
        app = create_app(model, name, token, **asdict(options))
        # A full collection would walk every object of the libraries, while all requests wait.
        gc.collect()
        gc.freeze()
        host, port = listener.getsockname()[:2]
        address = f"[{host}]" if ":" in host else host
        log.info(f'Serving "{name}" at http://{address}:{port}. Stop it with Ctrl-C.')
        # Each of the last three would cost some of every request's time, for nothing.
        config = uvicorn.Config(
            app,
            log_level="warning",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )
        try:
            uvicorn.Server(config).run([listener])
        finally:
            gc.unfreeze()


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise GatewiseError(
            f"cannot listen on {host}, port {port}: {reason}. Check --host and --port."
        ) from None
    # Headers and body leave separately, and the body would otherwise wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
