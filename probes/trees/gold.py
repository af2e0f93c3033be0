"""A corpus's dependency trees, from its column of heads."""

import unicodedata

import numpy as np
from numpy.typing import NDArray

from featstore.errors import InputError, NotFoundError, listed
from featstore.results.tasks import Labelling
from featstore.rows import Indices
from featstore.storage.row_table import Corpus

ROOT, UNKNOWN = -1, -2

_PENN_PUNCTUATION = ("''", ",", ".", ":", "``", "-LRB-", "-RRB-")


def require_heads(corpus: Corpus, task: str, *, labelled: bool = True) -> None:
    needed = ["head", "deprel"] if task == "arc" and labelled else ["head"]
    if absent := [column for column in needed if column not in corpus.label_tables]:
        raise NotFoundError(
            f"--task {task} needs dependency trees, and {corpus.record.name} has no column "
            f"{absent[0]} (it has: {listed(corpus.label_tables)}). Build a CoNLL-U treebank, or "
            "add the column with featstore label."
        )


def head_rows(corpus: Corpus) -> Indices:
    """For each word, its head's row, or ROOT, or UNKNOWN."""
    codes, values = Labelling.of_column(corpus, "head")
    lengths = np.diff(corpus.boundaries)
    numbers = [int(text) if text.isdecimal() and len(text) < 9 else 10**9 for text in values]
    heads = np.array([*numbers, -1], np.int64)[codes]
    if len(wrong := np.flatnonzero(heads > np.repeat(lengths, lengths))):
        raise InputError(
            f"A head is a word's number from 1, or 0 for the root, but {values[codes[wrong[0]]]!r} "
            f"is neither, in {corpus.name_sentence(corpus.sentence_numbers(wrong[:1])[0])}."
        )
    rows = np.repeat(corpus.boundaries[:-1], lengths) + heads - 1
    return np.select([heads > 0, heads == 0], [rows, ROOT], UNKNOWN)


def is_tree(corpus: Corpus, heads: Indices) -> NDArray[np.bool_]:
    """For each sentence: one root, which every word leads up to."""
    tops, starts = np.where(heads < 0, np.arange(len(heads)), heads), corpus.boundaries[:-1]
    for _ in range(int(np.diff(corpus.boundaries).max()).bit_length()):
        tops = tops[tops]
    roots = np.add.reduceat((heads == ROOT).astype(np.int64), starts)
    reached: NDArray[np.bool_] = np.logical_and.reduceat(heads[tops] == ROOT, starts)
    reached &= roots == 1
    return reached


def punctuation(corpus: Corpus) -> NDArray[np.bool_]:
    """By either tag. Without tags, words of nothing but punctuation marks."""
    marked = []
    for column, tags in (("upos", ("PUNCT",)), ("xpos", _PENN_PUNCTUATION)):
        if column in corpus.label_tables:
            codes, values = Labelling.of_column(corpus, column)
            marked.append(np.array([*(value in tags for value in values), False])[codes])
    if not marked:
        codes, forms = corpus.forms
        marks = [all(unicodedata.category(c)[0] == "P" for c in form) for form in forms]
        marked.append(np.array(marks)[codes])
    return np.asarray(np.any(marked, axis=0))


def ancestry(heads: Indices) -> NDArray[np.float32]:
    """1 at (i, j) where j is i or lies above it. `heads` count within the sentence."""
    words = np.arange(len(heads))
    matrix, above = np.zeros((len(heads),) * 2, np.float32), words
    while len(words):
        matrix[words, above] = 1
        words, above = words[heads[above] >= 0], heads[above][heads[above] >= 0]
    return matrix


def measure(task: str, heads: Indices) -> NDArray[np.float32]:
    """Each word's depth, which is 0 for the root, or the edges between each two words."""
    matrix = ancestry(heads)
    sizes: NDArray[np.float32] = matrix.sum(axis=1)
    return sizes - 1 if task == "depth" else sizes[:, None] + sizes - 2 * (matrix @ matrix.T)
