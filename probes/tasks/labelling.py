"""Each word's label: from a column, from a neighbour, or at random by its type."""

import hashlib
from collections.abc import Sequence
from functools import partial

import numpy as np

from featstore.errors import InputError, listed
from featstore.results.tasks import Labelling, NoWordsError
from featstore.rows import Indices, Rows, as_indices
from featstore.storage.row_table import Corpus
from probes.tasks.spec import TaskSpec
from probes.trees import gold

NO_LABEL_CLASS = "(none)"

_MOST_NUMBERS_AS_CLASSES = {"double": 50, "int64": 2000}


def tags(corpus: Corpus, spec: TaskSpec, used: Indices) -> Labelling:
    """A label map must cover the tags of the `used` rows."""
    labelling = _tags(corpus, spec, used)
    if spec.one_tag is None:
        return labelling
    if spec.one_tag not in labelling.values:
        raise NoWordsError(
            f"No word of {corpus.record.name} has the tag {spec.one_tag!r}. "
            f"Choose from: {listed(labelling.values)}."
        )
    names = [tag if tag == spec.one_tag else f"not {spec.one_tag}" for tag in labelling.values]
    return _renamed(labelling.codes, [*names, None])


def first_words(corpus: Corpus, spec: TaskSpec, rows: Rows) -> Indices:
    """Those of `rows` that begin a sentence, whose label must be the same throughout."""
    codes, starts = Labelling.of_column(corpus, spec.name).codes, corpus.boundaries[:-1]
    if len(
        mixed := np.flatnonzero(
            np.minimum.reduceat(codes, starts) != np.maximum.reduceat(codes, starts)
        )
    ):
        raise InputError(
            f"--pooling needs one label for a sentence, and {spec.name} differs within "
            f"{corpus.name_sentence(mixed[0])}. Leave it out to probe words."
        )
    return np.intersect1d(starts, as_indices(rows), assume_unique=True)


def whole_trees(corpus: Corpus, rows: Rows) -> Labelling:
    """One label, for the words of each sentence that is a tree and lies wholly among `rows`."""
    lengths = np.diff(corpus.boundaries)
    is_whole = np.bincount(corpus.sentence_numbers(rows), minlength=len(lengths)) == lengths
    usable = is_whole & gold.is_tree(corpus, gold.head_rows(corpus))
    return Labelling(np.repeat(usable.astype(np.int32) - 1, lengths), ["tree"])


def _tags(corpus: Corpus, spec: TaskSpec, used: Indices) -> Labelling:
    labelling = Labelling.of_column(corpus, spec.column)
    kind = str(corpus.column(spec.column, range(0)).type)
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
        spec.label_map.require(present, f"{spec.name} in {corpus.record.name}")
        names = [spec.label_map.classes.get(value) for value in labelling.values]
    if spec.missing == "class" and NO_LABEL_CLASS in names:
        raise InputError(
            f"{spec.name} has the label {NO_LABEL_CLASS}, which --missing class would give to the "
            "words without one. Rename it with --label-map."
        )
    return _renamed(labelling.codes, [*names, NO_LABEL_CLASS if spec.missing == "class" else None])


def target_words(corpus: Corpus, spec: TaskSpec) -> set[str]:
    """Counted over the whole training split, so that no sample or selection changes them."""
    (codes, forms), train = corpus.forms, as_indices(corpus.split_rows("train"))
    counts, (least, most) = np.bincount(codes[train]), spec.target_counts
    targets = {forms[code] for code in np.flatnonzero((least <= counts) & (counts <= most))}
    if not targets:
        raise NoWordsError(
            f"{corpus.record.name} has no word that occurs {least:,} to {most:,} times in train, "
            f"so {spec.name} has no targets. Choose other --target-counts."
        )
    return targets


def neighbours(corpus: Corpus, shift: int, targets: set[str]) -> Labelling:
    """The word `shift` places on in the same sentence, where that is a target."""
    codes, forms = corpus.forms
    places, lengths = np.arange(len(codes)) + shift, np.diff(corpus.boundaries)
    first, stop = (np.repeat(e, lengths) for e in (corpus.boundaries[:-1], corpus.boundaries[1:]))
    shifted = np.where((first <= places) & (places < stop), codes.take(places, mode="clip"), -1)
    return _renamed(shifted, [*(form if form in targets else None for form in forms), None])


def at_random(
    corpus: Corpus, real: Labelling, shares: dict[str, int], seed: int, *, of_sentences: bool
) -> Labelling:
    """Hewitt and Liang's control: one label for each word type, on the words of the real task.

    A hash of the word and the seed draws it, so it is the same for all models, layers and corpora.
    For a label per sentence, the type is the whole text.
    """
    codes, forms = corpus.forms
    if of_sentences:
        forms = [" ".join(words) for group in corpus.scan_forms() for words in group]
        codes = corpus.sentence_numbers(corpus.rows).astype(np.int32)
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
