"""What every request must pass before a route sees it."""

import base64
import hashlib
import hmac
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from urllib.parse import unquote

from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from featstore.remote.http import SIGNED, is_loopback, signature

MOST_ADDRESS_BYTES = 4096
MOST_HEADER_BYTES = 32 << 10
HEALTH = "/v1/health"

_HOST = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?")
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
    def __init__(self, app: ASGIApp, tokens: Sequence[str], on_loopback: bool) -> None:
        self._app, self._tokens, self._on_loopback = app, tokens, on_loopback
        # In the path and not in a cookie, which a browser would also send to every other port.
        self._page = f"/page/{signature(tokens[0], 'page')[:32]}/"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_ON_EVERY_ANSWER)
            await send(message)

        # The server itself leaves out the body of an answer to HEAD. A checksum is of a whole body.
        headers = [pair for pair in scope["headers"] if pair[0] != b"range"]
        plain = {**scope, "method": "GET", "headers": headers}
        if is_page := _is_among(scope["path"][: len(self._page)], [self._page]):
            plain["path"] = scope["path"][len(self._page) - 1 :]
        await (self._refusal(scope, is_page) or self._app)(plain, receive, send_guarded)

    def _refusal(self, scope: Scope, is_page: bool) -> Response | None:
        headers = Headers(scope=scope)
        if len(scope["raw_path"]) + len(scope["query_string"]) > MOST_ADDRESS_BYTES:
            return refusal(414, f"The address is longer than {MOST_ADDRESS_BYTES:,} bytes.")
        if sum(len(name) + len(value) for name, value in scope["headers"]) > MOST_HEADER_BYTES:
            return refusal(431, f"The headers are longer than {MOST_HEADER_BYTES:,} bytes.")
        # A web page can make a browser ask loopback, but only under that page's own name.
        host = _HOST.fullmatch(headers.get("host", ""))
        if self._on_loopback and not (host and is_loopback(host[1] or host[2])):
            return refusal(400, "The Host header must be localhost or a loopback address.")
        in_query = QueryParams(scope["query_string"]).get("token", "")
        if scope["path"] == "/" and _is_among(in_query, self._tokens):
            return RedirectResponse(self._page[1:], 303)
        if not (is_page or scope["path"] == HEALTH or self._has_token(scope)):
            reason = "Send the token as Authorization: Bearer. In a browser, it is the password."
            return refusal(401, reason, {"WWW-Authenticate": 'Basic realm="featstore"'})
        if scope["method"] not in ("GET", "HEAD"):
            return refusal(405, "This service only reads.", {"Allow": "GET, HEAD"})
        if headers.get("content-length", "0") != "0" or "transfer-encoding" in headers:
            return refusal(413, "No request here has a body.")
        return None

    def _has_token(self, scope: Scope) -> bool:
        scheme, *words = Headers(scope=scope).get("authorization", "").split() or [""]
        if words and scheme.lower() == SIGNED.lower():
            address = unquote(words[0])
            valid = [signature(token, address) for token in self._tokens]
            return _is_ours(address, scope) and any(_is_among(each, valid) for each in words[1:3])
        given = words[0] if words and scheme.lower() == "bearer" else ""
        if words and scheme.lower() == "basic":
            with suppress(ValueError):
                given = base64.b64decode(words[0]).decode().partition(":")[2]
        return _is_among(given, self._tokens)


def _is_ours(address: str, scope: Scope) -> bool:
    """Not by the Host header: another service could pass on what a client signed for it."""
    (own, port), match = scope["server"], _HOST.fullmatch(address)
    names = {own, *_machine_names(), *["localhost"] * is_loopback(own)}
    return bool(match and (match[1] or match[2]) in names and int(match[3] or 80) == port)


@cache
def _machine_names() -> set[str]:
    return {socket.gethostname().lower(), socket.getfqdn().lower()}


def refusal(status: int, reason: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": reason}, status, headers)


def _is_among(given: str, secrets: Sequence[str]) -> bool:
    # Hashes have one length, so that timing does not tell a secret's either.
    first, *others = (hashlib.sha256(each.encode()).digest() for each in (given, *secrets))
    return any(hmac.compare_digest(first, other) for other in others)
