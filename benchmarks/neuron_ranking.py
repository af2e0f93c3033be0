"""Ranks a stored layer's units as NeuroX does and as featstore does, on the same features."""

import argparse
import sys
from contextlib import redirect_stdout

import numpy as np
import torch
from common import neurox_probes

import featstore
import probes

PENALTY = 1e-3
SIZES = (15, 38, 77)


def neurox_ordering(vectors: np.ndarray, tags: np.ndarray, seed: int) -> list[int]:
    linear_probe = neurox_probes()
    classes, numbers = np.unique(tags, return_inverse=True)
    standard = (vectors - vectors.mean(axis=0)) / vectors.std(axis=0)
    torch.manual_seed(seed)
    with redirect_stdout(sys.stderr):
        probe = linear_probe.train_logistic_regression_probe(
            standard, numbers, PENALTY, PENALTY, batch_size=256
        )
        ordering, _ = linear_probe.get_neuron_ordering(probe, {c: n for n, c in enumerate(classes)})
    return [int(unit) for unit in ordering]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", required=True, help="with one entry, which has upos")
    parser.add_argument("--layer", type=int, default=4)
    given = parser.parse_args()
    features, layer = featstore.open(given.store).features(), given.layer
    vectors, tags = features.select(split="train").numpy(layer, "upos")
    orders = {
        "featstore": list(probes.neurons(features, layer, "upos", keep="none").ranking["unit"]),
        **{f"NeuroX, seed {seed}": neurox_ordering(vectors, tags, seed) for seed in (0, 1)},
    }
    for name, order in orders.items():
        for size in SIZES:
            shared = len(set(order[:size]) & set(orders["NeuroX, seed 0"][:size]))
            accuracy = probes.run(features, layer, "upos", units=order[:size])["accuracy"][0]
            print(f"{name}: top {size}: {accuracy:.1%}, {shared} shared with NeuroX, seed 0")


if __name__ == "__main__":
    main()
