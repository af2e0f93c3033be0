"""Puts the routes together behind the guard, and serves them on an address until stopped."""

import logging
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import NamedTuple

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp

from featstore.errors import DamageError, FeatstoreError, SettingError, StoreError
from featstore.remote.http import is_loopback, owners_token
from featstore.service.guard import MOST_HEADER_BYTES, Guard, refusal
from featstore.service.page import Views, page_router
from featstore.service.routes import layer_router, router
from featstore.service.store import OutsideError, ServedStore
from featstore.storage.layout import Layout

log = logging.getLogger(__name__)


def make_app(layout: Layout, views: Views, tokens: Sequence[str], on_loopback: bool) -> ASGIApp:
    # FastAPI's own pages of docs load scripts from elsewhere.
    app = FastAPI(
        title="featstore",
        version=version("featstore"),
        description="A store's activations, words and results, read-only.",
        openapi_url="/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    served = app.state.served = ServedStore(layout)
    for each in (router, layer_router, page_router(served, views)):
        app.include_router(each)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> Response:
        problems = (f"{each['loc'][-1]}: {each['msg']}." for each in error.errors())
        return refusal(422, " ".join(problems))

    @app.exception_handler(FeatstoreError)
    @app.exception_handler(OSError)
    async def failed(_: Request, error: Exception) -> Response:
        reason = served.public(error)
        if not isinstance(error, OSError):
            return refusal(404, reason)
        log.warning("%s", error)
        if isinstance(error, OutsideError | PermissionError):
            return refusal(403, reason)
        return JSONResponse({"detail": reason, "damaged": isinstance(error, DamageError)}, 500)

    return Guard(app, tokens, on_loopback)


_MOST_CONNECTIONS = 512
"""Each may hold one answer in memory. More get 503, and clients try again."""
_SHORT_TOKEN = 16


class Addresses(NamedTuple):
    url: str
    page: str
    token_file: str
    """Where the owner's own commands find a token."""


def serve(
    layout: Layout,
    views: Views,
    host: str,
    port: int,
    token: str | None,
    on_listening: Callable[[Addresses], None],
) -> None:
    host = host.strip("[]")
    if not (token or is_loopback(host)):
        raise SettingError(
            f"Other machines can reach --host {host}, so it needs a token that you give them. Set "
            "$FEATSTORE_TOKEN or give --token-file. To make one: python -c 'import secrets; "
            "print(secrets.token_urlsafe())'"
        )
    if token and len(token) < _SHORT_TOKEN:
        log.warning("The token is short enough to guess. Use %d characters or more.", _SHORT_TOKEN)
    layout.local().require()
    with _listening(host, port) as listener, suppress(KeyboardInterrupt):
        port = listener.getsockname()[1]
        with owners_token(port) as (own, file):
            tokens = [token, own] if token else [own]
            server = server_of(make_app(layout, views, tokens, is_loopback(host)))
            shown = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
            url = f"http://{f'[{shown}]' if ':' in shown else shown}:{port}"
            # One who brings a token may send this output to a log, and expects no secret there.
            on_listening(Addresses(url, url if token else f"{url}/?token={own}", str(file)))
            server.run([listener])


def server_of(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        # The other parser has no limit on the size of headers.
        http="h11",
        h11_max_incomplete_event_size=2 * MOST_HEADER_BYTES,
        ws="none",
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        access_log=False,
        log_config=None,
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        problem = str(error.strerror).partition(" (while")[0]
        raise StoreError(
            f"Cannot listen on {host}, port {port}: {problem}. Choose another --host or --port."
        ) from None
    # asyncio sets this only on sockets that it made. Without it, small answers wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
