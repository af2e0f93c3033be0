"""Asks a service for bytes, again and again within bounds, until they arrive whole."""

import json
import logging
import os
import random
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import BaseHTTPResponse, exceptions

from featstore.errors import DamageError, SettingError, StoreError, UnreachableError
from featstore.remote import routes
from featstore.remote.hosts import is_loopback
from featstore.remote.tokens import find_token
from featstore.storage.records import crc32c
from featstore.terminal import printable

log = logging.getLogger(__name__)

AT_ONCE = 4
RETRIES = 8
FIRST_WAIT, LONGEST_WAIT, LONGEST_RETRY_AFTER = 0.25, 15.0, 60.0
"""Seconds. Eight retries outlast a restart of about 45."""
TIMEOUT = 30.0
PAUSE_AFTER_TIMEOUT = 20.0

_FEW_RETRIES = 2
TIMED_OUT = "timed out"
_CONNECT_TIMEOUT = 5.0
_PIECE_BYTES = 16 << 20

T = TypeVar("T")

_reached: set[str] = set()
_down: dict[str, float] = {}
"""Services that failed when last asked, each with the time until which it is left alone."""


class GoneError(StoreError):
    """The service has no such thing, or no longer."""


class RetryError(Exception):
    """This answer is of no use, but the next may be."""

    def __init__(self, problem: str, wait: float = 0) -> None:
        super().__init__(problem)
        self.wait = wait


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
    headers = {"If-None-Match": etag} if etag else {}
    if token := find_token():
        headers["Authorization"] = f"Bearer {token}"

    def attempt() -> T:
        with _turns(service, os.getpid()):
            return _ask(service, route, headers, receive)

    return persist(service, attempt, briefly=briefly, optional=optional)


def persist(
    service: str, attempt: Callable[[], T], *, briefly: bool = False, optional: bool = False
) -> T:
    """What is `optional` gets one try from a service that is down, none soon after a time-out."""
    retries, failures = int(_setting("FEATSTORE_RETRIES", RETRIES)), 0
    if optional and is_down(service):
        if time.monotonic() < _down.get(service, 0):
            raise UnreachableError(f"{service} does not answer properly ({TIMED_OUT}).")
        retries = 0
    while True:
        try:
            received = attempt()
        except (RetryError, exceptions.HTTPError) as error:
            problem = _describe(error)
            asked_for = error.wait if isinstance(error, RetryError) else 0
        else:
            _down.pop(service, None)
            return received
        # A mistyped address, or a laptop that is offline, is not worth a long wait.
        is_brief = (briefly and not asked_for) or service not in _reached
        if failures >= (min(retries, _FEW_RETRIES) if is_brief else retries):
            _down[service] = time.monotonic() + PAUSE_AFTER_TIMEOUT * (problem == TIMED_OUT)
            raise UnreachableError(f"{service} does not answer properly ({problem}).")
        if failures == _FEW_RETRIES:
            log.warning("%s does not answer properly (%s). Trying again.", service, problem)
        back_off = min(FIRST_WAIT * 2 ** min(failures, 20), LONGEST_WAIT)
        _wait(max(back_off * random.uniform(0.9, 1.1), asked_for))
        failures += 1


def is_down(service: str) -> bool:
    return service in _down


def note_reached(service: str) -> None:
    """From now on, it is worth waiting for."""
    _reached.add(service)


def connect_seconds() -> float:
    return min(timeout_seconds(), _CONNECT_TIMEOUT)


def timeout_seconds() -> float:
    return _setting("FEATSTORE_TIMEOUT", TIMEOUT) or TIMEOUT


def checked_body(response: BaseHTTPResponse, most: int) -> bytes:
    pieces, size = [], 0
    while piece := response.read(min(_PIECE_BYTES, most + 1), decode_content=False):
        if (size := size + len(piece)) > most:
            raise RetryError("its answer is too long")
        pieces.append(piece)
    if f"{crc32c(body := b''.join(pieces)):08x}" != response.headers.get(routes.CHECKSUM):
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
            raise _refusal(service, response)
        return receive(response)
    finally:
        # A body that was read whole has already given its connection back.
        response.close()
        response.release_conn()


def _refusal(service: str, response: BaseHTTPResponse) -> Exception:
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
        return RetryError(
            f"status {status}{reason and ': '}{reason}", min(wait, LONGEST_RETRY_AFTER)
        )
    if status == 401:
        problem = "refuses this token" if find_token() else "needs a token"
        return StoreError(f"{service} {problem}. Set $FEATSTORE_TOKEN or $FEATSTORE_TOKEN_FILE.")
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


def _describe(error: Exception) -> str:
    if isinstance(error, exceptions.NewConnectionError):
        return str(getattr(error.__cause__, "strerror", None) or "no connection").lower()
    if isinstance(error, exceptions.TimeoutError):
        return TIMED_OUT
    return str(error) if isinstance(error, RetryError) else "the connection broke"


def _setting(variable: str, default: float) -> float:
    given = os.environ.get(variable, "").strip()
    if given and not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", given):
        raise SettingError(f"${variable} must be a number, such as {default:g}, not {given!r}.")
    return float(given or default)


def _wait(seconds: float) -> None:
    # After Ctrl-C, Python waits for its threads.
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        if not threading.main_thread().is_alive():
            raise UnreachableError("The program is ending.")
        time.sleep(min(left, 0.1))
