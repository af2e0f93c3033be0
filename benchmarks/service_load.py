"""The service during a sweep and during a requested build, and its client once it is frozen."""

import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import urllib3
from common import model_folder, parse_arguments, timed, verdict
from service_speed import crowd, free_port, running

import encoders
import probes
from featstore.remote.http import authorization

PROGRAM = Path(sys.executable).with_name("featstore")
CLIENTS, MOST_SLOWDOWN, MOST_SECONDS_FROZEN = 256, 2, 5
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def visits(url: str, goes_on: Callable[[], bool]) -> dict[str, list[float]]:
    """A browser loads the page, its results and its chart, and a client then reads a megabyte."""
    pool = urllib3.PoolManager(retries=False, headers={"Authorization": str(authorization(url))})
    links, seconds = pool.request("GET", f"{url}/v1/catalog").json()[0]["links"], defaultdict(list)

    def get(name: str, route: str) -> str:
        started, answer = time.perf_counter(), pool.request("GET", url + route)
        seconds[name].append(time.perf_counter() - started)
        assert answer.status == 200, answer.data
        return answer.data.decode("latin-1")

    while goes_on():
        get("The page", "/")
        results = get("Its newest results", f"/results/{links['entry'][-24:]}")
        get("Its chart", "/charts/" + results.partition("charts/")[2].partition('"')[0])
        get("A read of rows", f"{links['rows']}?start=0&stop=1000")
        time.sleep(0.1)
    return seconds


def during_a_sweep(store: Path, url: str) -> list[bool]:
    def idle(seconds: float) -> dict[str, list[float]]:
        end = time.monotonic() + seconds
        return visits(url, lambda: time.monotonic() < end)

    idle(1)
    before = idle(8)
    line = [PROGRAM, "probe", "--layer", "all", "--task", "upos,xpos", "--control", "--seed", "1,2"]
    with subprocess.Popen([*line, "--train-words", "20000", "--store", store], **QUIET) as sweep:
        busy = visits(url, lambda: sweep.poll() is None)
    assert sweep.returncode == 0
    met = []
    for name, seconds in busy.items():
        calm, now = np.median(before[name]), np.median(seconds)
        figure = (
            f"{name}: {1000 * calm:.1f} ms idle, and {1000 * now:.1f} ms in a sweep "
            f"({1000 * max(seconds):.0f} ms at most, of {len(seconds)})"
        )
        met.append(verdict(figure, f"{MOST_SLOWDOWN} times", bool(now <= MOST_SLOWDOWN * calm)))
    return met


def during_a_build(store: Path, url: str, server: int, model: Path, corpus: Path) -> list[bool]:
    line = [PROGRAM, "build", "--model", model.name, "--corpus", corpus, "--model-name", "wanted"]
    with subprocess.Popen([*line, "--dtype", "float32", "--store", url], **QUIET) as build:
        met = crowd(store, url, server, CLIENTS)
        overlapped = build.poll() is None
    figure = f"The build {'outlasted' if overlapped else 'ended before'} them"
    return [*met, verdict(figure, "it succeeds", build.returncode == 0)]


def once_frozen(url: str, server: int, model: Path) -> bool:
    line = [PROGRAM, "ls", "--model", model.name, "--store", url]
    subprocess.run(line, check=True, **QUIET)
    os.kill(server, signal.SIGSTOP)
    done, seconds = timed(lambda: subprocess.run(line, capture_output=True, check=True))
    is_met = seconds <= MOST_SECONDS_FROZEN and b"Going on with the cache" in done.stderr
    return verdict(f"ls, with the service frozen: {seconds:.1f} s", "5 s, with a notice", is_met)


def main() -> bool:
    arguments = parse_arguments(__doc__)
    with TemporaryDirectory() as scratch:
        store, port, corpus = Path(scratch, "store"), free_port(), arguments.corpus
        os.environ["FEATSTORE_CACHE"] = f"{scratch}/cache"
        model, url = model_folder(arguments, Path(scratch)), f"http://127.0.0.1:{port}"
        probes.run(encoders.build(store, model, corpus).features, train_words=2000)
        line = [PROGRAM, "serve", "--store", store, "--port", port, "--allow-model", model]
        with running(line, port) as server:
            met = during_a_sweep(store, url) + during_a_build(store, url, server, model, corpus)
            return all([*met, once_frozen(url, server, model)])


if __name__ == "__main__":
    sys.exit(not main())
