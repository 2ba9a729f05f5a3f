"""What every request must pass: its Host, its Origin, its token and its size."""

import hmac
import ipaddress
import json
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LARGEST_BODY = 2**20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    address = _as_address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _as_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def refusal(status: int, detail: str) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}}.get(status)
    return Response(json.dumps({"detail": detail[:4000]}), status, headers, "application/json")


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    token: str  # without one, the service listens on loopback
    names: Collection[str]  # that it may be reached by, besides addresses

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refused = self._refusal(Headers(scope=scope), scope["path"]) if scope["type"] == "http" else None
        await (refused or self.app)(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers, path: str) -> Response | None:
        host = headers.get("host", "").lower()
        if not self._is_own(host):  # a foreign name that resolves to us would give its pages our origin
            return refusal(403, f"This service is not known as {host!r}. Start it with --allow-host NAME.")
        if headers.get("origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
            return refusal(403, "Requests from the pages of other sites are refused.")
        if path.startswith("/api") and headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            return refusal(403, "Requests from the pages of other sites are refused.")
        given = headers.get("authorization", "").encode("latin-1")
        is_open = not self.token or path == "/" or path.startswith("/explorer/")  # the page holds no data
        if not is_open and not hmac.compare_digest(given, f"Bearer {self.token}".encode()):
            return refusal(401, "Send the service's token, as the header `Authorization: Bearer TOKEN`.")
        if "transfer-encoding" in headers:
            return refusal(411, "Send the request with a Content-Length.")
        if int(headers.get("content-length", 0)) > LARGEST_BODY:
            return refusal(413, f"A request may hold {LARGEST_BODY:,} bytes. Select with fewer values.")
        return None

    def _is_own(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        return is_loopback(name) or name in self.names or bool(self.token and _as_address(name))
