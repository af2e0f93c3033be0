"""Each word's label: from a column, from a neighbour, or at random by its type."""

import hashlib
from collections.abc import Sequence

import numpy as np

from featstore.corpora.corpus import Corpus
from featstore.errors import InputError
from featstore.results.tasks import Labelling, NoWordsError
from featstore.rows import Indices
from probes.tasks.spec import TaskSpec

NO_LABEL_CLASS = "(none)"


def tags(corpus: Corpus, spec: TaskSpec, used: Indices) -> Labelling:
    """A label map must cover the tags of the `used` rows."""
    labelling = Labelling.of_column(corpus, spec.name)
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
    (codes, forms), train = corpus.forms, corpus.split_rows("train")
    counts, (least, most) = np.bincount(codes[train.start : train.stop]), spec.target_counts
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


def at_random(corpus: Corpus, real: Labelling, shares: dict[str, int]) -> Labelling:
    """Hewitt and Liang's control: one label for each word type, on the words of the real task.

    A hash of the word draws it, so it is the same for all models, layers, seeds and corpora.
    """
    codes, forms = corpus.forms
    hashes = b"".join(hashlib.blake2b(form.encode(), digest_size=4).digest() for form in forms)
    names, edges = list(shares), np.cumsum(list(shares.values()))
    drawn = np.searchsorted(edges, np.frombuffer(hashes, "<u4") / 2**32 * edges[-1], side="right")
    return Labelling(np.where(real.codes >= 0, drawn[codes], -1).astype(np.int32), names)


def _renamed(codes: np.ndarray, names: Sequence[str | None]) -> Labelling:
    """`names` has one for each code, and lastly one for -1."""
    values = sorted({name for name in names if name is not None})
    numbers: dict[str | None, int] = {value: number for number, value in enumerate(values)}
    return Labelling(np.array([numbers.get(name, -1) for name in names], np.int32)[codes], values)
