"""From a task's definition to a label for each row, the rows that it may use, and its metric."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from featstore.corpus.splits import scrambled
from featstore.errors import InputError, SettingError, listed
from featstore.results.entities import are_entity_tags
from featstore.results.metrics import ACCURACY, AUROC, ENTITY_F1, METRICS, Metric
from featstore.results.numbers import numbers_of
from featstore.results.tasks import Labelling, NoWordsError
from featstore.rows import Indices, Rows, as_indices
from featstore.storage.entry import OpenEntry, by_column, by_number
from featstore.storage.options import WORD
from featstore.storage.row_table import RowTable
from probes.tasks.spec import COMPARISONS, NO_VALUE, TaskSpec, column_and_sign
from probes.tasks.trees import head_rows, is_tree

NO_LABEL_CLASS = "(none)"

_MOST_NUMBERS_AS_CLASSES = {"double": 50, "int64": 2000}

_LEAST_BALANCE = 1 / 3
"""With less of the rarer class, the majority alone is right too often for accuracy to tell much."""


def chosen_rows(entry: OpenEntry, selected: Rows, spec: TaskSpec) -> Rows:
    """Each stands for one example, if it has a label."""
    chosen = where_rows(entry, selected, spec)
    if spec.pooling:
        return first_words(entry.table, spec, chosen)
    if spec.is_arc:
        return as_indices(chosen)[head_rows(entry.table)[as_indices(chosen)] >= 0]
    return chosen


def labels_of(table: RowTable, spec: TaskSpec, used: Rows, trained: RowTable) -> Labelling:
    """`trained` is the table that a probe learns from, which is another in a transfer."""
    if spec.is_structural:
        return whole_trees(table, used)
    if spec.shift is not None:
        return neighbours(table, spec.shift, target_words(trained, spec))
    if spec.has_numbers:
        return numbers_of(table, spec.columns_among(table.tasks))
    return tags(table, spec, as_indices(used))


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
    codes = np.column_stack(
        [table.label_codes(c)[0][pooled] for c in spec.columns_among(table.tasks)]
    )
    differs = np.minimum.reduceat(codes, starts) != np.maximum.reduceat(codes, starts)
    mixed = np.flatnonzero(differs.any(axis=1))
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
            f"{spec.column} holds {len(labelling.values):,} different numbers, which are too many "
            "for classes. Probe them with --metric r2, or add bins with store.add_labels."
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


def at_random(table: RowTable, real: Labelling, shares: dict[str, int], seed: int) -> Labelling:
    """Hewitt and Liang's control: one label for each word type, on the words of the real task.

    A hash of the word and the seed draws it, so it is the same for all models, layers and corpora.
    """
    codes, forms = table.forms
    hashed = partial(hashlib.blake2b, digest_size=4, salt=seed.to_bytes(16))
    hashes = b"".join(hashed(form.encode()).digest() for form in forms)
    names, edges = list(shares), np.cumsum(list(shares.values()))
    drawn = np.searchsorted(edges, np.frombuffer(hashes, "<u4") / 2**32 * edges[-1], side="right")
    return Labelling(np.where(real.codes >= 0, drawn[codes], -1).astype(np.int32), names)


def shuffled(real: Labelling, parts: Iterable[Indices], seed: int) -> Labelling:
    """The control for texts and numbers: each part keeps its labels, in a random order."""
    order = np.arange(len(real.codes))
    for number, rows in enumerate(map(real.labelled, parts)):
        order[rows] = rows[scrambled(len(rows), (2 + number << 32) + seed)]
    numbers = None if real.numbers is None else real.numbers[order]
    return Labelling(real.codes[order], real.values, numbers)


def _renamed(codes: np.ndarray, names: Sequence[str | None]) -> Labelling:
    """`names` has one for each code, and lastly one for -1."""
    values = sorted({name for name in names if name is not None})
    numbers: dict[str | None, int] = {value: number for number, value in enumerate(values)}
    return Labelling(np.array([numbers.get(name, -1) for name in names], np.int32)[codes], values)


def usual_metric(table: RowTable, labelling: Labelling, rows: Indices, *, may_rank: bool) -> Metric:
    counts = np.bincount(labelling.codes[labelling.labelled(rows)], minlength=1)
    present = [labelling.values[code] for code in np.flatnonzero(counts)]
    if are_entity_tags(present) and _are_whole_sentences(table, rows):
        return ENTITY_F1
    is_uneven = len(present) == 2 and counts[counts > 0].min() < _LEAST_BALANCE * counts.sum()
    return AUROC if is_uneven and may_rank else ACCURACY


def _are_whole_sentences(table: RowTable, rows: Indices) -> bool:
    lengths = np.diff(table.boundaries)[np.unique(table.sentence_numbers(rows))]
    return table.kind == WORD and lengths.sum() == len(rows) > len(lengths)


def require_fit(metric: Metric, table: RowTable, task: str, classes: list[str]) -> None:
    """`classes` are all that the scored rows have."""
    if metric.needs == "two classes" and len(classes) > 2:
        problem = f"needs two classes, and {task} has {len(classes):,} ({listed(classes, 5)})"
    elif metric.needs == "entities" and table.kind != WORD:
        problem = f"needs a row for each word, and these are {table.kind}s"
    elif metric.needs == "entities" and not are_entity_tags(classes):
        problem = f"needs tags such as B-PER and O, and {task} has {listed(classes, 5)}"
    else:
        return
    fitting = [name for name, each in METRICS.items() if each.needs == "classes"]
    raise SettingError(f"--metric {metric.name} {problem}. Choose from: {listed(fitting)}.")
