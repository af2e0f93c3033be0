"""What every request must pass before a route sees it."""

import base64
import hashlib
import hmac
import re
from contextlib import suppress

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from featstore.remote.hosts import is_loopback

MOST_ADDRESS_BYTES = 4096
MOST_HEADER_BYTES = 32 << 10
HEALTH = "/v1/health"

_HOST = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::[0-9]{1,5})?")
_ON_EVERY_ANSWER = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; script-src 'self'; "
    "connect-src 'self'; style-src 'unsafe-inline'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Accept-Ranges": "none",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str | None, on_loopback: bool) -> None:
        self._app, self._on_loopback = app, on_loopback
        self._digest = _digest(token.encode()) if token else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_ON_EVERY_ANSWER)
            await send(message)

        # The server itself leaves out the body of an answer to HEAD. A checksum is of a whole body.
        headers = [pair for pair in scope["headers"] if pair[0] != b"range"]
        plain = {**scope, "method": "GET", "headers": headers}
        await (self._refusal(scope) or self._app)(plain, receive, send_guarded)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        if len(scope["raw_path"]) + len(scope["query_string"]) > MOST_ADDRESS_BYTES:
            return refusal(414, f"The address is longer than {MOST_ADDRESS_BYTES:,} bytes.")
        if sum(len(name) + len(value) for name, value in scope["headers"]) > MOST_HEADER_BYTES:
            return refusal(431, f"The headers are longer than {MOST_HEADER_BYTES:,} bytes.")
        # A web page can make a browser ask loopback, but only under that page's own name.
        host = _HOST.fullmatch(headers.get("host", ""))
        if self._on_loopback and not (host and is_loopback(host[1] or host[2])):
            return refusal(400, "The Host header must be localhost or a loopback address.")
        if self._digest and scope["path"] != HEALTH and not self._has_token(headers, self._digest):
            reason = "Send the token as Authorization: Bearer. In a browser, it is the password."
            return refusal(401, reason, {"WWW-Authenticate": 'Basic realm="featstore"'})
        if scope["method"] not in ("GET", "HEAD"):
            return refusal(405, "This service only reads.", {"Allow": "GET, HEAD"})
        if headers.get("content-length", "0") != "0" or "transfer-encoding" in headers:
            return refusal(413, "No request here has a body.")
        return None

    @staticmethod
    def _has_token(headers: Headers, digest: bytes) -> bool:
        scheme, _, value = headers.get("authorization", "").partition(" ")
        given = value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
        if scheme.lower() == "basic":
            with suppress(ValueError):
                given = base64.b64decode(value).partition(b":")[2]
        return hmac.compare_digest(_digest(given), digest)


def refusal(status: int, reason: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": reason}, status, headers)


def _digest(token: bytes) -> bytes:
    """Of one length, so that timing does not tell the token's either."""
    return hashlib.sha256(token).digest()
