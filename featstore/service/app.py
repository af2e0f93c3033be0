"""Puts the routes together behind the guard, and serves them on an address until stopped."""

import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from importlib.metadata import version
from typing import NamedTuple

import uvicorn
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp

from featstore.errors import DamageError, FeatstoreError, SettingError, StoreError
from featstore.remote.http import is_loopback, owners_token
from featstore.service.build_routes import build_router
from featstore.service.guard import MOST_HEADER_BYTES, Guard, Tokens, refusal
from featstore.service.jobs import Builder, Jobs
from featstore.service.page import page_router
from featstore.service.routes import layer_router, router
from featstore.service.store import OutsideError, ServedStore
from featstore.service.views import PageWork, Views
from featstore.storage.layout import Layout

log = logging.getLogger(__name__)


@contextmanager
def open_app(
    layout: Layout, views: Views, tokens: Tokens, builder: Builder | None, *, on_loopback: bool
) -> Iterator[ASGIApp]:
    """With the processes that work for it."""
    served = ServedStore(layout)
    with (
        Jobs.opened(builder) if builder else nullcontext() as jobs,
        closing(PageWork(served.layout, views)) as work,
    ):
        app = _app(served, jobs, page_router(served, work, jobs, tokens.of_the_page))
        yield Guard(app, tokens, on_loopback=on_loopback, builds=bool(jobs))


def _app(served: ServedStore, jobs: Jobs | None, page: APIRouter) -> ASGIApp:
    # FastAPI's own pages of docs load scripts from elsewhere.
    app = FastAPI(
        title="featstore",
        version=version("featstore"),
        description="A store's activations, words and results, and builds on request.",
        openapi_url="/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.served, app.state.jobs = served, jobs
    for each in (router, layer_router, build_router, page):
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

    return app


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
    write_token: str | None,
    builder: Builder | None,
    on_listening: Callable[[Addresses], None],
) -> None:
    host, given = host.strip("[]"), list(filter(None, [token, write_token]))
    if not (given or is_loopback(host)):
        raise SettingError(
            f"Other machines can reach --host {host}, so it needs a token that you give them. Set "
            "$FEATSTORE_TOKEN or give --token-file. To make one: python -c 'import secrets; "
            "print(secrets.token_urlsafe())'"
        )
    if write_token and write_token == token:
        raise SettingError("Whoever reads could then build. Give --write-token-file another token.")
    if any(len(each) < _SHORT_TOKEN for each in given):
        log.warning("A token is short enough to guess. Use %d characters or more.", _SHORT_TOKEN)
    if builder:
        layout.local().create()
    layout.local().require()
    with _listening(host, port) as listener, suppress(KeyboardInterrupt):
        port = listener.getsockname()[1]
        with owners_token(port) as (own, file):
            tokens = Tokens([token or own], list(filter(None, [write_token, own])))
            shown = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
            url = f"http://{f'[{shown}]' if ':' in shown else shown}:{port}"
            # One who brings a token may send this output to a log, and expects no secret there.
            page = url if given else f"{url}/?token={tokens.of_the_page}"
            with open_app(layout, views, tokens, builder, on_loopback=is_loopback(host)) as app:
                on_listening(Addresses(url, page, str(file)))
                server_of(app).run([listener])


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
