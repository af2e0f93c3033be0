"""From a task's definition to its words and labels."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from featstore.corpus.splits import scrambled
from featstore.errors import InputError, listed
from featstore.results.metrics import METRICS, TREE_METRICS, Metric
from featstore.results.tasks import (
    STORED_SPLITS,
    UNSEEN,
    Labelling,
    NoWordsError,
    Splitter,
    Task,
    make_task,
    require_labelled,
)
from featstore.rows import Indices, Rows, as_indices
from featstore.storage.entry import OpenEntry, by_column, by_number
from featstore.storage.options import WORD
from featstore.storage.row_table import RowTable
from probes.tasks.spec import COMPARISONS, NO_VALUE, TaskSpec, column_and_sign
from probes.tasks.trees import TreeTask, head_rows, is_tree

NO_LABEL_CLASS = "(none)"

_MOST_NUMBERS_AS_CLASSES = {"double": 50, "int64": 2000}
_FIRST_STREAM = 1
"""Of the shuffles that samples come from. Not the one that holds out sentences for dev."""


def metric_of(spec: TaskSpec) -> Metric:
    return TREE_METRICS[spec.task] if spec.is_structural else METRICS[spec.metric]


def load(
    entry: OpenEntry,
    selected: Rows,
    spec: TaskSpec,
    tested: OpenEntry,
    seed: int,
    splitter: Splitter = STORED_SPLITS,
) -> Task:
    """Train and dev words are those of `entry`, and test words those of `tested`.

    The seed draws the training sample and the control.
    """
    table = entry.table
    of_sentences = bool(spec.pooling) or table.kind == "text"
    targets = set() if spec.shift is None else target_words(table, spec)

    def read(source: OpenEntry, among: Rows, *splits: str) -> tuple[Labelling, dict[str, Indices]]:
        chosen = where_rows(source, among, spec)
        narrowed = len(chosen) < len(source.table)
        if spec.pooling:
            chosen = first_words(source.table, spec, chosen)
        elif spec.is_arc:
            chosen = as_indices(chosen)[head_rows(source.table)[as_indices(chosen)] >= 0]
        every = splitter.split(source.table, chosen)
        rows = {split: every[split] for split in splits}
        if spec.is_structural:
            found = whole_trees(source.table, chosen)
        elif spec.shift is None:
            found = tags(source.table, spec, np.concatenate(list(rows.values())))
        else:
            found = neighbours(source.table, spec.shift, targets)
        require_labelled(source.table, spec.task, found, rows, narrowed=narrowed)
        return found, rows

    labelling, rows = read(entry, selected, "train", "dev", "test")
    shares = _shares(labelling, rows["train"])
    if spec.control:
        labelling = at_random(table, labelling, shares, seed, of_sentences=of_sentences)
        if len(_shares(labelling, rows["train"])) < 2:
            raise InputError(
                f"A control means nothing for {spec.task} on these words of {table.name}: "
                "with so few tags or word types it has one class. Probe it without --control."
            )
    rows["train"] = _sample(table, rows["train"], labelling, spec, seed, splitter)
    if spec.is_structural and spec.train_words:  # The limit may have cut the last sentence.
        rows["train"] = whole_trees(table, rows["train"]).labelled(rows["train"])
    if not len(labelling.labelled(rows["train"])):
        raise NoWordsError(
            f"A --train-fraction of {spec.train_fraction:g} leaves {table.name} no {table.kind} "
            f"with a label for {spec.task}. Choose a larger one."
        )
    task = make_task(spec.task, labelling, rows)
    task = replace(task, all_train_words=sum(shares.values()), of_sentences=of_sentences)
    task = replace(task, metric=metric_of(spec))
    if spec.is_structural:
        return TreeTask(**vars(task), table=table)
    if of_sentences and tested is entry and (task.test.labels == UNSEEN).all():
        raise InputError(
            f"No test sentence of {table.name} has a {spec.task} that training has. If its "
            "test labels are withheld, build with the labelled dev file as --test."
        )
    if tested is entry:
        return task
    other, rows = read(tested, tested.table.rows, "test")
    if spec.control:
        other = at_random(tested.table, other, shares, seed, of_sentences=of_sentences)
    test = other.split(rows["test"], task.classes)
    return replace(task, test=test, gold=other.names(test.rows))


def where_rows(entry: OpenEntry, rows: Rows, spec: TaskSpec) -> Rows:
    for condition, values in spec.where:
        column, sign = column_and_sign(condition)
        if sign in COMPARISONS:
            rows = by_number(entry, rows, column, COMPARISONS[sign], float(values[0]))
            continue
        no_label = NO_VALUE if column in entry.table.label_tables else None
        equal = by_column(entry, rows, column, [None if v == no_label else v for v in values])
        rows = equal if sign == "=" else np.setdiff1d(as_indices(rows), as_indices(equal), True)
    return rows


def _shares(labelling: Labelling, rows: Indices) -> dict[str, int]:
    counts = np.bincount(labelling.codes[labelling.labelled(rows)])
    return {labelling.values[code]: int(counts[code]) for code in np.flatnonzero(counts)}


def tags(table: RowTable, spec: TaskSpec, used: Indices) -> Labelling:
    """A label map must cover the tags of the `used` rows."""
    labelling = _tags(table, spec, used)
    if spec.one_tag is None:
        return labelling
    if spec.one_tag not in labelling.values:
        raise NoWordsError(
            f"No {table.kind} of {table.name} has the tag {spec.one_tag!r}. "
            f"Choose from: {listed(labelling.values)}."
        )
    names = [tag if tag == spec.one_tag else f"not {spec.one_tag}" for tag in labelling.values]
    return _renamed(labelling.codes, [*names, None])


def first_words(table: RowTable, spec: TaskSpec, rows: Rows) -> Indices:
    """A row for each sentence among `rows`, whose label must be the same throughout.

    Words are pooled whole, if the first is chosen. Of tokens, the chosen ones are pooled.
    """
    pooled = as_indices(table.rows if table.kind == WORD else rows)
    sentences, starts = np.unique(table.sentence_numbers(pooled), return_index=True)
    codes = Labelling.of_column(table, spec.task).codes[pooled]
    mixed = np.flatnonzero(np.minimum.reduceat(codes, starts) != np.maximum.reduceat(codes, starts))
    if len(mixed):
        raise InputError(
            f"--pooling needs one label for a sentence, and {spec.task} differs within "
            f"{table.name_sentence(sentences[mixed[0]])}. Leave it out to probe {table.kind}s."
        )
    return np.intersect1d(pooled[starts], as_indices(rows), assume_unique=True)


def whole_trees(table: RowTable, rows: Rows) -> Labelling:
    """One label, for the words of each sentence that is a tree and lies wholly among `rows`."""
    lengths = np.diff(table.boundaries)
    is_whole = np.bincount(table.sentence_numbers(rows), minlength=len(lengths)) == lengths
    usable = is_whole & is_tree(table, head_rows(table))
    return Labelling(np.repeat(usable.astype(np.int32) - 1, lengths), ["tree"])


def _tags(table: RowTable, spec: TaskSpec, used: Indices) -> Labelling:
    labelling = Labelling.of_column(table, spec.column)
    kind = str(table.column(spec.column, range(0)).type)
    if len(labelling.values) > _MOST_NUMBERS_AS_CLASSES.get(kind, np.inf):
        raise InputError(
            f"{spec.column} holds {len(labelling.values):,} different numbers, and a probe "
            "predicts classes. Put them in bins, and add those with store.add_labels."
        )
    if not spec.label_map and spec.missing != "class":
        return labelling  # In the column's own order, which for numbers is not that of text.
    names: list[str | None] = list(labelling.values)
    if spec.label_map:
        present = {labelling.values[code] for code in np.unique(labelling.codes[used]) if code >= 0}
        spec.label_map.require(present, f"{spec.task} in {table.name}")
        names = [spec.label_map.classes.get(value) for value in labelling.values]
    if spec.missing == "class" and NO_LABEL_CLASS in names:
        raise InputError(
            f"{spec.task} has the label {NO_LABEL_CLASS}, which --missing class would give to the "
            "words without one. Rename it with --label-map."
        )
    return _renamed(labelling.codes, [*names, NO_LABEL_CLASS if spec.missing == "class" else None])


def target_words(table: RowTable, spec: TaskSpec) -> set[str]:
    """Counted over the whole training split, so that no sample or selection changes them."""
    (codes, forms), train = table.forms, as_indices(table.split_rows("train"))
    counts, (least, most) = np.bincount(codes[train]), spec.target_counts
    targets = {forms[code] for code in np.flatnonzero((least <= counts) & (counts <= most))}
    if not targets:
        raise NoWordsError(
            f"{table.name} has no word that occurs {least:,} to {most:,} times in train, "
            f"so {spec.task} has no targets. Choose other --target-counts."
        )
    return targets


def neighbours(table: RowTable, shift: int, targets: set[str]) -> Labelling:
    """The word `shift` places on in the same sentence, where that is a target."""
    codes, forms = table.forms
    places, lengths = np.arange(len(codes)) + shift, np.diff(table.boundaries)
    first, stop = (np.repeat(e, lengths) for e in (table.boundaries[:-1], table.boundaries[1:]))
    shifted = np.where((first <= places) & (places < stop), codes.take(places, mode="clip"), -1)
    return _renamed(shifted, [*(form if form in targets else None for form in forms), None])


def at_random(
    table: RowTable, real: Labelling, shares: dict[str, int], seed: int, *, of_sentences: bool
) -> Labelling:
    """Hewitt and Liang's control: one label for each word type, on the words of the real task.

    A hash of the word and the seed draws it, so it is the same for all models, layers and corpora.
    For a label per sentence, the type is the whole text.
    """
    forms: Iterable[str]
    if of_sentences:
        forms = map(" ".join, chain.from_iterable(table.corpus.scan_forms()))
        codes = table.sentence_numbers(table.rows).astype(np.int32)
    else:
        codes, forms = table.forms
    hashed = partial(hashlib.blake2b, digest_size=4, salt=seed.to_bytes(16))
    hashes = b"".join(hashed(form.encode()).digest() for form in forms)
    names, edges = list(shares), np.cumsum(list(shares.values()))
    drawn = np.searchsorted(edges, np.frombuffer(hashes, "<u4") / 2**32 * edges[-1], side="right")
    return Labelling(np.where(real.codes >= 0, drawn[codes], -1).astype(np.int32), names)


def _renamed(codes: np.ndarray, names: Sequence[str | None]) -> Labelling:
    """`names` has one for each code, and lastly one for -1."""
    values = sorted({name for name in names if name is not None})
    numbers: dict[str | None, int] = {value: number for number, value in enumerate(values)}
    return Labelling(np.array([numbers.get(name, -1) for name in names], np.int32)[codes], values)


def sentence_ranks(
    table: RowTable, rows: Indices, seed: int, splitter: Splitter
) -> tuple[Indices, int]:
    """Where each training row's sentence stands in the seed's shuffle, and their number."""
    sentences = np.unique(table.sentence_numbers(splitter.split(table, table.rows)["train"]))
    ranks = scrambled(len(sentences), _FIRST_STREAM + seed)
    return ranks[np.searchsorted(sentences, table.sentence_numbers(rows))], len(sentences)


def _sample(
    table: RowTable,
    rows: Indices,
    labelling: Labelling,
    spec: TaskSpec,
    seed: int,
    splitter: Splitter,
) -> Indices:
    """The first sentences of that shuffle, so samples are nested. --train-words cuts the last."""
    if spec.train_words is None and spec.train_fraction == 1:
        return rows
    ranks, sentences = sentence_ranks(table, rows, seed, splitter)
    order = np.argsort(ranks, kind="stable")
    labelled = np.flatnonzero(labelling.codes[rows[order]] >= 0)
    if spec.train_words is not None and spec.train_words < len(labelled):
        order = order[: labelled[spec.train_words - 1] + 1]
        sentences = int(ranks[order[-1]]) + 1
    order = order[ranks[order] < max(1, round(spec.train_fraction * sentences))]
    return np.sort(rows[order])
