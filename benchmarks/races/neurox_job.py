"""NeuroX from a model to a table of accuracies, as a program of its own.

Its folder has words.txt, a file of labels for each task, and each word's split.
"""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from common import neurox_probes
from neurox.data import loader
from neurox.data.extraction.transformers_extractor import extract_representations


def accuracies(model: str, device: str, folder: Path) -> dict[str, list[float]]:
    probes, text, stored = neurox_probes(), str(folder / "words.txt"), str(folder / "out.hdf5")
    from neurox.interpretation import utils

    vars(np)["int"] = int  # NeuroX still uses this alias.
    extract_representations(model, text, stored, device, aggregation="average", output_type="hdf5")
    activations, layers = loader.load_activations(stored)
    splits, table, vectors = np.load(folder / "splits.npy"), {}, None
    train, test = splits == "train", splits == "test"
    for labels in sorted(folder.glob("*.labels")):
        tokens = loader.load_data(text, str(labels), activations, sys.maxsize)
        if vectors is None:  # Once, as they are the same for every task.
            vectors, _, _ = utils.create_tensors(tokens, activations, "none")
        _, tags = np.unique(np.concatenate(tokens["target"]), return_inverse=True)
        table[labels.stem] = []
        for layer in np.split(vectors, int(layers), axis=1):
            known = np.unique(tags[train])
            numbers = np.where(np.isin(tags, known), np.searchsorted(known, tags), len(known))
            probe = probes.train_logistic_regression_probe(layer[train], numbers[train], 0, 0)
            scores = probes.evaluate_probe(probe, layer[test], numbers[test])
            table[labels.stem].append(float(scores["__OVERALL__"]))
    return table


def main() -> None:
    with redirect_stdout(sys.stderr):
        found = accuracies(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
    print(json.dumps(found))
