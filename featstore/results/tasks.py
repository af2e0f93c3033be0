"""A task: the labelled words of each split, and their labels as class numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from featstore.corpus.splits import SPLITS
from featstore.errors import InputError, listed
from featstore.rows import Indices, Rows, as_indices, within
from featstore.storage.row_table import Corpus

UNSEEN = -1
"""The number of a label that training lacks. No prediction equals it, so it counts as an error."""

Labels = NDArray[np.int32]


class NoWordsError(InputError):
    """A split has no word with a label, so a sweep can pass over this corpus."""


@dataclass(frozen=True)
class Split:
    rows: Indices
    labels: Labels
    unlabelled: int
    """Words left out because they have no label."""

    def part(self, places: Indices | NDArray[np.bool_]) -> "Split":
        """`places` ascend."""
        return Split(self.rows[places], self.labels[places], 0)


@dataclass(frozen=True)
class Task:
    name: str
    classes: list[str]
    """The labels of the training words only, so dev and test cannot shape the classifier."""
    train: Split
    dev: Split
    test: Split
    gold: pa.Array
    """The test words' labels as text, also those that training lacks."""
    all_train_words: int
    """The labelled words of the train split, of which `train` may be a sample."""
    of_sentences: bool = False
    """Each row is a sentence's first, and stands for all of it."""

    def has_rows_of(self, other: "Task") -> bool:
        return all(np.array_equal(getattr(self, s).rows, getattr(other, s).rows) for s in SPLITS)


class Labelling(NamedTuple):
    """For each word of a corpus, an index into the sorted `values`, or -1 for no label."""

    codes: Labels
    values: list[str]

    @classmethod
    def of_column(cls, corpus: Corpus, name: str) -> "Labelling":
        return cls(*corpus.label_tables[name].codes(name, corpus.rows))

    def labelled(self, rows: Indices) -> Indices:
        return rows[self.codes[rows] >= 0]

    def names(self, rows: Indices) -> pa.Array:
        return pa.array(self.values, pa.string()).take(self.codes[rows])

    def split(self, rows: Indices, classes: list[str]) -> Split:
        numbers = {label: number for number, label in enumerate(classes)}
        renumbered = np.array([numbers.get(value, UNSEEN) for value in self.values], np.int32)
        kept = self.labelled(rows)
        return Split(kept, renumbered[self.codes[kept]], len(rows) - len(kept))


def load_task(corpus: Corpus, name: str) -> Task:
    labelling, rows = Labelling.of_column(corpus, name), rows_by_split(corpus, corpus.rows)
    require_labelled(corpus, name, labelling, rows, narrowed=False)
    return make_task(name, labelling, rows)


def rows_by_split(corpus: Corpus, selected: Rows) -> dict[str, Indices]:
    rows = {split: as_indices(within(selected, corpus.split_rows(split))) for split in SPLITS}
    if dev_is_held_out(corpus) and len(rows["train"]):
        held = np.isin(corpus.sentence_numbers(rows["train"]), corpus.held_out)
        rows["train"], rows["dev"] = rows["train"][~held], rows["train"][held]
    return rows


def require_labelled(
    corpus: Corpus, name: str, labelling: Labelling, rows: Mapping[str, Indices], *, narrowed: bool
) -> None:
    for split, candidates in rows.items():
        if not len(labelling.labelled(candidates)):
            among = " among the selected words" if narrowed else ""
            raise NoWordsError(
                f"{corpus.record.name} has no {split} word with a label for {name}{among} (its "
                f"splits: {listed(corpus.record.splits)}). A probe needs train, dev and test words."
            )


def make_task(name: str, labelling: Labelling, rows: Mapping[str, Indices]) -> Task:
    trained = np.flatnonzero(np.bincount(labelling.codes[labelling.labelled(rows["train"])]))
    classes = [labelling.values[code] for code in trained]
    train, dev, test = (labelling.split(rows[split], classes) for split in SPLITS)
    return Task(name, classes, train, dev, test, labelling.names(test.rows), len(train.rows))


def dev_is_held_out(corpus: Corpus) -> bool:
    """Without a dev split, a tenth of the training sentences stand in for it."""
    return "dev" not in corpus.record.splits
