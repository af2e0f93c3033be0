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
    builds, products, rows = defaultdict(list), defaultdict(list), []
    with TemporaryDirectory() as folder, cluster(1) as (one, *_), cluster(2) as (two, *_):
        model, clients = model_folder(arguments, Path(folder)), {1: one, 2: two}
        for workers, client in clients.items():  # So that each worker has imported all it needs.
            words = {split: [["a", "b"]] for split in ("train", "dev", "test")}
            encoders.build(Path(folder, f"warm-{workers}"), model, words, client=client)
        for _ in range(RUNS):
            for workers, client in clients.items():
                with TemporaryDirectory() as store:
                    # Reading the corpus is start-up too. Layer 0 alone brings it into the store.
                    build = partial(encoders.build, store, model, arguments.corpus, device="cpu")
                    build(layers=[0], untrained=True, seed=1)
                    built, seconds = timed(partial(build, client=client))
                    builds[workers].append(seconds)
                    rows.append(built.features.layer(built.layers[-1])[::97].compute())
                products[workers].append(sum(client.run(gigaflops).values()))
    for other in rows[1:]:
        np.testing.assert_allclose(other, rows[0], rtol=2e-3, atol=1e-7)
    for workers, seconds in builds.items():
        spread = f"{median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"
        print(f"{workers}: {spread}, {built.words / median(seconds):,.0f} words/s")
    most = median(products[2]) / median(products[1])
    print(
        f"two workers multiply at: {most:.2f}x the {median(products[1]):.0f} GFLOP/s of one"
    )
    ratio = median(builds[1]) / median(builds[2])
    return verdict(f"two workers build at {ratio:.2f}x one", f"{TARGET}x", ratio >= TARGET)


if __name__ == "__main__":
    sys.exit(not main())
