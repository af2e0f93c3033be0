"""Entities from BIO and BIOES tags, read as conlleval and seqeval read them."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from featstore.results.predictions import Labels
from featstore.rows import Indices

_TAG = re.compile(r"O|[BIESLU](-.+)?")
_BILOU = {"L": "E", "U": "S"}


def are_entity_tags(values: Sequence[str]) -> bool:
    """Not sizes such as S and L, which have no O and no type."""
    marked = [value for value in values if value != "O"]
    is_telling = all("-" in value for value in marked) or ("O" in values and "B" in values)
    return bool(marked) and is_telling and all(map(_TAG.fullmatch, values))


def entity_counts(
    gold: Labels, predicted: Labels, labels: Sequence[str], opens: NDArray[np.bool_]
) -> tuple[int, int, int]:
    """Gold entities, predicted ones, and those in both. `opens` marks each sentence's first row."""
    # A label that training lacks has no name on dev. It is one word that no prediction can match.
    marks = np.array([_BILOU.get(label[:1], label[:1] or "S") for label in labels])
    names = [label[2:] if label else " " for label in labels]
    types = np.unique(names, return_inverse=True)[1]
    first, second = (_entities(marks[each], types[each], opens) for each in (gold, predicted))
    _, ours, theirs = np.intersect1d(first[0], second[0], assume_unique=True, return_indices=True)
    return first.shape[1], second.shape[1], int((first[:, ours] == second[:, theirs]).all(0).sum())


def _entities(marks: NDArray[np.str_], types: Indices, opens: NDArray[np.bool_]) -> Indices:
    """The first row, last row and type of each."""
    inside = marks != "O"
    goes_on = np.roll((marks == "B") | (marks == "I"), 1) & (types == np.roll(types, 1)) & ~opens
    goes_on &= (marks == "I") | (marks == "E")
    firsts = np.flatnonzero(inside & ~goes_on)
    return np.stack([firsts, np.flatnonzero(inside & ~np.roll(goes_on, -1)), types[firsts]])
