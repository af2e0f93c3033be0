"""HTTP to a service: its address, the access token that it gets, and requests with retries."""

import codecs
import hmac
import ipaddress
import json
import os
import re
import secrets
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import IO, NamedTuple, TypeVar
from urllib.parse import quote, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import platformdirs
import urllib3
from urllib3 import BaseHTTPResponse, exceptions

from featstore.errors import DamageError, RefusedError, SettingError, StoreError
from featstore.remote import routes
from featstore.remote.retrying import (
    TIMED_OUT,
    FrozenError,
    RetryError,
    connect_seconds,
    describe,
    note_reached,
    retry,
    timeout_seconds,
)
from featstore.storage.records import crc32c
from featstore.wording import printable

SIGNED = "Signed"
"""A scheme of the Authorization header: the address that was dialled, then its signatures."""

_IN_ADDRESS = re.compile(r"(https?://[^?]+)\?token=(.+)")

HEALTH = "v1/health"
AT_ONCE = 4
_SECONDS_BEFORE_DOUBT, _SECONDS_FOR_HEALTH = 2.0, 1.5
_FRAGMENT_BYTES = 16 << 20

T = TypeVar("T")


class GoneError(StoreError):
    """The service has no such thing, or no longer."""


def is_loopback(host: str) -> bool:
    """By its spelling alone: what a name resolves to can change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def service_address(given: str) -> str:
    """One spelling for each service, as that is the key of its cache."""
    scheme, _, rest = given.strip().partition(":")
    if (scheme := scheme.lower()) not in ("http", "https"):
        raise StoreError(
            f"A store is a folder, or an s3, http or https address, and not {scheme}://."
        )
    rest = re.sub(r"^//?|(/v1)?/*$", "", rest)
    try:
        address = urlsplit(f"{scheme}://{rest}")
        is_valid = address.hostname and address.port != 0 and not re.search(r"[@?#\s]", rest)
    except ValueError:
        is_valid = False
    if not is_valid:
        # It is not repeated, as it may hold a password.
        raise SettingError(
            "Write a service's address as http://host:8750, without a user or a query. A token "
            "goes in $FEATSTORE_TOKEN."
        )
    return f"{scheme}://{address.netloc.lower()}{address.path}"


def given_tokens(file: str | None = None) -> dict[str | None, str]:
    """From `file`, else $FEATSTORE_TOKEN, else the file that $FEATSTORE_TOKEN_FILE names.

    They are by the service that each is written with, and one that stands alone is under None.
    """
    text, source = os.environ.get("FEATSTORE_TOKEN", ""), "$FEATSTORE_TOKEN"
    if file or not text.strip():
        if not (file := file or os.environ.get("FEATSTORE_TOKEN_FILE")):
            return {}
        text, source = _read(file), file
    tokens: dict[str | None, str] = {}
    for word in text.split() or [""]:
        match = _IN_ADDRESS.fullmatch(word)
        service, token = (service_address(match[1]), unquote(match[2])) if match else (None, word)
        if service in tokens or not re.fullmatch(r"[!-~]{1,1000}", token):
            raise SettingError(
                f"{source} must hold one token of up to 1,000 ASCII characters, without spaces, or "
                "addresses such as http://host:8750/?token=TOKEN. Make a token with: python -c "
                "'import secrets; print(secrets.token_urlsafe())'"
            )
        tokens[service] = token
    return tokens


def authorization(service: str, *, writing: bool = False) -> str | None:
    """A token itself goes only to the service that it was given for.

    Any other gets a signature of its own address, which no service elsewhere accepts.
    """
    given, address, own = given_tokens(), urlsplit(service), None
    if None in given and _is_the_usual_store(service):
        given.setdefault(service, given[None])
    if is_loopback(host := address.hostname or "") or host == socket.gethostname().lower():
        with suppress(OSError):
            own = _owners_file(address.port or 80).read_text().strip()
    if service in given and not (writing and own):  # The owner may also hold one that only reads.
        return f"Bearer {given[service]}"
    tokens = filter(None, [given.get(service, given.get(None)), own])
    signatures = [signature(token, address.netloc) for token in tokens]
    return " ".join([SIGNED, quote(address.netloc), *signatures]) if signatures else None


def signature(token: str, text: str) -> str:
    return hmac.new(token.encode(), text.encode(), "sha256").hexdigest()


@contextmanager
def owners_token(port: int) -> Iterator[tuple[str, Path]]:
    """New for each run, so that whoever has the port next can learn nothing of worth."""
    token, path = secrets.token_urlsafe(), _owners_file(port)
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.touch(0o600, exist_ok=False)
    path.write_text(f"{token}\n")
    try:
        yield token, path
    finally:
        path.unlink(missing_ok=True)


def _owners_file(port: int) -> Path:
    # Machines may share a home folder.
    return platformdirs.user_state_path("featstore") / "tokens" / f"{socket.gethostname()}-{port}"


def _is_the_usual_store(service: str) -> bool:
    store = os.environ.get("FEATSTORE_STORE", "")
    return store.lower().startswith(("http:", "https:")) and service_address(store) == service


def _read(file: str) -> str:
    try:
        data = Path(file).expanduser().read_bytes()
    except OSError as error:
        # Not its name, which may be the token itself, given by mistake.
        problem = f"The token's file cannot be read ({error.strerror})."
        raise SettingError(f"{problem} Check --token-file or $FEATSTORE_TOKEN_FILE.") from None
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", "replace")


def fetch(
    service: str,
    route: str,
    receive: Callable[[BaseHTTPResponse], T],
    *,
    etag: str | None = None,
    briefly: bool = False,
    optional: bool = False,
    writing: bool = False,
    method: str = "GET",
    upload: Path | None = None,
) -> T:
    """What `receive` makes of an answer of 200, or with `etag` of 304. It may raise RetryError.

    What is `optional` waits long only for a service that shows that it is alive.
    """
    is_patient = not optional

    def ask(seconds: float) -> T:
        # Each time anew, as a service that was started again has another token.
        login = partial(authorization, service, writing=writing)
        wanted = {"If-None-Match": etag, "Authorization": login()}
        wanted["Content-Length"] = str(upload.stat().st_size) if upload else None
        headers = {name: value for name, value in wanted.items() if value}
        with upload.open("rb") if upload else nullcontext() as body:
            return _ask(_Request(service, route, headers, seconds, method, body, login), receive)

    def attempt() -> T:
        nonlocal is_patient
        if not is_patient and timeout_seconds() > _SECONDS_BEFORE_DOUBT:
            try:
                return ask(_SECONDS_BEFORE_DOUBT)
            except exceptions.HTTPError as error:
                if describe(error) != TIMED_OUT:
                    raise
            if not (is_patient := _is_alive(service)):
                raise FrozenError(TIMED_OUT)
        return ask(timeout_seconds())

    return retry(service, attempt, briefly=briefly, optional=optional)


class _Request(NamedTuple):
    service: str
    route: str
    headers: Mapping[str, str]
    seconds: float
    method: str = "GET"
    body: IO[bytes] | None = None
    login: Callable[[], str | None] = lambda: None
    """What it would send as its authorization now."""


def _is_alive(service: str) -> bool:
    with suppress(RetryError, StoreError, exceptions.HTTPError):
        return _ask(_Request(service, HEALTH, {}, _SECONDS_FOR_HEALTH), lambda _: True)
    return False


def checked_body(response: BaseHTTPResponse, most: int) -> bytes:
    fragments, size = [], 0
    while fragment := response.read(min(_FRAGMENT_BYTES, most + 1), decode_content=False):
        if (size := size + len(fragment)) > most:
            raise RetryError("its answer is too long")
        fragments.append(fragment)
    if f"{crc32c(body := b''.join(fragments)):08x}" != response.headers.get(routes.CHECKSUM):
        raise RetryError("its answer does not match its checksum")
    return body


def _ask(request: _Request, receive: Callable[[BaseHTTPResponse], T]) -> T:
    service, route, headers, seconds, method, body, login = request
    timeout = urllib3.Timeout(connect=min(connect_seconds(), seconds), read=seconds)
    try:
        response = _pool(service, os.getpid()).request(
            *(method, f"{service}/{route}"),
            body=body,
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
            raise _refusal(service, response, headers.get("Authorization"), login())
        return receive(response)
    finally:
        # A body that was read whole has already given its connection back.
        response.close()
        response.release_conn()


def _refusal(
    service: str, response: BaseHTTPResponse, sent: str | None, now: str | None
) -> Exception:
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
        if sent != now:
            return RetryError("its token has changed")
        return StoreError(
            f"{service} {'refuses this token' if sent else 'needs a token'}. Put its own in "
            f"$FEATSTORE_TOKEN or $FEATSTORE_TOKEN_FILE, as {service}/?token=TOKEN"
        )
    if 300 <= status < 400:
        target = printable(response.headers.get("Location", "another address")[:200])
        return StoreError(f"{service} redirects to {target}. If you trust that, give it instead.")
    if status == 413 and not reason:
        reason = (
            "A proxy before it refuses so large an upload. For nginx, see client_max_body_size."
        )
    kind = {404: GoneError, 410: GoneError, 403: RefusedError}.get(status, StoreError)
    return kind(f"{service} answers {status}. {reason}".strip())


@cache
def _pool(service: str, process: int) -> urllib3.PoolManager:
    """One for each process: a forked worker must not share its parent's sockets.

    It blocks, so that the service gets AT_ONCE requests however many threads Dask has.
    """
    address = urlsplit(service)
    host, proxy = address.hostname or "", getproxies().get(address.scheme)
    if not proxy or is_loopback(host) or proxy_bypass(host):
        return urllib3.PoolManager(maxsize=AT_ONCE, block=True)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=login)
    return urllib3.ProxyManager(proxy, proxy_headers=headers, maxsize=AT_ONCE, block=True)
