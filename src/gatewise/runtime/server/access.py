"""Who may call the server."""

import hmac
import ipaddress
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from gatewise.runtime.server.protocol import Refusal


def is_loopback(host: str) -> bool:
    """Names are not looked up, so `localhost` is the only one that counts."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def admit(headers: Mapping[str, str], token: str | None) -> None:
    if token:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(), token.encode()):
            raise Refusal(401, "Send the server's token, as `Authorization: Bearer TOKEN`.")
        return
    # A web page can make a browser call loopback, directly or by a name that it rebinds there.
    places = [f"//{headers.get('host', 'localhost')}", headers.get("origin", "//localhost")]
    if not all(map(_is_local, places)):
        raise Refusal(403, "Without a token, the server answers only to localhost or its address.")


@lru_cache(16)
def _is_local(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False
