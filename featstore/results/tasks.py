"""A task: the labelled words of each split, and their labels as class numbers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from featstore.corpora.corpus import Corpus
from featstore.corpora.splitting import SPLITS, hold_out
from featstore.errors import InputError, listed
from featstore.rows import Indices, Rows, as_indices, within

UNSEEN = -1
"""The number of a label that training lacks. No prediction equals it, so it counts as an error."""

Labels = NDArray[np.int32]


@dataclass(frozen=True)
class Split:
    rows: Indices
    labels: Labels
    unlabelled: int
    """Words left out because they have no label."""


@dataclass(frozen=True)
class Task:
    name: str
    classes: list[str]
    """The labels of the training words only, so dev and test cannot shape the classifier."""
    train: Split
    dev: Split
    test: Split

    def has_rows_of(self, other: "Task") -> bool:
        return all(np.array_equal(getattr(self, s).rows, getattr(other, s).rows) for s in SPLITS)


def load_task(corpus: Corpus, selected: Rows, name: str) -> Task:
    rows = {split: as_indices(within(selected, corpus.split_rows(split))) for split in SPLITS}
    if dev_is_held_out(corpus) and len(rows["train"]):
        sentences = corpus.sentences_over(corpus.split_rows("train"))
        held = np.isin(corpus.sentence_numbers(rows["train"]), hold_out(as_indices(sentences)))
        rows["train"], rows["dev"] = rows["train"][~held], rows["train"][held]
    codes, values = corpus.label_tables[name].codes(name, corpus.rows)
    labelled = {split: rows[split][codes[rows[split]] >= 0] for split in SPLITS}
    for split in SPLITS:
        if not len(labelled[split]):
            among = "" if len(selected) == corpus.record.words else " among the selected words"
            raise InputError(
                f"{corpus.record.name} has no {split} word with a label for {name}{among} (its "
                f"splits: {listed(corpus.record.splits)}). A probe needs train, dev and test words."
            )
    trained = np.flatnonzero(np.bincount(codes[labelled["train"]]))
    numbers = np.full(len(values), UNSEEN, np.int32)
    numbers[trained] = np.arange(len(trained))
    train, dev, test = (
        Split(labelled[s], numbers[codes[labelled[s]]], len(rows[s]) - len(labelled[s]))
        for s in SPLITS
    )
    return Task(name, [values[code] for code in trained], train, dev, test)


def dev_is_held_out(corpus: Corpus) -> bool:
    """Without a dev split, a tenth of the training sentences stand in for it."""
    return "dev" not in corpus.record.splits
