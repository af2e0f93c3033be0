"""A Dask scheduler and workers as separate processes on loopback, started as users start them."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from distributed import Client

DASK = Path(sys.executable).with_name("dask")
_QUIET = ["--no-dashboard", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]


class Processes(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.file, self.workers = folder, folder / "scheduler.json", {}
        self._started = 0

    def start(self):
        self.scheduler = self._spawn("scheduler", "--port", "0")
        self.client = self.enter_context(
            Client(scheduler_file=str(self.file), timeout=120, set_as_default=False)
        )
        return self

    def add_worker(self, *flags, **environment):
        self._started += 1
        name = f"worker-{self._started}"
        flags = ("--no-nanny", "--nthreads", "1", "--name", name, "--memory-limit", "0", *flags)
        self.workers[name] = self._spawn("worker", *flags, **environment)
        return name

    def wait(self):
        self.client.wait_for_workers(sum(p.poll() is None for p in self.workers.values()), 120)

    def kill(self, name):
        self.workers[name].kill()
        self.workers[name].wait()

    def _spawn(self, kind, *flags, **environment):
        line = [DASK, kind, *_QUIET, "--scheduler-file", self.file, *flags]
        log = self.enter_context((self.folder / "log").open("a"))
        environment = os.environ | {"OMP_NUM_THREADS": "1"} | environment
        process = subprocess.Popen(line, cwd=self.folder, env=environment, stderr=log)
        self.enter_context(process)
        self.callback(process.kill)
        return process
