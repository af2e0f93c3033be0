"""A build on two one-thread workers against one, start-up aside."""

import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from common import model_folder, parse_arguments, timed, verdict
from dask_processes import cluster

import encoders

TARGET = 1.7
RUNS = 3
THREE_WORDS = {split: [[split]] for split in ("train", "dev", "test")}
"""Their build is all start-up: checking the workers, and loading the model on each."""


def gigaflops() -> float:
    """Two virtual cores may be one real one, and then no work can double."""
    import time

    import torch

    square, started, done = torch.ones(1000, 1000), time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < 3:
        square @ square
        done += 1
    return 2 * done / seconds


def main() -> bool:
    arguments = parse_arguments(__doc__)
    builds, starts, products, rows = defaultdict(list), defaultdict(list), defaultdict(list), []
    with TemporaryDirectory() as folder, cluster(1) as (one, *_), cluster(2) as (two, *_):
        model, clients = model_folder(arguments, Path(folder)), {1: one, 2: two}
        for workers, client in clients.items():  # So that each worker has imported all it needs.
            encoders.build(Path(folder, f"warm-{workers}"), model, THREE_WORDS, client=client)
        for _ in range(RUNS):
            for workers, client in clients.items():
                with TemporaryDirectory() as store:
                    build = partial(encoders.build, store, model, device="cpu")
                    starts[workers].append(timed(partial(build, THREE_WORDS, client=client))[1])
                    # Layer 0 alone brings the corpus into the store.
                    build(arguments.corpus, layers=[0], untrained=True, seed=1)
                    built, seconds = timed(partial(build, arguments.corpus, client=client))
                    builds[workers].append(seconds)
                    rows.append(built.features.layer(built.layers[-1])[::97].compute())
                products[workers].append(sum(client.run(gigaflops).values()))
    for other in rows[1:]:
        np.testing.assert_allclose(other, rows[0], rtol=2e-3, atol=1e-7)
    net = {workers: median(builds[workers]) - median(starts[workers]) for workers in builds}
    for workers, seconds in builds.items():
        print(
            f"{workers}: {median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f}), "
            f"{median(starts[workers]):.1f} s of it start-up, then "
            f"{built.words / net[workers]:,.0f} words/s; {median(products[workers]):.0f} GFLOP/s"
        )
    print(f"with start-up: {median(builds[1]) / median(builds[2]):.2f}x")
    ratio = net[1] / net[2]
    return verdict(f"two workers build at {ratio:.2f}x one", f"{TARGET}x", ratio >= TARGET)


if __name__ == "__main__":
    sys.exit(not main())
