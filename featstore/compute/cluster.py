"""The cluster that a caller brings, or that --workers or --scheduler asks for."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from featstore.compute.devices import WORKER_NUMBER
from featstore.errors import SettingError, WorkerError
from featstore.paths import scratch_folder

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger(__name__)

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_SECONDS_TO_CONNECT = 10


class Cluster:
    """It is started or reached only when there is work, so a stored answer stays quick."""

    def __init__(self, connect: Callable[[], Client]) -> None:
        self.client = cache(connect)

    @classmethod
    def of(cls, client: Client | Cluster | None) -> Cluster | None:
        if client is None or isinstance(client, Cluster):
            return client
        from distributed import Client

        if not isinstance(client, Client) or client.asynchronous:
            raise SettingError(
                "client must be a dask.distributed.Client that is not asynchronous, as in "
                f"Client(address) or Client(cluster), not a {type(client).__name__}."
            )
        return cls(lambda: client)


def require_one_cluster(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and scheduler is not None:
        raise SettingError("Give --workers for this machine, or --scheduler, but not both.")


@contextmanager
def cluster_of(workers: int | None, scheduler: str | None) -> Iterator[Cluster | None]:
    require_one_cluster(workers, scheduler)
    with ExitStack() as stack:
        if workers is not None:
            yield Cluster(lambda: stack.enter_context(local_client(workers)))
        elif scheduler is not None:
            yield Cluster(lambda: stack.enter_context(_connected(scheduler)))
        else:
            yield None


def threads_each(workers: int) -> int:
    """Of the cores that this process may use, or of $OMP_NUM_THREADS."""
    from dask.system import CPU_COUNT

    given = os.environ.get(_THREAD_VARIABLES[0], "")
    total = int(given) if given.isdecimal() and int(given) else CPU_COUNT
    if workers > CPU_COUNT:
        log.warning("%d workers share %d cores, which is slower than fewer.", workers, CPU_COUNT)
    return max(total // workers, 1)


@contextmanager
def local_client(workers: int) -> Iterator[Client]:
    """Whoever reaches a scheduler can run code on it, so only this command has the keys."""
    from unittest.mock import patch

    import dask
    from distributed import Client, Nanny, Scheduler, Security, SpecCluster

    threads = dict.fromkeys(_THREAD_VARIABLES, str(threads_each(workers)))
    security = Security.temporary()
    loopback = {"host": "127.0.0.1", "protocol": "tls", "security": security}
    loopback |= {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    worker = {**loopback, "nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
    specs = {
        str(number): {"cls": Nanny, "options": worker | {"env": {WORKER_NUMBER: str(number)}}}
        for number in range(workers)
    }
    settings: dict[str, object] = {
        # Dask's own setting makes each large tensor fetch its pages from the system again.
        "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
        # These pages have no login.
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
    }
    with (
        patch.dict(os.environ, threads),  # It also takes out what Dask adds for the workers.
        scratch_folder() as own,  # Workers import from their folder, which users usually share.
        dask.config.set(settings | {"temporary-directory": str(own)}),
        SpecCluster(
            specs,
            {"cls": Scheduler, "options": loopback | {"port": 0}},
            security=security,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, security=security, set_as_default=False) as client,
    ):
        yield client


def _connected(address: str) -> Client:
    from distributed import Client

    is_file = address.endswith(".json")
    if not address.strip() or (is_file and not Path(address).is_file()):
        raise WorkerError(f"There is no scheduler file {address!r}. Has the scheduler started?")
    where = {"scheduler_file" if is_file else "address": address}
    if is_file and b'"address"' not in Path(address).read_bytes():
        raise WorkerError(f"{address} has no address. Give the scheduler's --scheduler-file.")
    try:
        return Client(**where, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise WorkerError(
            f"No Dask scheduler answers at {address} ({type(error).__name__}). Give the address "
            "that dask scheduler printed, as in tcp://host:8786, and not that of its dashboard."
        ) from None
