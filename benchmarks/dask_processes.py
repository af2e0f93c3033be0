"""A scheduler and one-thread workers, each a process of its own, on loopback."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from distributed import Client

_DASK = Path(sys.executable).with_name("dask")


@contextmanager
def cluster(workers: int) -> Iterator[tuple[Client, Path, list[int]]]:
    """A client, the scheduler's file, and the ids of the scheduler's and the workers' processes."""
    with ExitStack() as stack:
        file = Path(stack.enter_context(TemporaryDirectory()), "scheduler.json")
        shared = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
        worker = ["worker", "--no-nanny", "--nthreads=1", "--memory-limit=0"]
        ids = []
        for role in [["scheduler", "--port=0"], *[worker] * workers]:
            process = subprocess.Popen(
                [_DASK, *role, *shared, f"--scheduler-file={file}"],
                env=os.environ | {"OMP_NUM_THREADS": "1"},
                stderr=subprocess.DEVNULL,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            ids.append(process.pid)
        client = stack.enter_context(Client(scheduler_file=str(file), set_as_default=False))
        client.wait_for_workers(workers)
        yield client, file, ids
