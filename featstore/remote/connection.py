"""Asks a service for bytes, again and again within bounds, until they arrive whole."""

import json
import os
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import BaseHTTPResponse, exceptions

from featstore.errors import DamageError, StoreError
from featstore.remote import routes
from featstore.remote.hosts import is_loopback
from featstore.remote.retrying import (
    RetryError,
    connect_seconds,
    note_reached,
    retry,
    timeout_seconds,
)
from featstore.remote.tokens import authorization
from featstore.storage.records import crc32c
from featstore.wording import printable

AT_ONCE = 4
_FRAGMENT_BYTES = 16 << 20

T = TypeVar("T")


class GoneError(StoreError):
    """The service has no such thing, or no longer."""


def fetch(
    service: str,
    route: str,
    receive: Callable[[BaseHTTPResponse], T],
    *,
    etag: str | None = None,
    briefly: bool = False,
    optional: bool = False,
) -> T:
    """What `receive` makes of an answer of 200, or with `etag` of 304. It may raise RetryError."""

    def attempt() -> T:
        # Each time anew, as a service that was started again has another token.
        wanted = {"If-None-Match": etag, "Authorization": authorization(service)}
        headers = {name: value for name, value in wanted.items() if value}
        with _turns(service, os.getpid()):
            return _ask(service, route, headers, receive)

    return retry(service, attempt, briefly=briefly, optional=optional)


def checked_body(response: BaseHTTPResponse, most: int) -> bytes:
    fragments, size = [], 0
    while fragment := response.read(min(_FRAGMENT_BYTES, most + 1), decode_content=False):
        if (size := size + len(fragment)) > most:
            raise RetryError("its answer is too long")
        fragments.append(fragment)
    if f"{crc32c(body := b''.join(fragments)):08x}" != response.headers.get(routes.CHECKSUM):
        raise RetryError("its answer does not match its checksum")
    return body


def _ask(
    service: str, route: str, headers: Mapping[str, str], receive: Callable[[BaseHTTPResponse], T]
) -> T:
    timeout = urllib3.Timeout(connect=connect_seconds(), read=timeout_seconds())
    try:
        response = _pool(service, os.getpid()).request(
            *("GET", f"{service}/{route}"),
            headers=headers,
            timeout=timeout,
            retries=False,
            redirect=False,
            preload_content=False,
        )
    except (exceptions.ProtocolError, exceptions.ReadTimeoutError):
        note_reached(service)
        raise
    except exceptions.SSLError as error:
        if re.search("CERTIFICATE|WRONG_VERSION", str(error)):
            advice = "Check http or https. For a private authority, set $SSL_CERT_FILE."
            raise StoreError(f"There is no secure way to {service}: {error}. {advice}") from None
        raise
    note_reached(service)
    try:
        if response.status == 304 and "If-None-Match" in headers:
            response.drain_conn()
        elif response.status != 200:
            raise _refusal(service, response, headers.get("Authorization"))
        return receive(response)
    finally:
        # A body that was read whole has already given its connection back.
        response.close()
        response.release_conn()


def _refusal(service: str, response: BaseHTTPResponse, sent: str | None) -> Exception:
    status, reason, is_damage = response.status, "", False
    with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
        said = json.loads(response.read(4096))
        reason, is_damage = printable(str(said["detail"])[:500]), said.get("damaged") is True
    if is_damage:
        return DamageError(f"The store behind {service} is damaged. There: {reason}")
    if status in (408, 429) or status >= 500:
        wait = 0.0
        with suppress(exceptions.InvalidHeader, OverflowError, ValueError):
            wait = urllib3.Retry().get_retry_after(response) or 0
        return RetryError(f"status {status}{reason and ': '}{reason}", wait)
    if status == 401:
        if sent != authorization(service):
            return RetryError("its token has changed")
        return StoreError(
            f"{service} {'refuses this token' if sent else 'needs a token'}. Put its own in "
            f"$FEATSTORE_TOKEN or $FEATSTORE_TOKEN_FILE, as {service}/?token=TOKEN"
        )
    if 300 <= status < 400:
        target = printable(response.headers.get("Location", "another address")[:200])
        return StoreError(f"{service} redirects to {target}. If you trust that, give it instead.")
    kind = GoneError if status in (404, 410) else StoreError
    return kind(f"{service} answers {status}. {reason}".strip())


@cache
def _turns(service: str, process: int) -> threading.Semaphore:
    """However many threads Dask has."""
    return threading.Semaphore(AT_ONCE)


@cache
def _pool(service: str, process: int) -> urllib3.PoolManager:
    """One for each process: a forked worker must not share its parent's sockets."""
    address = urlsplit(service)
    host, proxy = address.hostname or "", getproxies().get(address.scheme)
    if not proxy or is_loopback(host) or proxy_bypass(host):
        return urllib3.PoolManager(maxsize=AT_ONCE)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=login)
    return urllib3.ProxyManager(proxy, proxy_headers=headers, maxsize=AT_ONCE)
