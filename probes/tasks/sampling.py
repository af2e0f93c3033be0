"""Nested samples of the training sentences, which follow from the corpus and the seed alone."""

import numpy as np

from featstore.corpus.splits import scrambled
from featstore.results.tasks import Labelling, rows_by_split
from featstore.rows import Indices
from featstore.storage.row_table import Corpus
from probes.tasks.spec import TaskSpec

_FIRST_STREAM = 1
"""Not the one that holds out sentences for dev."""


def sentence_ranks(corpus: Corpus, rows: Indices, seed: int) -> tuple[Indices, int]:
    """Where each training row's sentence stands in the seed's shuffle, and their number."""
    sentences = np.unique(corpus.sentence_numbers(rows_by_split(corpus, corpus.rows)["train"]))
    ranks = scrambled(len(sentences), _FIRST_STREAM + seed)
    return ranks[np.searchsorted(sentences, corpus.sentence_numbers(rows))], len(sentences)


def sample(
    corpus: Corpus, rows: Indices, labelling: Labelling, spec: TaskSpec, seed: int
) -> Indices:
    """The first sentences of that shuffle. A limit on words cuts the last of them short."""
    if spec.train_words is None and spec.train_fraction == 1:
        return rows
    ranks, sentences = sentence_ranks(corpus, rows, seed)
    order = np.argsort(ranks, kind="stable")
    labelled = np.flatnonzero(labelling.codes[rows[order]] >= 0)
    if spec.train_words is not None and spec.train_words < len(labelled):
        order = order[: labelled[spec.train_words - 1] + 1]
        sentences = int(ranks[order[-1]]) + 1
    order = order[ranks[order] < max(1, round(spec.train_fraction * sentences))]
    return np.sort(rows[order])
