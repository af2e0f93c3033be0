"""Hands the tasks of one build or sweep to Dask, and turns what goes wrong into clear errors."""

import logging
import pickle
import queue
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from distributed import Client, Future, KilledWorker
from distributed.comm.core import CommClosedError

from featstore.cluster import worker
from featstore.cluster.connecting import Cluster
from featstore.cluster.versions import versions
from featstore.errors import WorkerError, listed
from featstore.fingerprints import random_id

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 5.0
_LOOKS_WHILE_PAUSED = 4
_KEPT = "Finished work is kept, so the same command goes on from there."

T = TypeVar("T")


class WorkerPool:
    def __init__(self, client: Client, title: str, brief: worker.Brief) -> None:
        self._client, self._title, self._brief = client, title, brief
        self._said: set[str] = set()

    def check(self) -> None:
        """Every worker that is there, before any works."""
        while not self._has_workers():
            time.sleep(0.5)
        problems = defaultdict(list)
        for address, said in self._client.run(worker.check, self._brief, on_error="return").items():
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
                    worker.run,
                    self._brief,
                    pickle.dumps(item),
                    key=f"{self._title}-{random_id()}",
                    priority=-number,
                )
                waiting[future] = item
                future.add_done_callback(done.put)
            stuck = 0
            while waiting:
                try:
                    future = done.get(timeout=_SECONDS_BETWEEN_LOOKS)
                except queue.Empty:
                    stuck = stuck + 1 if self._has_workers() and self._all_are_paused() else 0
                    if stuck >= _LOOKS_WHILE_PAUSED:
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
        paused = self._client.run(worker.is_idle_for_memory, on_error="ignore")
        if found := bool(paused) and all(paused.values()):
            self._say("Dask has paused every worker for lack of memory. Waiting for one to go on.")
        return found

    def _say(self, notice: str) -> None:
        if notice not in self._said:
            self._said.add(notice)
            log.warning("%s", notice)


@contextmanager
def team_for(
    cluster: Cluster, title: str, assignment: worker.Assignment, libraries: Iterable[str]
) -> Iterator[WorkerPool]:
    """`libraries` are those whose version can change a result."""
    brief = worker.Brief(random_id(), versions(libraries), pickle.dumps(assignment))
    client = cluster.client()
    try:
        team = WorkerPool(client, title, brief)
        team.check()
        yield team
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
                client.run(worker.release, brief.key, on_error="ignore")
