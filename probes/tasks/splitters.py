"""Splits that keep groups of rows together: a single one, or the folds of a cross-validation."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featstore.corpus.splits import SPLITS, linked, scrambled
from featstore.errors import InputError, NotFoundError
from featstore.results.predictions import Labels
from featstore.results.tasks import STORED_SPLITS, Fold, Splitter
from featstore.rows import Indices, Rows, as_indices
from featstore.storage.records import Record
from featstore.storage.row_table import RowTable
from probes.tasks.spec import TaskSpec

_SINGLE_SHARES = (0.8, 0.1, 0.1)
_DEV_SHARES = (0.8, 0.2)
"""Of a fold's training rows."""
_ENOUGH_DOCUMENTS = 10
_FIRST_STREAM = 1 << 32
"""Far from those that draw samples."""


def splitter_of(spec: TaskSpec, usual: Splitter = STORED_SPLITS) -> Splitter:
    return GroupedSplits(spec.group, spec.cv) if spec.group or spec.cv else usual


@dataclass(frozen=True)
class GroupedSplits(Splitter):
    """Near copies always stay together, as they do in a corpus's automatic split."""

    column: str | None
    count: int | None
    """Of folds. None is a single split, which is the corpus's own if that parts no group."""

    def key(self, table: RowTable) -> Record:
        return table.splits_key  # The task's own key has the rest.

    def split(self, table: RowTable, selected: Rows) -> Fold:
        """Any row may be trained on."""
        return dict.fromkeys(SPLITS, as_indices(selected))

    def folds(self, table: RowTable, selected: Rows, strata: Labels, seed: int) -> list[Fold]:
        rows = as_indices(selected)
        if not len(rows := rows[strata[rows] >= 0]):
            return [self.split(table, rows)]
        groups, own = self.groups(table, rows), strata[rows]
        if self.count is None:
            return [self._single(table, rows, groups, own)]
        self._require(table, groups, self.count, f"{self.count} folds")
        numbers, folds = _deal(groups, own, [1] * self.count, seed), []
        for number in range(self.count):
            rest = np.flatnonzero(numbers != number)
            self._require(table, groups[rest], 2, "training and dev rows within a fold")
            is_dev = _deal(groups[rest], own[rest], _DEV_SHARES, seed) == 1
            parts = rest[~is_dev], rest[is_dev], numbers == number
            folds.append({split: rows[part] for split, part in zip(SPLITS, parts, strict=True)})
        return folds

    def _single(self, table: RowTable, rows: Indices, groups: Indices, strata: Labels) -> Fold:
        stored, given = STORED_SPLITS.split(table, rows), self.values(table, rows)
        held = [np.unique(given[np.searchsorted(rows, stored[split])]) for split in SPLITS]
        if all(map(len, held)) and len(np.unique(np.concatenate(held))) == sum(map(len, held)):
            return stored
        self._require(table, groups, len(SPLITS), "train, dev and test")
        numbers = _deal(groups, strata, _SINGLE_SHARES, 0)
        return {split: rows[numbers == number] for number, split in enumerate(SPLITS)}

    def _require(self, table: RowTable, groups: Indices, least: int, purpose: str) -> None:
        if (count := len(np.unique(groups))) < least:
            what = f"groups by {self.column}" if self.column else "different texts"
            raise InputError(
                f"{table.name} has only {count} {what} for {purpose}, once near copies are put "
                f"together. Give {'fewer folds, or ' * bool(self.count)}more of them."
            )

    def has_column(self, table: RowTable) -> bool:
        """A corpus that is only tested on need not have it."""
        with suppress(NotFoundError):
            return bool(self.column) and table.column(str(self.column), range(0)) is not None
        return False

    def names(self, table: RowTable, rows: Indices) -> pa.Array:
        names = table.column(str(self.column), rows).cast(pa.string()).combine_chunks()
        if names.null_count:
            row = rows[pc.index(names.is_null(), True).as_py()]
            sentence = table.name_sentence(table.sentence_numbers(np.array([row]))[0])
            raise InputError(f"--group {self.column} has no value in {sentence}. Fill it in.")
        return names

    def values(self, table: RowTable, rows: Indices) -> Indices:
        return np.asarray(self.names(table, rows).dictionary_encode().indices, np.int64)

    def groups(self, table: RowTable, rows: Indices) -> Indices:
        """For each row, the number of those that must stay with it."""
        numbers, corpus = table.sentence_numbers(rows), table.corpus
        sentences, firsts, places = np.unique(numbers, return_index=True, return_inverse=True)
        if self.column:
            values = self.values(table, rows)
            if (values != values[firsts][places]).any():
                return values  # As by lemma, which parts sentences on purpose.
        else:
            values = table.column("document", rows).to_numpy()
            is_enough = len(np.unique(values)) >= max(_ENOUGH_DOCUMENTS, 2 * (self.count or 1))
            values = values if is_enough else numbers
        own, copies = (
            np.unique(x, return_inverse=True)[1] for x in (values[firsts], corpus.copies[sentences])
        )
        # A short sentence ties no documents together, unless it is the whole example.
        lengths = np.diff(corpus.boundaries)[sentences] + 100 * (len(sentences) == len(rows))
        return linked(own, copies, lengths)[places]

    def elsewhere(
        self, source: RowTable, folds: list[Fold], table: RowTable, rows: Indices, strata: Labels
    ) -> list[Indices]:
        """Each fold's test rows in another corpus. No probe meets a group that it has seen."""
        has_groups = self.has_column(table)
        own = self if has_groups else GroupedSplits(None, self.count)
        if self.count:
            groups = own.groups(table, rows)
            own._require(table, groups, self.count, f"{self.count} folds")
            numbers = _deal(groups, strata[rows], [1] * self.count, 0)
        else:
            numbers = np.isin(rows, as_indices(table.split_rows("test"))) - 1
        if has_groups:
            names = self.names(table, rows)
            seen = [(-1, fold[split]) for fold in folds[:1] for split in ("train", "dev")]
            for number, part in [*seen, *((n, fold["test"]) for n, fold in enumerate(folds))]:
                numbers[np.asarray(pc.is_in(names, self.names(source, part)))] = number
        return [rows[numbers == number] for number in range(len(folds))]


def _deal(groups: Indices, strata: Labels, shares: Sequence[float], seed: int) -> Indices:
    """Each row's part. The largest group first, each goes where its classes are shortest."""
    groups, kinds = (np.unique(each, return_inverse=True)[1] for each in (groups, strata))
    sizes, totals, weights = np.bincount(groups), np.bincount(kinds), 1 / np.array(shares, float)
    pairs, counts = np.unique(groups * len(totals) + kinds, return_counts=True)
    edges = np.searchsorted(pairs, np.arange(len(sizes) + 1) * len(totals))
    classes = pairs % len(totals)
    amounts, size_shares = counts / totals[classes], sizes / len(groups)
    loads, filled = np.zeros((len(totals), len(weights))), np.zeros(len(weights))
    order = scrambled(len(sizes), _FIRST_STREAM + seed)
    parts = np.empty(len(sizes), np.int64)
    for done, group in enumerate(order[np.argsort(-sizes[order], kind="stable")]):
        own = slice(edges[group], edges[group + 1])
        # What the group adds to the squares of each part's shares, by class and in all.
        added = amounts[own] @ (2 * loads[classes[own]] + amounts[own, None])
        added += len(totals) * size_shares[group] * (2 * filled + size_shares[group])
        empty = np.flatnonzero(filled == 0)
        part = empty[0] if len(empty) >= len(sizes) - done else (added * weights).argmin()
        loads[classes[own], part] += amounts[own]
        parts[group], filled[part] = part, filled[part] + size_shares[group]
    return parts[groups]
