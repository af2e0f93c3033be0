"""From a task's definition to its words and labels."""

from dataclasses import replace

import numpy as np

from featstore.errors import InputError
from featstore.results.tasks import (
    UNSEEN,
    Labelling,
    NoWordsError,
    Task,
    make_task,
    require_labelled,
    rows_by_split,
)
from featstore.rows import Indices, Rows, as_indices
from featstore.storage.entry import OpenEntry, by_column, by_number
from probes.tasks import labelling as labels
from probes.tasks.sampling import sample
from probes.tasks.spec import TaskSpec
from probes.tasks.where import COMPARISONS, NO_VALUE, column_and_sign
from probes.trees.gold import head_rows


def load(entry: OpenEntry, selected: Rows, spec: TaskSpec, tested: OpenEntry, seed: int) -> Task:
    """Train and dev words are those of `entry`, and test words those of `tested`.

    The seed draws the training sample and the control.
    """
    corpus = entry.corpus
    targets = set() if spec.shift is None else labels.target_words(corpus, spec)

    def read(source: OpenEntry, among: Rows, *splits: str) -> tuple[Labelling, dict[str, Indices]]:
        chosen = where_rows(source, among, spec)
        narrowed = len(chosen) < source.corpus.record.words
        if spec.pooling:
            chosen = labels.first_words(source.corpus, spec, chosen)
        elif spec.is_arc:
            chosen = as_indices(chosen)[head_rows(source.corpus)[as_indices(chosen)] >= 0]
        every = rows_by_split(source.corpus, chosen)
        rows = {split: every[split] for split in splits}
        if spec.is_structural:
            found = labels.whole_trees(source.corpus, chosen)
        elif spec.shift is None:
            found = labels.tags(source.corpus, spec, np.concatenate(list(rows.values())))
        else:
            found = labels.neighbours(source.corpus, spec.shift, targets)
        require_labelled(source.corpus, spec.name, found, rows, narrowed=narrowed)
        return found, rows

    labelling, rows = read(entry, selected, "train", "dev", "test")
    shares = _shares(labelling, rows["train"])
    if spec.control:
        labelling = labels.at_random(
            corpus, labelling, shares, seed, of_sentences=bool(spec.pooling)
        )
        if len(_shares(labelling, rows["train"])) < 2:
            raise InputError(
                f"A control means nothing for {spec.name} on these words of {corpus.record.name}: "
                "with so few tags or word types it has one class. Probe it without --control."
            )
    rows["train"] = sample(corpus, rows["train"], labelling, spec, seed)
    if spec.is_structural and spec.train_words:  # The limit may have cut the last sentence.
        rows["train"] = labels.whole_trees(corpus, rows["train"]).labelled(rows["train"])
    if not len(labelling.labelled(rows["train"])):
        raise NoWordsError(
            f"A --train-fraction of {spec.train_fraction:g} leaves {corpus.record.name} no word "
            f"with a label for {spec.name}. Choose a larger one."
        )
    task = make_task(spec.name, labelling, rows)
    task = replace(task, all_train_words=sum(shares.values()), of_sentences=bool(spec.pooling))
    if spec.pooling and tested is entry and (task.test.labels == UNSEEN).all():
        raise InputError(
            f"No test sentence of {corpus.record.name} has a {spec.name} that training has. If its "
            "test labels are withheld, build with the labelled dev file as --test."
        )
    if tested is entry:
        return task
    other, rows = read(tested, tested.corpus.rows, "test")
    if spec.control:
        other = labels.at_random(
            tested.corpus, other, shares, seed, of_sentences=bool(spec.pooling)
        )
    test = other.split(rows["test"], task.classes)
    return replace(task, test=test, gold=other.names(test.rows))


def where_rows(entry: OpenEntry, rows: Rows, spec: TaskSpec) -> Rows:
    for condition, values in spec.where.items():
        column, sign = column_and_sign(condition)
        if sign in COMPARISONS:
            rows = by_number(entry, rows, column, COMPARISONS[sign], float(values[0]))
            continue
        no_label = NO_VALUE if column in entry.corpus.label_tables else None
        equal = by_column(entry, rows, column, [None if v == no_label else v for v in values])
        rows = equal if sign == "=" else np.setdiff1d(as_indices(rows), as_indices(equal), True)
    return rows


def _shares(labelling: Labelling, rows: Indices) -> dict[str, int]:
    counts = np.bincount(labelling.codes[labelling.labelled(rows)])
    return {labelling.values[code]: int(counts[code]) for code in np.flatnonzero(counts)}
