"""A task: the labelled rows of each split, with their labels as class numbers, and a metric."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from featstore.corpus.splits import SPLITS
from featstore.errors import InputError, listed
from featstore.results.metrics import ACCURACY, Labels, Metric, Predictions
from featstore.rows import Indices, Rows, as_indices, within
from featstore.storage.records import Record
from featstore.storage.row_table import RowTable

UNSEEN = -1
"""The number of a label that training lacks. No prediction equals it, so it counts as an error."""


class NoWordsError(InputError):
    """A split has no word with a label, so a sweep can pass over this corpus."""


@dataclass(frozen=True)
class LabelledRows:
    rows: Indices
    labels: Labels
    unlabelled: int
    """Words left out because they have no label."""

    def part(self, places: Indices | NDArray[np.bool_]) -> "LabelledRows":
        """`places` ascend."""
        return LabelledRows(self.rows[places], self.labels[places], 0)


@dataclass(frozen=True)
class Task:
    name: str
    classes: list[str]
    """The labels of the training words only, so dev and test cannot shape the classifier."""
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

    def dev_score(self, predicted: Labels) -> float:
        gold = np.where(self.dev.labels == UNSEEN, len(self.classes), self.dev.labels)
        return self.metric.score(Predictions(self.dev.rows, gold, predicted, [*self.classes, ""]))

    def predictions(self, predicted: Labels | pa.Array) -> pa.Table:
        """As a result keeps them, from a class number or a label for each test row."""
        if isinstance(predicted, np.ndarray):
            predicted = pa.array(self.classes, pa.string()).take(predicted)
        return pa.table({"row": self.test.rows, "label": self.gold, "predicted": predicted})

    def has_rows_of(self, other: "Task") -> bool:
        return all(np.array_equal(getattr(self, s).rows, getattr(other, s).rows) for s in SPLITS)


class Labelling(NamedTuple):
    """For each word of a corpus, an index into the sorted `values`, or -1 for no label."""

    codes: Labels
    values: list[str]

    @classmethod
    def of_column(cls, table: RowTable, name: str) -> "Labelling":
        return cls(*table.label_codes(name))

    def labelled(self, rows: Indices) -> Indices:
        return rows[self.codes[rows] >= 0]

    def names(self, rows: Indices) -> pa.Array:
        return pa.array(self.values, pa.string()).take(self.codes[rows])

    def split(self, rows: Indices, classes: list[str]) -> LabelledRows:
        numbers = {label: number for number, label in enumerate(classes)}
        renumbered = np.array([numbers.get(value, UNSEEN) for value in self.values], np.int32)
        kept = self.labelled(rows)
        return LabelledRows(kept, renumbered[self.codes[kept]], len(rows) - len(kept))


class Splitter(ABC):
    """Says which rows train a probe, which choose among its weights, and which test it."""

    @abstractmethod
    def split(self, table: RowTable, selected: Rows) -> dict[str, Indices]:
        """The ascending rows of train, dev and test."""

    @abstractmethod
    def key(self, table: RowTable) -> Record:
        """For a result's key. It changes whenever the splits would."""


class StoredSplits(Splitter):
    """The corpus's own."""

    def split(self, table: RowTable, selected: Rows) -> dict[str, Indices]:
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


def make_task(name: str, labelling: Labelling, rows: Mapping[str, Indices]) -> Task:
    trained = np.flatnonzero(np.bincount(labelling.codes[labelling.labelled(rows["train"])]))
    classes = [labelling.values[code] for code in trained]
    train, dev, test = (labelling.split(rows[split], classes) for split in SPLITS)
    return Task(name, classes, train, dev, test, labelling.names(test.rows), len(train.rows))


def dev_is_held_out(table: RowTable) -> bool:
    """Without a dev split, a tenth of the training sentences stand in for it."""
    return "dev" not in table.splits
