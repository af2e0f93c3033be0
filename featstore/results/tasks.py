"""A task: the labelled rows of each split, with their classes or numbers, and a metric."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from featstore.corpus.splits import SPLITS
from featstore.errors import InputError, listed
from featstore.results.metrics import ACCURACY, Metric
from featstore.results.predictions import Floats, Guesses, Labels, Predictions, number_lists
from featstore.rows import Indices, Rows, as_indices, within
from featstore.storage.records import Record
from featstore.storage.row_table import RowTable

UNSEEN = -1
"""The number of a label that training lacks. No prediction equals it, so it counts as an error."""

Fold = dict[str, Indices]
"""The ascending rows of train, dev and test."""


class NoWordsError(InputError):
    """A split has no word with a label, so a sweep can pass over this corpus."""


@dataclass(frozen=True)
class LabelledRows:
    rows: Indices
    labels: NDArray[Any]
    """A class number for each, or numbers of shape (rows, targets)."""
    unlabelled: int
    """Words left out because they have no label."""
    sentences: Indices | None = None
    """Of each, where the metric or the estimator needs them."""

    def part(self, places: Indices | NDArray[np.bool_]) -> "LabelledRows":
        """`places` ascend."""
        sentences = None if self.sentences is None else self.sentences[places]
        return LabelledRows(self.rows[places], self.labels[places], 0, sentences)


@dataclass(frozen=True)
class Task:
    name: str
    classes: list[str]
    """The labels of the training words only, so dev and test cannot shape the classifier.

    Folds share those of all their rows. For numbers, the names of their columns.
    """
    train: LabelledRows
    dev: LabelledRows
    test: LabelledRows
    gold: pa.Array
    """The test words' labels as text, also those that training lacks."""
    all_train_words: int
    """The labelled words of the train split, of which `train` may be a sample."""
    of_sentences: bool = False
    """Each row stands for a whole text: it is that text's only row, or its first."""
    metric: Metric = ACCURACY
    folds: tuple["Task", ...] = ()
    """Of a cross-validation. `test` then has the test rows of all, and `train` is the first's."""
    refits: bool = False
    """Once dev has chosen the penalty, its rows are trained on too."""
    groups: Indices | None = None
    """Of the test rows."""
    tokens: tuple[Indices, Indices] | None = None
    """For attention: the rows that it reads, and where each sentence's begin among them."""
    warnings: tuple[str, ...] = ()

    @property
    def has_numbers(self) -> bool:
        return self.train.labels.ndim == 2

    @property
    def parts(self) -> tuple["Task", ...]:
        """What is trained, one probe each."""
        return self.folds or (self,)

    @property
    def seen(self) -> LabelledRows:
        """What the final probe learns from."""
        if not self.refits:
            return self.train
        rows = np.concatenate([self.train.rows, self.dev.rows])
        order, labels = np.argsort(rows), np.concatenate([self.train.labels, self.dev.labels])
        return LabelledRows(rows[order], labels[order], 0)

    def guesses(self, outputs: NDArray[Any]) -> Guesses:
        return Guesses.of(outputs, are_numbers=self.has_numbers)

    def dev_score(self, guesses: Guesses) -> float:
        """0 for every choice where dev is too small to have a score. The loss then decides."""
        dev, labels = self.dev, [*self.classes, ""]
        gold = dev.labels if self.has_numbers else dev.labels % len(labels)
        more = guesses.log_odds, self._positive(dev), dev.sentences
        score = self.metric.score(Predictions(dev.rows, gold, guesses.predicted, labels, *more))
        return 0.0 if np.isnan(score) else score

    def _positive(self, part: LabelledRows) -> NDArray[np.bool_] | None:
        return None if self.has_numbers or len(self.classes) != 2 else part.labels == 1

    def predictions(self, guesses: Guesses | pa.Array) -> pa.Table:
        """As a result keeps them, from guesses or a label for each test row."""
        test, odds, predicted = self.test, None, guesses
        if isinstance(guesses, Guesses):
            odds, predicted = guesses.log_odds, guesses.predicted
            names = pa.array(self.classes, pa.string())
            predicted = number_lists(predicted) if self.has_numbers else names.take(predicted)
        folds = np.zeros(len(test.rows), np.int32)
        for number, fold in enumerate(self.folds):
            folds[np.searchsorted(test.rows, fold.test.rows)] = number
        columns = {"row": test.rows, "label": self.gold, "predicted": predicted, "log_odds": odds}
        is_ranked = odds is not None and not (test.labels == UNSEEN).any()
        columns["positive"] = self._positive(test) if is_ranked else None
        columns |= {"sentence": test.sentences, "group": self.groups}
        columns["fold"] = folds if self.folds else None
        return pa.table({name: each for name, each in columns.items() if each is not None})

    def has_rows_of(self, other: "Task") -> bool:
        kinds = ((len(each.folds), each.refits) for each in (self, other))
        return len(set(kinds)) == 1 and all(
            np.array_equal(getattr(a, split).rows, getattr(b, split).rows)
            for a, b in zip(self.parts, other.parts, strict=True)
            for split in SPLITS
        )


class Labelling(NamedTuple):
    """For each word of a corpus, an index into the sorted `values`, or -1 for no label."""

    codes: Labels
    values: list[str]
    numbers: Floats | None = None
    """(rows, targets). The values are then the targets' names, and a code is 0 or -1."""

    @classmethod
    def of_column(cls, table: RowTable, name: str) -> "Labelling":
        return cls(*table.label_codes(name))

    def labelled(self, rows: Indices) -> Indices:
        return rows[self.codes[rows] >= 0]

    def names(self, rows: Indices) -> pa.Array:
        if self.numbers is not None:
            return number_lists(self.numbers[rows])
        return pa.array(self.values, pa.string()).take(self.codes[rows])

    def classes_in(self, rows: Indices) -> list[str]:
        if self.numbers is not None:
            return self.values
        return [
            self.values[n] for n in np.flatnonzero(np.bincount(self.codes[self.labelled(rows)]))
        ]

    def split(self, rows: Indices, classes: list[str]) -> LabelledRows:
        numbers = {label: number for number, label in enumerate(classes)}
        renumbered = np.array([numbers.get(value, UNSEEN) for value in self.values], np.int32)
        kept = self.labelled(rows)
        labels = renumbered[self.codes[kept]] if self.numbers is None else self.numbers[kept]
        return LabelledRows(kept, labels, len(rows) - len(kept))


class Splitter(ABC):
    """Says which rows train a probe, which choose among its weights, and which test it."""

    @abstractmethod
    def split(self, table: RowTable, selected: Rows) -> Fold: ...

    def folds(self, table: RowTable, selected: Rows, strata: Labels, seed: int) -> list[Fold]:
        """`strata` has a class for each row of the table, or -1 where it has no label."""
        return [self.split(table, selected)]

    @abstractmethod
    def key(self, table: RowTable) -> Record:
        """For a result's key. It changes whenever the splits would."""


class StoredSplits(Splitter):
    """The corpus's own."""

    def split(self, table: RowTable, selected: Rows) -> Fold:
        rows = {split: as_indices(within(selected, table.split_rows(split))) for split in SPLITS}
        if dev_is_held_out(table) and len(rows["train"]):
            held = np.isin(table.sentence_numbers(rows["train"]), table.held_out)
            rows["train"], rows["dev"] = rows["train"][~held], rows["train"][held]
        return rows

    def key(self, table: RowTable) -> Record:
        return table.splits_key


STORED_SPLITS: Splitter = StoredSplits()


def load_task(table: RowTable, name: str) -> Task:
    labelling, rows = Labelling.of_column(table, name), STORED_SPLITS.split(table, table.rows)
    require_labelled(table, name, labelling, rows, narrowed=False)
    return make_task(name, labelling, rows)


def require_labelled(
    table: RowTable, name: str, labelling: Labelling, rows: Mapping[str, Indices], *, narrowed: bool
) -> None:
    for split, candidates in rows.items():
        if not len(labelling.labelled(candidates)):
            among = f" among the selected {table.kind}s" if narrowed else ""
            raise NoWordsError(
                f"{table.name} has no {split} {table.kind} with a label for {name}{among} (its "
                f"splits: {listed(table.splits)}). A probe needs train, dev and test {table.kind}s."
            )


def make_task(
    name: str, labelling: Labelling, rows: Fold, classes: list[str] | None = None
) -> Task:
    classes = classes or labelling.classes_in(rows["train"])
    train, dev, test = (labelling.split(rows[split], classes) for split in SPLITS)
    return Task(name, classes, train, dev, test, labelling.names(test.rows), len(train.rows))


def dev_is_held_out(table: RowTable) -> bool:
    """Without a dev split, a tenth of the training sentences stand in for it."""
    return "dev" not in table.splits
