"""The direction that a stored linear probe reads. An intervention finds it here, in the store."""

from collections.abc import Sequence

import numpy as np

from featstore.errors import InputError
from featstore.results.predictions import Floats
from featstore.results.result import Weights


def weights_by_fold(weights: Weights, folds: int | None) -> list[Weights]:
    if not folds:
        return [weights]
    parts = [(*name.partition("."), each) for name, each in weights.items()]
    return [{name: w for fold, _, name, w in parts if fold == f"fold{n}"} for n in range(folds)]


def directions_of(folds: Sequence[Weights], width: int, *, are_numbers: bool) -> Floats:
    """(classes or targets, units), each of length 1. Two classes have one, toward the second."""
    if any("output.weight" not in w or w.keys() & {"hidden.weight", "query"} for w in folds):
        linear = "linear, ridge or mean-diff"
        raise InputError(f"This probe is not linear, so it has no direction. Use --probe {linear}.")
    matrix = np.array([each["output.weight"].T for each in folds], np.float64).mean(axis=0)
    if "units" in folds[0]:
        wide = np.zeros((len(matrix), width))
        wide[:, folds[0]["units"]], matrix = matrix, wide
    if not are_numbers:  # Only the differences between logits mean anything.
        matrix = matrix[1:] - matrix[0] if len(matrix) == 2 else matrix - matrix.mean(axis=0)
    if not (sizes := np.linalg.norm(matrix, axis=1, keepdims=True)).any():
        raise InputError("This probe found nothing in its layer, so it has no direction.")
    return np.asarray(matrix / np.where(sizes > 0, sizes, 1))
