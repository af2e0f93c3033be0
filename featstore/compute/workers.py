"""Hands the tasks of one build or sweep to Dask's workers, and explains what goes wrong.

The scheduler sees only bytes, and imports only this module.
"""

import asyncio
import logging
import os
import pickle
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from logging.handlers import BufferingHandler
from typing import Any, NamedTuple, Protocol, TypeVar

from distributed import Client, Future, KilledWorker, get_worker
from distributed.comm.core import CommClosedError

from featstore import progress
from featstore.compute.cluster import Cluster
from featstore.errors import FeatstoreError, WorkerError, listed
from featstore.fingerprints import bytes_fingerprint, random_id
from featstore.packages import PACKAGES, ROOT, prefer_our_modules

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_POLLS = 5.0
_POLLS_WHILE_PAUSED = 4
_MOST_PREPARED = 2
"""Workloads on a worker, each perhaps with a model. A killed client never releases its own."""
_KEPT = "Finished work is kept, so the same command goes on from there."

T = TypeVar("T")


class Workload(Protocol):
    """One build or sweep. Each worker keeps one copy, for all its tasks."""

    def prepare(self) -> None:
        """Raises if this machine cannot do the work."""

    def run(self, item: Any, threads: int) -> object:
        """Perhaps twice for an item, or cut off. What it returns must be small."""


class _Payload(NamedTuple):
    """What every task carries. A worker unpickles the workload only if its versions match."""

    key: str
    versions: dict[str, str]
    workload: bytes


@contextmanager
def worker_pool(
    cluster: Cluster, title: str, workload: Workload, libraries: Iterable[str]
) -> Iterator["WorkerPool"]:
    """`libraries` are those whose version can change a result."""
    payload = _Payload(random_id(), _versions(libraries), pickle.dumps(workload))
    client = cluster.client()
    try:
        pool = WorkerPool(client, title, payload)
        pool.check()
        yield pool
    except KilledWorker as error:
        raise WorkerError(
            f"{error.allowed_failures + 1} workers died on the same task, most likely for lack of "
            f"memory. Give each more, or start fewer. {_KEPT}"
        ) from None
    except (CancelledError, CommClosedError):
        raise WorkerError(f"The Dask scheduler has gone, or dropped the work. {_KEPT}") from None
    finally:
        if client.status == "running":
            with suppress(OSError, CancelledError):
                client.run(_release, payload.key, on_error="ignore")


class WorkerPool:
    def __init__(self, client: Client, title: str, payload: _Payload) -> None:
        self._client, self._title, self._payload = client, title, payload
        self._said: set[str] = set()

    def check(self) -> None:
        """Every worker that is there, before any works."""
        while not self._has_workers():
            time.sleep(0.5)
        problems = defaultdict(list)
        for address, said in self._client.run(_check, self._payload, on_error="return").items():
            if isinstance(said, ImportError | AttributeError):
                said = "It has no featstore, or another version. Install this one there."
            elif isinstance(said, CommClosedError | OSError):
                continue  # It has died. Its successor is checked by its first task.
            if said:
                problems[said if isinstance(said, str) else repr(said)].append(address)
        if problems:
            lines = (f"{listed(addresses, 3)}: {said}" for said, addresses in problems.items())
            raise WorkerError(
                "\n".join(["No work was begun, as some workers cannot do it.", *lines])
            )

    def map(self, items: Sequence[T]) -> Iterator[tuple[T, Any]]:
        """Each with its result, as they finish. They start in their order."""
        done, waiting = queue.SimpleQueue[Future[Any]](), dict[Future[Any], T]()
        try:
            for number, item in enumerate(items):
                future = self._client.submit(
                    _run,
                    self._payload,
                    pickle.dumps(item),
                    key=f"{self._title}-{random_id()}",
                    priority=-number,
                )
                waiting[future] = item
                future.add_done_callback(done.put)
            stuck = 0
            while waiting:
                try:
                    future = done.get(timeout=_SECONDS_BETWEEN_POLLS)
                except queue.Empty:
                    stuck = stuck + 1 if self._has_workers() and self._all_are_paused() else 0
                    if stuck >= _POLLS_WHILE_PAUSED:
                        raise WorkerError(
                            "Dask has paused every worker for lack of memory, and none has gone "
                            "on. Start them with a higher --memory-limit, or with fewer on each "
                            f"machine. {_KEPT}"
                        ) from None
                    continue
                (result, notices), stuck = future.result(), 0
                future.release()  # Or Dask would run it again if its worker died.
                for notice in notices:
                    self._say(notice)
                yield waiting.pop(future), pickle.loads(result)
        finally:
            for future in waiting:
                future.release()

    def _has_workers(self) -> bool:
        if self._client.status != "running":
            raise CancelledError
        if not (found := bool(self._client.nthreads())):
            self._say("The cluster has no worker. Waiting for one; Ctrl-C stops.")
        return found

    def _all_are_paused(self) -> bool:
        paused = self._client.run(_is_idle_for_memory, on_error="ignore")
        if found := bool(paused) and all(paused.values()):
            self._say("Dask has paused every worker for lack of memory. Waiting for one to go on.")
        return found

    def _say(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            log.warning("%s", notice)


# The rest runs on the workers.

_prepared: dict[str, Workload] = {}
_task_lock = threading.Lock()
"""One task at a time in a process. It has all the threads, and the model is not shared."""


async def _check(payload: _Payload) -> str | None:
    """What is wrong with this worker. In a thread, so that it answers the scheduler meanwhile."""

    def problem() -> str | None:
        try:
            with _working():
                _workload(payload)
        except WorkerError as error:
            return str(error)
        return None

    return await asyncio.to_thread(problem)


def _run(payload: _Payload, item: bytes) -> tuple[bytes, list[str]]:
    """With the warnings that it gave."""
    worker, given = get_worker(), os.environ.get("OMP_NUM_THREADS", "")
    threads = max(worker.state.nthreads, int(given) if given.isdecimal() else 1)
    with _working() as notices:
        try:
            workload = _workload(payload)
        except WorkerError as error:
            raise WorkerError(f"The worker {worker.address} cannot take part. {error}") from None
        notices.flush()  # The client has given those of preparing itself.
        result = workload.run(pickle.loads(item), threads)
        return pickle.dumps(result), [record.getMessage() for record in notices.buffer]


def _is_idle_for_memory(dask_worker: Any) -> bool:
    """A paused worker still finishes its task, which may free what it lacks."""
    return dask_worker.status.name == "paused" and not dask_worker.state.executing_count


def _release(key: str) -> None:
    _prepared.pop(key, None)


def _workload(payload: _Payload) -> Workload:
    """A worker that joins late is checked here, by its first task."""
    if (workload := _prepared.get(payload.key)) is None:
        prefer_our_modules()
        wanted = payload.versions
        found = _versions(wanted.keys() - {"featstore"})
        if other := [f"{n} {found[n]}, not {v}" for n, v in wanted.items() if found[n] != v]:
            raise WorkerError(
                f"It runs {listed(other)}. Install the same versions there, and restart the worker."
            )
        for key in list(_prepared)[: 1 - _MOST_PREPARED]:
            _release(key)
        try:
            workload = pickle.loads(payload.workload)
            workload.prepare()
        except (FeatstoreError, OSError) as error:
            raise WorkerError(str(error)) from None
        _prepared[payload.key] = workload
    return workload


@contextmanager
def _working() -> Iterator[BufferingHandler]:
    """The client shows the one progress bar, and the warnings."""
    notices = BufferingHandler(1000)
    notices.setLevel(logging.WARNING)
    with _task_lock, progress.hidden():
        for name in PACKAGES:
            logging.getLogger(name).addHandler(notices)
        try:
            yield notices
        finally:
            for name in PACKAGES:
                logging.getLogger(name).removeHandler(notices)


def _versions(libraries: Iterable[str]) -> dict[str, str]:
    return {"featstore": _our_version()} | {name: _version(name) for name in libraries}


@cache
def _our_version() -> str:
    """With a hash of the code, since two commits between releases share their number."""
    files = (path for name in PACKAGES for path in sorted((ROOT / name).rglob("[a-z_]*.py")))
    code = b"".join(path.read_bytes() for path in files).replace(b"\r\n", b"\n")
    return f"{_version('featstore')} ({bytes_fingerprint(code)[:8]})"


def _version(library: str) -> str:
    """Builds for CPU and for CUDA count as one."""
    try:
        return version(library).partition("+")[0]
    except PackageNotFoundError:
        return "(none)"
