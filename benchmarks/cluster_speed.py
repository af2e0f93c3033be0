"""A build and a sweep on two one-thread workers against one, start-up aside."""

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
import probes

TARGET = 1.7
RUNS = 3


def main() -> bool:
    arguments = parse_arguments(__doc__)
    builds, sweeps, rows = defaultdict(list), defaultdict(list), []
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
                    sweep = partial(probes.run, built.features, built.layers[1:], client=client)
                    sweeps[workers].append(timed(sweep)[1])
    for other in rows[1:]:
        np.testing.assert_allclose(other, rows[0], rtol=2e-3, atol=1e-7)
    for name, times in (("build", builds), (f"{len(built.layers) - 1} linear probes", sweeps)):
        for workers, seconds in times.items():
            spread = f"{median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})"
            print(f"{name} on {workers}: {spread}, {built.words / median(seconds):,.0f} words/s")
    ratio = median(builds[1]) / median(builds[2])
    return verdict(f"two workers build at {ratio:.2f}x one", f"{TARGET}x", ratio >= TARGET)


if __name__ == "__main__":
    sys.exit(not main())
