"""How often and how long a service or a bucket is asked again.

The retries of urllib3 and botocore end once the headers of a streamed answer have come. These also
cover a body that is cut short, fails its checksum or belongs to another request. And they wait less
for a store that has never answered.
"""

import logging
import os
import random
import re
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from urllib3 import exceptions

from featstore.errors import SettingError, UnreachableError

log = logging.getLogger(__name__)

RETRIES = 8
FIRST_WAIT, LONGEST_WAIT, LONGEST_RETRY_AFTER = 0.25, 15.0, 60.0
"""Seconds. Eight retries outlast a restart of about 45."""
TIMEOUT = 30.0
PAUSE_AFTER_TIMEOUT = 20.0

_FEW_RETRIES = 2
TIMED_OUT = "timed out"
_CONNECT_TIMEOUT = 5.0

T = TypeVar("T")

_reached: set[str] = set()
_down: dict[str, float] = {}
"""Stores that failed when last asked, each with the time until which it is left alone."""


class RetryError(Exception):
    """This answer is of no use, but the next may be."""

    def __init__(self, problem: str, wait: float = 0) -> None:
        super().__init__(problem)
        self.wait = min(wait, LONGEST_RETRY_AFTER)


class FrozenError(RetryError):
    """The store answers nothing at all, so another try would only be another wait."""


def retry(
    store: str, attempt: Callable[[], T], *, briefly: bool = False, optional: bool = False
) -> T:
    """What is `optional` gets one try from a store that is down, none soon after a time-out."""
    retries, failures = int(_setting("FEATSTORE_RETRIES", RETRIES)), 0
    if optional and is_down(store):
        if time.monotonic() < _down.get(store, 0):
            raise UnreachableError(f"{store} does not answer properly ({TIMED_OUT}).")
        retries = 0
    while True:
        try:
            received = attempt()
        except (RetryError, exceptions.HTTPError) as error:
            problem = describe(error)
            asked_for = error.wait if isinstance(error, RetryError) else 0
            retries = 0 if isinstance(error, FrozenError) else retries
        else:
            _down.pop(store, None)
            return received
        # A mistyped address, or a laptop that is offline, is not worth a long wait.
        is_brief = (briefly and not asked_for) or store not in _reached
        if failures >= (min(retries, _FEW_RETRIES) if is_brief else retries):
            _down[store] = time.monotonic() + PAUSE_AFTER_TIMEOUT * (problem == TIMED_OUT)
            raise UnreachableError(f"{store} does not answer properly ({problem}).")
        if failures == _FEW_RETRIES:
            log.warning("%s does not answer properly (%s). Trying again.", store, problem)
        back_off = min(FIRST_WAIT * 2 ** min(failures, 20), LONGEST_WAIT)
        _wait(max(back_off * random.uniform(0.9, 1.1), asked_for))
        failures += 1


def is_down(store: str) -> bool:
    return store in _down


def note_reached(store: str) -> None:
    """From now on, it is worth waiting for."""
    _reached.add(store)


def connect_seconds() -> float:
    return min(timeout_seconds(), _CONNECT_TIMEOUT)


def timeout_seconds() -> float:
    return _setting("FEATSTORE_TIMEOUT", TIMEOUT) or TIMEOUT


def describe(error: Exception) -> str:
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
