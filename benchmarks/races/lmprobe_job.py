"""lmprobe from a model to an accuracy for each block, as a program of its own.

`sweep` is its call for this job. `pooled` keeps only last tokens, which is its fastest way.
"""

import json
import os
import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd

BATCH = 64


def accuracies(way: str, model: str, device: str, folder: Path) -> list[float]:
    os.environ["LMPROBE_CACHE_DIR"] = str(folder / way)
    from lmprobe import Probe, UnifiedCache

    table = pd.read_csv(folder / "table.csv")
    by_length = table.sort_values("text", key=lambda texts: texts.str.len())
    shared = {"device": device, "batch_size": BATCH}
    settings = {"random_state": 0, "preprocessing": "standard", "normalize_layers": False}
    if way == "sweep":
        train, test = (by_length[by_length["split"] == split] for split in ("train", "test"))
        sides = (list(train["text"][train["label"] == label]) for label in (1, 0))
        swept = Probe.sweep_layers(model, *sides, layers="all", **shared, **settings)
        return list(swept.score(list(test["text"]), list(test["label"])).values())
    cache = UnifiedCache(model, layers="all", compute_perplexity=False, **shared)
    cache.warmup(list(by_length["text"]))
    vectors = cache.get_activations(list(table["text"]))[0].numpy()
    vectors = vectors.reshape(len(table), len(cache.layer_indices), -1)
    np.save(folder / "middle.npy", vectors[:, vectors.shape[1] // 2])
    (train, test), labels = (table["split"] == s for s in ("train", "test")), table["label"].values
    return [
        Probe(**settings)
        .fit_from_activations(layer[train], labels[train])
        .score_from_activations(layer[test], labels[test])
        for layer in vectors.swapaxes(0, 1)
    ]


def main() -> None:
    with redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
        found = accuracies(*sys.argv[1:4], Path(sys.argv[4]))
    print(json.dumps(found))
