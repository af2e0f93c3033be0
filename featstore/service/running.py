"""Listens on an address, and serves until stopped."""

import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import uvicorn
from starlette.types import ASGIApp

from featstore.errors import SettingError, StoreError
from featstore.remote.hosts import is_loopback
from featstore.remote.tokens import owners_token
from featstore.service.app import make_app
from featstore.service.guard import MOST_HEADER_BYTES
from featstore.service.views import Views
from featstore.storage.layout import Layout

log = logging.getLogger(__name__)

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
