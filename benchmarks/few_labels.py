"""The default probe against a tuned scikit-learn, on the same few training words."""

import argparse
import sys
from tempfile import TemporaryDirectory

import numpy as np
from common import print_machine, verdict
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import featstore
import probes
from featstore.features import unwrap
from probes.tasks.loading import load
from probes.tasks.spec import TaskSpec

SIZES = (50, 200, 1000, 5000)
SEEDS = (0, 1, 2)


def peer(features: featstore.Features, layer: int, size: int, seed: int) -> float:
    entry, rows = unwrap(features)
    task = load(entry, rows, TaskSpec(task="upos", train_words=size), entry, seed)
    read = entry.reader(layer).read
    scaler = StandardScaler().fit(read(task.train.rows))
    train, dev, test = (
        (scaler.transform(read(split.rows)), split.labels)
        for split in (task.train, task.dev, task.test)
    )
    fits = (LogisticRegression(C=c, max_iter=1000).fit(*train) for c in np.logspace(-4, 3, 8))
    return float(max(fits, key=lambda fit: fit.score(*dev)).score(*test))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", required=True, help="with an entry that has upos")
    parser.add_argument("--model")
    parser.add_argument("--layer", type=int, default=4)
    given, met = parser.parse_args(), []
    print_machine()
    with TemporaryDirectory() as results:
        features = featstore.open(given.store, results=results).features(given.model)
        for size in SIZES:
            ours = probes.run(features, given.layer, "upos", train_words=size, seed=SEEDS)
            theirs = np.array([peer(features, given.layer, size, seed) for seed in SEEDS])
            worst = 100 * (ours["accuracy"] - theirs).min()
            figure = f"{size:,} words: {ours['accuracy'].mean():.1%} against {theirs.mean():.1%}"
            met.append(verdict(f"{figure}, {worst:+.1f} at worst", "-1 point", worst >= -1))
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
