"""What every request must pass before a route sees it."""

import base64
import hashlib
import hmac
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple
from urllib.parse import unquote

from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from featstore.remote import routes
from featstore.remote.http import HEALTH, SIGNED, is_loopback, signature

MOST_ADDRESS_BYTES = 4096
MOST_HEADER_BYTES = 32 << 10
MAY_WRITE = "featstore.may_write"
"""The key in a request's scope that says so."""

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


class Tokens(NamedTuple):
    reading: Sequence[str]
    writing: Sequence[str]
    """They may also ask for builds."""

    @property
    def of_the_page(self) -> str:
        """It only reads, whichever token opened the page, and tells nothing of that one."""
        return signature(self.reading[0], "page")[:32]


class Guard:
    def __init__(self, app: ASGIApp, tokens: Tokens, *, on_loopback: bool, builds: bool) -> None:
        self._app, self._on_loopback, self._builds = app, on_loopback, builds
        self._tokens = [*tokens.reading, *tokens.writing, tokens.of_the_page]
        # In the path and not in a cookie, which a browser would also send to every other port.
        self._writing, self._page = tokens.writing, f"/page/{tokens.of_the_page}/"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_ON_EVERY_ANSWER)
            await send(message)

        # The server itself leaves out the body of an answer to HEAD. A checksum is of a whole body.
        headers = [pair for pair in scope["headers"] if pair[0] != b"range"]
        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        plain = {**scope, "method": method, "headers": headers}
        plain[MAY_WRITE] = _has_token(scope, self._writing)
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
        if not (is_page or scope["path"] == f"/{HEALTH}" or _has_token(scope, self._tokens)):
            reason = "Send the token as Authorization: Bearer. In a browser, it is the password."
            return refusal(401, reason, {"WWW-Authenticate": 'Basic realm="featstore"'})
        if self._builds and scope["path"].startswith(f"/{routes.BUILDS}/"):
            return None
        if scope["method"] not in ("GET", "HEAD"):
            return refusal(405, "This route only reads.", {"Allow": "GET, HEAD"})
        if headers.get("content-length", "0") != "0" or "transfer-encoding" in headers:
            return refusal(413, "No request on this route has a body.")
        return None


def _has_token(scope: Scope, tokens: Sequence[str]) -> bool:
    scheme, *words = Headers(scope=scope).get("authorization", "").split() or [""]
    if words and scheme.lower() == SIGNED.lower():
        address = unquote(words[0])
        valid = [signature(token, address) for token in tokens]
        return _is_ours(address, scope) and any(_is_among(each, valid) for each in words[1:3])
    given = words[0] if words and scheme.lower() == "bearer" else ""
    if words and scheme.lower() == "basic":
        with suppress(ValueError):
            given = base64.b64decode(words[0]).decode().partition(":")[2]
    return _is_among(given, tokens)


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
