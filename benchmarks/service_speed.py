"""The service on loopback: cold and warm scans, and many clients at once. Linux only."""

import json
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import urllib3
from common import model_folder, parse_arguments, timed, verdict

import encoders
import featstore
from featstore.remote.http import authorization

LAYER = 1
RUNS = 9
CLIENTS, SECONDS = 32, 60
LEAST_COLD_SPEED, MOST_WARM_TIME, MOST_GROWTH = 0.5, 1.2, 0.1

NGINX = """
daemon off; master_process off; pid {folder}/nginx.pid; events {{}}
http {{ access_log off; sendfile on; server {{ listen 127.0.0.1:{port}; root {root}; }} }}
"""


@contextmanager
def running(line: list[object], port: int) -> Iterator[int]:
    with subprocess.Popen(
        list(map(str, line)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            retries = urllib3.Retry(50, backoff_factor=0.1, backoff_max=0.2)
            urllib3.request("GET", f"http://127.0.0.1:{port}/", retries=retries)
            yield process.pid
        finally:
            process.kill()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def static_servers(root: Path, folder: Path, stack: ExitStack) -> dict[str, str]:
    port = free_port()
    line = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", root, port]
    stack.enter_context(running(line, port))
    servers = {"http.server": f"http://127.0.0.1:{port}"}
    if nginx := shutil.which("nginx"):
        settings, port = folder / "nginx.conf", free_port()
        settings.write_text(NGINX.format(folder=folder, port=port, root=root))
        stack.enter_context(running([nginx, "-e", "stderr", "-c", settings], port))
        servers["nginx"] = f"http://127.0.0.1:{port}"
    return servers


def download(url: str, names: list[str], folder: Path | None) -> None:
    """Four files at a time, as the cache fetches its blocks."""

    def fetch(name: str) -> None:
        answer = urllib3.request("GET", f"{url}/{name}", preload_content=False)
        assert answer.status == 200
        with (folder / Path(name).name if folder else Path(os.devnull)).open("wb") as file:
            file.writelines(answer.stream(1 << 20))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fetch, names))


def scan(store: str | Path) -> None:
    """Opens the store, and has every value of the layer in memory as float32, block by block."""
    featstore.open(store).features().layer(LAYER).max().compute()


def medians(
    ways: dict[str, Callable[[], object]], before: Callable[[str], None]
) -> dict[str, float]:
    """The ways take turns, so that each meets the same noise."""
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(RUNS + 1):
        for name, way in ways.items():
            before(name)
            seconds[name].append(timed(way)[1])
    return {name: statistics.median(each[1:]) for name, each in seconds.items()}


def status(process: int, file: str, field: str) -> int:
    return int(Path(f"/proc/{process}/{file}").read_text().partition(f"{field}:")[2].split()[0])


def compare_scans(store: Path, url: str, server: int, folder: Path) -> list[bool]:
    (layer,) = featstore.open(store).info()["layers"]
    root = Path(layer["path"]).parent
    files = (p for p in root.rglob("*") if p.match("part-*.h5") or p.match("c.*"))
    names, copies = [str(path.relative_to(root)) for path in files], folder / "copies"

    def before(way: str) -> None:
        shutil.rmtree(copies, ignore_errors=True)
        copies.mkdir()
        if way == "cold scan":
            shutil.rmtree(os.environ["FEATSTORE_CACHE"], ignore_errors=True)

    ways = {"local scan": lambda: scan(store), "cold scan": lambda: scan(url)}
    ways["warm scan"] = lambda: scan(url)
    with ExitStack() as stack:
        for name, address in static_servers(root, folder, stack).items():
            ways[f"{name}, to files"] = lambda at=address: download(at, names, copies)
            ways[f"{name}, discarded"] = lambda at=address: download(at, names, None)
        seconds = medians(ways, before)
    for name, taken in seconds.items():
        print(f"  {name:<24}{taken:6.3f} s {layer['bytes'] / taken / 1e6:6.0f} MB/s")
    read = status(server, "io", "rchar")
    scan(url)
    read = status(server, "io", "rchar") - read
    best = min(taken for name, taken in seconds.items() if "to files" in name)
    cold, both = (each / seconds["cold scan"] for each in (best, best + seconds["local scan"]))
    print(f"Cold: {both:.2f} of the speed of the best download and a local scan after it")
    warm = seconds["warm scan"] / seconds["local scan"]
    return [
        verdict(f"Cold: {cold:.2f} of the best download's speed", "0.5", cold >= LEAST_COLD_SPEED),
        verdict(f"Warm: {warm:.2f} times a local scan", "1.2", warm <= MOST_WARM_TIME),
        verdict(f"Warm: the service read {read:,} bytes", "no chunk", read < 50_000),
    ]


def crowd(store: Path, url: str, server: int, count: int = CLIENTS) -> list[bool]:
    """Each client asks for random rows, without retries, and compares every byte."""
    login = {"Authorization": str(authorization(url))}
    row, *_ = json.loads(urllib3.request("GET", f"{url}/v1/catalog", headers=login).data)
    truth = (
        featstore.open(store)
        .features(row["model"])
        .layer(row["layer"])
        .astype(row["dtype"])
        .compute()
    )
    most, deadline = (8 << 20) // truth[0].nbytes, time.monotonic() + SECONDS

    def client(seed: int) -> list[bool]:
        chance, right = random.Random(seed), []
        pool = urllib3.PoolManager(retries=False, headers=login)
        while time.monotonic() < deadline:
            start = chance.randrange(len(truth))
            stop = min(start + chance.choice([20, most // 8, most]), len(truth))
            try:
                answer = pool.request("GET", f"{url}{row['links']['rows']}?{start=}&{stop=}")
                right.append(answer.data == truth[start:stop].tobytes())
            except urllib3.exceptions.HTTPError:
                right.append(False)
        return right

    with ThreadPoolExecutor(count) as pool:
        clients, memory = pool.map(client, range(count)), []
        while time.monotonic() < deadline:
            memory.append(status(server, "status", "VmRSS") / 1000)
            time.sleep(0.2)
        right = [each for answers in clients for each in answers]
    _, early, *_, late = map(np.median, np.array_split(memory, 6))
    return [
        verdict(f"{count} clients: {right.count(False)} of {len(right):,} failed", "0", all(right)),
        verdict(
            f"Its memory: {early:.0f} MB in seconds 10-20, {late:.0f} MB in the last ten, "
            f"{max(memory):.0f} MB at most",
            "growth under 10%",
            late < (1 + MOST_GROWTH) * early,
        ),
    ]


def main() -> bool:
    arguments, met = parse_arguments(__doc__), []
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["FEATSTORE_CACHE"] = str(folder / "cache")
        model = model_folder(arguments, folder)
        for format in ("hdf5", "zarr"):
            store, port = folder / format, free_port()
            encoders.build(store, model, arguments.corpus, layers=[LAYER], format=format)
            line = [Path(sys.executable).with_name("featstore"), "serve", "--store", store]
            print(format)
            with running([*line, "--port", port], port) as server:
                url = f"http://127.0.0.1:{port}"
                met += compare_scans(store, url, server, folder) + crowd(store, url, server)
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
