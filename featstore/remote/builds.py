"""Asks a service for a build and follows it, or lists and cancels its jobs."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from urllib3 import BaseHTTPResponse

from featstore import errors, progress
from featstore.corpus.source import Source
from featstore.corpus.upload import write_upload
from featstore.errors import NotFoundError, RefusedError, StoreError, WorkerError, listed
from featstore.fingerprints import file_fingerprint, is_id
from featstore.paths import scratch_folder
from featstore.remote import routes
from featstore.remote.http import GoneError, fetch
from featstore.remote.retrying import RetryError
from featstore.shapes import Shape, fits, is_count, or_none
from featstore.storage.records import Record
from featstore.wording import printable

log = logging.getLogger(__name__)

_FIRST_WAIT, _LONGEST_WAIT = 0.1, 1.0
_MOST_BYTES = 16 << 20
_ERRORS = ("SettingError", "InputError", "NotFoundError", "ConflictError", "StoreError")
_SUMMARY = {
    **{"id": is_id, "model": str, "corpus": str, "words": is_count, "state": str, "asked": float},
    "progress": or_none({"title": str, "unit": str, "done": is_count, "total": is_count}),
}
_DETAILS = _SUMMARY | {
    **{"notices": [{"warns": bool, "text": str}], "ahead": is_count, "result": or_none(dict)},
    "error": or_none({"kind": str, "message": str}),
}
_OFFER = {"models": [str], "limits": {str: is_count}, "may_write": bool, "jobs": [_SUMMARY]}


def offer_of(service: str) -> Record:
    """Raises if it builds nothing."""
    with suppress(GoneError):
        if (offer := _ask(service, "", _OFFER))["models"]:
            return offer
    raise StoreError(f"{service} is a service, which can only be read. {routes.NO_BUILDS}")


def require_allowed(service: str, offer: Record, model: object) -> None:
    if not offer["may_write"]:
        raise RefusedError(f"{service}: {routes.ONLY_READS}")
    if model not in offer["models"]:
        raise NotFoundError(
            f"{service} builds only its own models. Choose --model from: "
            f"{printable(listed(offer['models']))}. Its owner adds others with --allow-model."
        )


def cancel(service: str, given: str) -> Record:
    """By a job's id, or the start of that."""
    ids = [job["id"] for job in offer_of(service)["jobs"] if given and job["id"].startswith(given)]
    if len(ids) != 1:
        problem = "Several jobs have" if ids else "No job has"
        raise NotFoundError(f"{problem} the id {given!r}. featstore jobs lists them.")
    return _ask(service, f"/{ids[0]}", _DETAILS, method="DELETE")


def state_text(job: Record) -> str:
    if now := job["progress"]:
        return f"{now['title']}, {min(now['done'] / max(now['total'], 1), 1):.0%}"
    return str(job["state"])


def request_build(service: str, offer: Record, source: Source, settings: Record) -> Record:
    """Returns the fields of its result. The build goes on if this is stopped."""
    with scratch_folder() as folder:
        with (upload := folder / "upload").open("wb") as file:
            write_upload(source, settings, file, partial(routes.require_within, offer["limits"]))
        job_id = file_fingerprint(upload)
        try:
            job = _followed(_states(service, job_id, upload))
        except KeyboardInterrupt:
            log.warning(
                "The build goes on at the service. The same command follows it again, and this "
                "stops it: featstore jobs --store %s --cancel %s",
                *(service, job_id[:8]),
            )
            raise
    if job["state"] == "cancelled":
        raise WorkerError("The build was cancelled. The same command goes on from where it was.")
    if not job["result"]:
        error = job["error"] or {"kind": "", "message": "It ended without a result."}
        kind = getattr(errors, error["kind"]) if error["kind"] in _ERRORS else WorkerError
        raise kind(printable(error["message"]))
    return dict(job["result"])


def _states(service: str, job_id: str, upload: Path) -> Iterator[Record]:
    """Until it has ended. A service that was started again has forgotten it, and is asked anew.

    So is one that has done it before, as its model or its store may have changed since.
    """
    job, wait = None, _FIRST_WAIT
    with suppress(GoneError):
        job = _ask(service, f"/{job_id}", _DETAILS)
    job = job if job and job["state"] in routes.ACTIVE else None
    while True:
        yield (job := job or _ask(service, f"/{job_id}", _DETAILS, method="PUT", upload=upload))
        if job["state"] not in routes.ACTIVE:
            return
        time.sleep(wait := min(1.2 * wait, _LONGEST_WAIT))
        try:
            job = _ask(service, f"/{job_id}", _DETAILS)
        except GoneError:
            job = None


def _followed(states: Iterator[Record]) -> Record:
    """Shows their notices and progress as a build here would, and returns the last."""
    said, ahead, shown, done = set[str](), 0, None, 0
    with ExitStack() as stack:
        for job in states:
            _repeat([notice for notice in job["notices"] if notice["text"] not in said])
            said.update(notice["text"] for notice in job["notices"])
            if ahead != (ahead := job["ahead"] * (job["state"] == "queued")) and ahead:
                log.info("Waiting in the service's queue, behind %d more.", ahead)
            if not (now := job["progress"]):
                stack.close()
                shown = None
                continue
            if shown != (shown := (printable(now["title"]), now["total"], printable(now["unit"]))):
                stack.close()
                bar = stack.enter_context(progress.track(*shown, done := now["done"]))
            bar.advance(now["done"] - done)
            done = now["done"]
    return job


def _repeat(notices: list[Record]) -> None:
    for notice in notices:
        level = logging.WARNING if notice["warns"] else logging.INFO
        log.log(level, "%s", printable(notice["text"]))


def _ask(service: str, route: str, shape: Shape, **request: Any) -> Record:
    def receive(response: BaseHTTPResponse) -> Record:
        with suppress(ValueError, RecursionError):
            if fits(said := json.loads(response.read(_MOST_BYTES)), shape):
                return dict(said)
        raise RetryError("its answer cannot be read")

    return fetch(service, routes.BUILDS + route, receive, writing=True, **request)
