"""The tokens that a service asks for, and which of them a client shows to which service."""

import codecs
import hmac
import os
import re
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import platformdirs

from featstore.errors import SettingError
from featstore.remote.hosts import is_loopback, service_address

SIGNED = "Signed"
"""A scheme of the Authorization header: the address that was dialled, then its signatures."""

_IN_ADDRESS = re.compile(r"(https?://[^?]+)\?token=(.+)")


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


def authorization(service: str) -> str | None:
    """A token itself goes only to the service that it was given for.

    Any other gets a signature of its own address, which no service elsewhere accepts.
    """
    given, address = given_tokens(), urlsplit(service)
    if None in given and _is_the_usual_store(service):
        given.setdefault(service, given[None])
    if service in given:
        return f"Bearer {given[service]}"
    tokens = [given[None]] if None in given else []
    if is_loopback(host := address.hostname or "") or host == socket.gethostname().lower():
        with suppress(OSError):
            tokens.append(_owners_file(address.port or 80).read_text().strip())
    signatures = [signature(token, address.netloc) for token in tokens]
    return " ".join([SIGNED, quote(address.netloc), *signatures]) if tokens else None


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
