"""Every layer in five folds with a tuned penalty, against the same loop in scikit-learn."""

import argparse
import sys
import time
import warnings
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import torch  # noqa: F401 - neither side's time includes its imports
from common import print_machine, verdict
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import featstore
import probes

FOLDS = 5
TARGET = 10
MOST_BEHIND = 0.005


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", required=True, help="with text rows of two classes")
    parser.add_argument("--model")
    parser.add_argument("--corpus")
    parser.add_argument("--task", default="label")
    parser.add_argument("--group")
    given = parser.parse_args()
    print_machine()
    warnings.simplefilter("ignore", FutureWarning)
    with TemporaryDirectory() as results:
        store = featstore.open(given.store, results=results)
        features = store.features(given.model, given.corpus, rows="text")
        started = time.perf_counter()
        rows = probes.run(features, None, given.task, cv=FOLDS, group=given.group, metric="auroc")
        ours = time.perf_counter() - started
        folds = PredefinedSplit(probes.load(store, rows["id"][0]).predictions()["fold"])
    arrays = [features.numpy(layer, given.task) for layer in features.layers]
    peer = make_pipeline(StandardScaler(), LogisticRegressionCV(scoring="roc_auc", max_iter=1000))
    started = time.perf_counter()
    # A process for each core. With its default of threads, it can take many times as long.
    loop = partial(cross_val_score, peer, cv=folds, scoring="roc_auc", n_jobs=-1)
    scores = [loop(x, y).mean() for x, y in arrays]
    theirs = time.perf_counter() - started
    gaps = rows["score"] - np.array(scores)
    times = f"{len(rows)} layers: {ours:.1f} s against {theirs:.1f} s, {theirs / ours:.1f}x"
    areas = f"mean AUROC {rows['score'].mean():.4f} against {np.mean(scores):.4f}"
    areas += f", by layer {gaps.min():+.4f} to {gaps.max():+.4f}"
    is_fast = verdict(times, f"{TARGET}x", theirs >= TARGET * ours)
    return verdict(areas, f"{-MOST_BEHIND} at worst", gaps.mean() >= -MOST_BEHIND) and is_fast


if __name__ == "__main__":
    sys.exit(not main())
