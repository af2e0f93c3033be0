"""What runs on a worker. The scheduler sees only bytes, and imports only this."""

import asyncio
import logging
import os
import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import Any, NamedTuple, Protocol

from featstore.cluster.versions import require_versions
from featstore.errors import FeatstoreError, WorkerError
from featstore.packages import PACKAGES, prefer_our_modules

_KEPT = 2
"""Assignments, each perhaps with a model. A client that was killed never releases its own."""


class Assignment(Protocol):
    """One build or sweep. Each worker keeps one copy, for all its tasks."""

    def prepare(self) -> None:
        """Raises if this machine cannot do the work."""

    def run(self, item: Any, threads: int) -> object:
        """Perhaps twice for an item, or cut off. What it returns must be small."""


class Brief(NamedTuple):
    key: str
    versions: dict[str, str]
    assignment: bytes


_prepared: dict[str, Assignment] = {}
_turn = threading.Lock()
"""One task at a time in a process. It has all the threads, and the model is not shared."""


async def check(brief: Brief) -> str | None:
    """What is wrong with this worker. In a thread, so that it answers the scheduler meanwhile."""

    def problem() -> str | None:
        try:
            with _working():
                _assignment(brief)
        except WorkerError as error:
            return str(error)
        return None

    return await asyncio.to_thread(problem)


def run(brief: Brief, item: bytes) -> tuple[bytes, list[str]]:
    """With the warnings that it gave."""
    from distributed import get_worker

    worker = get_worker()
    with _working() as notices:
        try:
            assignment = _assignment(brief)
        except WorkerError as error:
            raise WorkerError(f"The worker {worker.address} cannot take part. {error}") from None
        notices.flush()  # The client has given those of preparing itself.
        result = assignment.run(pickle.loads(item), _threads(worker.state.nthreads))
        return pickle.dumps(result), [record.getMessage() for record in notices.buffer]


def is_idle_for_memory(dask_worker: Any) -> bool:
    """A paused worker still finishes its task, which may free what it lacks."""
    return dask_worker.status.name == "paused" and not dask_worker.state.executing_count


def release(key: str) -> None:
    _prepared.pop(key, None)


def _assignment(brief: Brief) -> Assignment:
    """A worker that joins late is checked here, by its first task."""
    if (assignment := _prepared.get(brief.key)) is None:
        prefer_our_modules()
        require_versions(brief.versions)
        for key in list(_prepared)[: 1 - _KEPT]:
            release(key)
        try:
            assignment = pickle.loads(brief.assignment)
            assignment.prepare()
        except (FeatstoreError, OSError) as error:
            raise WorkerError(str(error)) from None
        _prepared[brief.key] = assignment
    return assignment


def _threads(dask_threads: int) -> int:
    given = os.environ.get("OMP_NUM_THREADS", "")
    return max(dask_threads, int(given) if given.isdecimal() else 1)


@contextmanager
def _working() -> Iterator[BufferingHandler]:
    """The client shows the one progress bar, and the warnings."""
    from featstore import progress

    notices, loggers = BufferingHandler(1000), PACKAGES
    notices.setLevel(logging.WARNING)
    with _turn, progress.hidden():
        for name in loggers:
            logging.getLogger(name).addHandler(notices)
        try:
            yield notices
        finally:
            for name in loggers:
                logging.getLogger(name).removeHandler(notices)
