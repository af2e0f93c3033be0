"""From a task's definition to its rows and labels, in each split or fold."""

from dataclasses import replace

import numpy as np

from featstore.corpus.splits import SPLITS, scrambled
from featstore.errors import InputError, SettingError
from featstore.results.metrics import ACCURACY, METRICS, R2, TREE_METRICS, Metric
from featstore.results.numbers import holds_numbers
from featstore.results.predictions import Labels
from featstore.results.tasks import (
    STORED_SPLITS,
    UNSEEN,
    Fold,
    LabelledRows,
    Labelling,
    NoWordsError,
    Splitter,
    Task,
    make_task,
    require_labelled,
)
from featstore.rows import Indices, Rows, as_indices
from featstore.storage.entry import OpenEntry
from featstore.storage.options import WORD
from featstore.storage.row_table import RowTable
from probes.tasks.inputs import pooled_rows
from probes.tasks.labels import (
    at_random,
    chosen_rows,
    labels_of,
    require_fit,
    shuffled,
    usual_metric,
    whole_trees,
)
from probes.tasks.spec import ATTENTION, TaskSpec
from probes.tasks.splitters import GroupedSplits, splitter_of
from probes.tasks.trees import TreeTask

_FIRST_STREAM = 1
"""Of the shuffles that samples come from. Not the one that holds out sentences for dev."""
_BINS = 5
"""Of numbers, so that each fold has low ones and high ones."""


def metric_of(spec: TaskSpec) -> Metric:
    return TREE_METRICS[spec.task] if spec.is_structural else METRICS[spec.metric or ACCURACY.name]


def with_metric(entry: OpenEntry, selected: Rows, spec: TaskSpec) -> TaskSpec:
    """The one that was given, or else the one that suits the labels."""
    table, name = entry.table, spec.metric
    columns = [] if spec.tree or spec.shift is not None else spec.columns_among(table.tasks)
    if name is None and columns:
        is_plain = not spec.changed().keys() & {"label_map", "one_tag", "missing"}
        if columns[1:] or (is_plain and holds_numbers(table, columns[0])):
            return replace(spec, metric=R2.name)
        rows = as_indices(chosen_rows(entry, selected, spec))
        splits = STORED_SPLITS.split(table, rows)
        labelling = labels_of(table, spec, np.concatenate(list(splits.values())), table)
        has_both = all(labelling.classes_in(splits[split])[1:] for split in ("train", "test"))
        # Coarse tags are set beside their fine ones, so they keep that metric.
        is_coarse = spec.label_map and table.kind == WORD and not spec.pooling
        may_rank = bool(has_both or spec.cv or spec.group) and not is_coarse
        name = usual_metric(table, labelling, rows, may_rank=may_rank).name
    if bool(columns[1:]) > spec.has_numbers or spec.has_numbers > bool(columns):
        kind = "several numbers" if columns else "classes"
        raise SettingError(f"{spec.task} is a task of {kind}, which --metric {name} does not fit.")
    return replace(spec, metric=None if name == ACCURACY.name else name)


def load(
    entry: OpenEntry,
    selected: Rows,
    spec: TaskSpec,
    tested: OpenEntry,
    seed: int,
    splitter: Splitter = STORED_SPLITS,
) -> Task:
    """Train and dev words are those of `entry`, and test words those of `tested`.

    The seed draws the folds, the training sample and the control.
    """
    return _Loader(entry, selected, spec, seed, splitter_of(spec, splitter)).task(tested)


class _Loader:
    def __init__(
        self, entry: OpenEntry, selected: Rows, spec: TaskSpec, seed: int, splitter: Splitter
    ) -> None:
        self._entry, self._table, self._selected = entry, entry.table, selected
        self._spec, self._seed, self._splitter = spec, seed, splitter
        self._of_sentences = bool(spec.pooling) or entry.table.kind == "text"
        chosen = chosen_rows(entry, selected, spec)
        self._labelling = self._labels(entry.table, chosen, splitter.split(entry.table, chosen))
        self._folds = splitter.folds(entry.table, chosen, _strata(self._labelling), seed)
        self._unlabelled = len(chosen) - len(self._labelling.labelled(as_indices(chosen)))
        narrowed = bool(spec.where) or len(selected) < len(entry.table)
        for fold in self._folds:
            require_labelled(entry.table, spec.task, self._labelling, fold, narrowed=narrowed)
        self._shares = _shares(self._labelling, self._folds[0]["train"])

    def _labels(self, table: RowTable, chosen: Rows, used: Fold) -> Labelling:
        rows = chosen if self._spec.is_structural else np.concatenate(list(used.values()))
        return labels_of(table, self._spec, rows, self._table)

    def task(self, tested: OpenEntry) -> Task:
        spec, table, folds = self._spec, self._table, self._folds
        tests = [fold["test"] for fold in folds]
        own = self._control(table, self._labelling, tests if spec.cv else [*folds[0].values()])
        classes = own.classes_in(np.concatenate(tests)) if spec.cv else None
        tasks = [self._of_fold(own, fold, classes) for fold in folds]
        if spec.is_structural:
            return TreeTask(**vars(tasks[0]), table=table)
        if self._of_sentences and tested is self._entry and (tasks[0].test.labels == UNSEEN).all():
            raise InputError(
                f"No test sentence of {table.name} has a {spec.task} that training has. If its "
                "test labels are withheld, build with the labelled dev file as --test."
            )
        if tested is not self._entry:
            own, tests = self._elsewhere(tested)

        def tested_on(task: Task, rows: Indices) -> Task:
            test = self._with_sentences(tested.table, own.split(rows, task.classes))
            return replace(task, test=test, gold=own.names(test.rows))

        tasks = list(map(tested_on, tasks, tests))
        self._require_scores(tested.table, tasks, own.classes_in(np.concatenate(tests)))
        whole = tested_on(tasks[0], np.sort(np.concatenate(tests))) if spec.cv else tasks[0]
        return self._finished(whole, tasks, tested)

    def _control(self, table: RowTable, real: Labelling, parts: list[Indices]) -> Labelling:
        if not self._spec.control:
            return real
        if self._of_sentences or self._spec.has_numbers:
            return shuffled(real, parts, self._seed)
        drawn = at_random(table, real, self._shares, self._seed)
        if table is self._table and len(_shares(drawn, self._folds[0]["train"])) < 2:
            raise InputError(
                f"A control means nothing for {self._spec.task} on these words of {table.name}: "
                "with so few tags or word types it has one class. Probe it without --control."
            )
        return drawn

    def _of_fold(self, labelling: Labelling, fold: Fold, classes: list[str] | None) -> Task:
        spec, table = self._spec, self._table
        train = _sample(table, fold["train"], labelling, spec, self._seed, self._splitter)
        if spec.is_structural and spec.train_words:  # The limit may have cut the last sentence.
            train = whole_trees(table, train).labelled(train)
        if not len(labelling.labelled(train)):
            raise NoWordsError(
                f"A --train-fraction of {spec.train_fraction:g} leaves {table.name} no "
                f"{table.kind} with a label for {spec.task}. Choose a larger one."
            )
        if spec.cv and not spec.has_numbers and len(found := labelling.classes_in(train)) < 2:
            raise InputError(
                f"A fold of {table.name} has only the {spec.task} {found[0]!r} to train on. Give "
                f"more examples of each class{', in more groups' * bool(spec.group)}."
            )
        task = make_task(spec.task, labelling, fold | {"train": train}, classes)
        return replace(
            task,
            train=self._with_sentences(table, task.train),
            dev=self._with_sentences(table, task.dev),
            all_train_words=sum(self._shares.values()),
            of_sentences=self._of_sentences,
            metric=metric_of(spec),
            refits=bool(spec.cv) and not spec.is_sampled,
            tokens=self._tokens() if spec.pooling == ATTENTION else None,
        )

    def _tokens(self) -> tuple[Indices, Indices]:
        some = pooled_rows(self._entry, self._spec, self._selected)
        rows = as_indices(self._table.rows) if some is None else some
        return rows, np.searchsorted(rows, self._table.boundaries)

    def _with_sentences(self, table: RowTable, part: LabelledRows) -> LabelledRows:
        is_needed = metric_of(self._spec).needs == "entities" or self._spec.pooling == ATTENTION
        return replace(part, sentences=table.sentence_numbers(part.rows)) if is_needed else part

    def _elsewhere(self, tested: OpenEntry) -> tuple[Labelling, list[Indices]]:
        """The other corpus's labels, and each fold's test rows there."""
        spec, table, splitter = self._spec, tested.table, self._splitter
        chosen = chosen_rows(tested, table.rows, spec)
        tests = [splitter.split(table, chosen)["test"]]
        labelling = self._labels(table, chosen, {"test": tests[0]})
        if isinstance(splitter, GroupedSplits) and len(rows := labelling.labelled(tests[0])):
            tests = splitter.elsewhere(self._table, self._folds, table, rows, _strata(labelling))
        for rows in tests:
            require_labelled(table, spec.task, labelling, {"test": rows}, narrowed=bool(spec.where))
        return self._control(table, labelling, tests), tests

    def _require_scores(self, table: RowTable, tasks: list[Task], tested: list[str]) -> None:
        metric, name = tasks[0].metric, self._spec.task
        require_fit(metric, table, name, sorted({*tasks[0].classes, *tested}))
        for number, task in enumerate(tasks, 1):
            parts = {"test": task.test} | ({} if task.has_numbers else {"training": task.train})
            for split, part in parts.items() if metric.needs in ("two classes", "numbers") else ():
                if not np.ptp(part.labels, axis=0).all():
                    fold = f" of fold {number}" * bool(self._spec.cv)
                    raise InputError(
                        f"All {split} rows{fold} of {table.name} have the same {name}, so there is "
                        f"no {metric.title}. Give more examples{' or fewer folds' * bool(fold)}"
                        f"{'' if task.has_numbers else ', or --metric accuracy'}."
                    )

    def _finished(self, whole: Task, tasks: list[Task], tested: OpenEntry) -> Task:
        spec, splitter, table = self._spec, self._splitter, tested.table
        if not isinstance(splitter, GroupedSplits):
            return whole
        if tested is self._entry:
            whole = replace(whole, test=replace(whole.test, unlabelled=self._unlabelled))
        if splitter.has_column(table):
            whole = replace(whole, groups=splitter.values(table, whole.test.rows))
        own = STORED_SPLITS.split(self._table, self._table.rows)
        if not spec.cv and not all(np.isin(self._folds[0][s], own[s]).all() for s in SPLITS):
            parted = f"The splits of {self._table.name} share values of {spec.group}"
            whole = replace(whole, warnings=(f"{parted}, so it is split anew by those, 80/10/10.",))
        return replace(whole, folds=tuple(tasks)) if spec.cv else whole


def _strata(labelling: Labelling) -> Labels:
    if labelling.numbers is None or not (is_labelled := labelling.codes >= 0).any():
        return labelling.codes
    first = labelling.numbers[:, 0]
    edges = np.quantile(first[is_labelled], np.arange(1, _BINS) / _BINS)
    return np.where(is_labelled, np.searchsorted(edges, first), -1).astype(np.int32)


def _shares(labelling: Labelling, rows: Indices) -> dict[str, int]:
    counts = np.bincount(labelling.codes[labelling.labelled(rows)])
    return {labelling.values[code]: int(counts[code]) for code in np.flatnonzero(counts)}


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
    if not spec.is_sampled:
        return rows
    ranks, sentences = sentence_ranks(table, rows, seed, splitter)
    order = np.argsort(ranks, kind="stable")
    labelled = np.flatnonzero(labelling.codes[rows[order]] >= 0)
    if spec.train_words is not None and spec.train_words < len(labelled):
        order = order[: labelled[spec.train_words - 1] + 1]
        sentences = int(ranks[order[-1]]) + 1
    order = order[ranks[order] < max(1, round(spec.train_fraction * sentences))]
    return np.sort(rows[order])
