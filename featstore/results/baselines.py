"""What can be predicted without any model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from featstore.results.predictions import Floats, Guesses, Labels
from featstore.results.tasks import LabelledRows, Task
from featstore.rows import Indices
from featstore.storage.entry import OpenEntry
from featstore.storage.row_table import RowTable

_SLICE = 1 << 18

_PENALTIES = (100, 10, 1, 0.1)
_MOST_TEXTS = 50_000
_MOST_WORDS = 50_000
_LENGTH_BINS = 10
_WORD = r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\u3040-\u30ff\u4e00-\u9fff]+|[^\w\s]"

Encode = Callable[[Sequence[str]], Any]
"""From texts to a matrix with a row for each."""


class Memorised(NamedTuple):
    """For each test word, what the training words of the same type say."""

    commonest: Labels
    tags: Indices
    """How many distinct ones they have: 0 for an unseen word, and more than 1 if ambiguous."""


class Baselines(NamedTuple):
    guesses: dict[str, Guesses]
    """For the test rows, by the name of their score."""
    tags: Indices
    """As `Memorised` has them. -1 where a row is no word, or has no tag."""


def baselines_of(
    task: Task, trained: OpenEntry, tested: OpenEntry, *, plain: bool = False
) -> Baselines:
    """The task's training rows are those of `trained`, and its test rows those of `tested`.

    `plain` leaves out those that take a fit of their own.
    """
    folds = [_of_fold(fold, trained, tested, plain) for fold in task.parts]
    rows = [fold.test.rows for fold in task.parts]
    guesses = {n: Guesses.joined([f.guesses[n] for f in folds], rows) for n in folds[0].guesses}
    return Baselines(
        guesses, Guesses.joined([Guesses(fold.tags) for fold in folds], rows).predicted
    )


def _of_fold(task: Task, trained: OpenEntry, tested: OpenEntry, plain: bool) -> Baselines:
    train, test = task.seen, task.test
    majority, _ = _by_type(task, *(np.zeros(len(each.rows), np.int32) for each in (train, test)))
    found = {"majority_baseline": majority, "baseline": majority}
    if not plain and (task.of_sentences or trained.table.kind == "span"):
        found |= text_baselines(task, trained.table, tested.table)
    if task.of_sentences:  # No word of it counts as seen, or as unseen.
        return Baselines(found, np.full_like(test.rows, -1))
    (forms, known), (test_forms, test_known) = trained.table.forms, tested.table.forms
    places = pc.index_in(pa.array(test_known, pa.string()), pa.array(known, pa.string()))
    as_in_training = places.fill_null(len(known)).to_numpy()
    types = forms[train.rows], as_in_training[test_forms[test.rows]]
    found["baseline"], tags = _by_type(task, *types)
    if trained.plan().vocabulary_table:  # With all unknown words as one.
        ids = trained.column("vocabulary_id", train.rows).to_numpy()
        test_ids = tested.column("vocabulary_id", test.rows).to_numpy()
        found["vocabulary_baseline"], _ = _by_type(task, ids, test_ids)
    return Baselines(found, tags)


def _by_type(task: Task, types: Labels, test_types: Labels) -> tuple[Guesses, Indices]:
    labels = task.seen.labels
    if task.has_numbers:
        means = np.column_stack([_mean_by_type(types, each, test_types) for each in labels.T])
        return Guesses(means), np.full(len(test_types), -1)
    commonest, tags = memorise(types, labels, test_types)
    # Two classes are ranked by the type's share of the second.
    shares = _mean_by_type(types, labels, test_types) if len(task.classes) == 2 else None
    return Guesses(commonest, shares), tags


def _mean_by_type(types: Labels, values: NDArray[Any], test_types: Labels) -> Floats:
    counts, sums = (np.bincount(types, w, test_types.max() + 1) for w in (None, values))
    means: Floats = np.where(counts > 0, sums / counts.clip(min=1), values.mean())
    return means[test_types]


def memorise(types: Labels, labels: Labels, test_types: Labels) -> Memorised:
    """An unseen type gets the commonest tag of all.

    A tie goes to the tag that is commoner overall, and then to the first in alphabetical order.
    """
    overall = np.bincount(labels)
    # In slices, so that memory follows the number of distinct pairs and not of words.
    pairs: Indices = np.empty(0, np.int64)
    counts: NDArray[np.number] = np.empty(0)
    for start in range(0, len(types), _SLICE):
        span = slice(start, start + _SLICE)
        new = types[span].astype(np.int64) * len(overall) + labels[span]
        pairs, places = np.unique(np.concatenate([pairs, new]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([counts, np.ones(len(new))]))
    words, tags = np.divmod(pairs, len(overall))
    order = np.lexsort((tags, -overall[tags], -counts, words))
    seen, first = np.unique(words[order], return_index=True)
    distinct_tags = np.bincount(words, minlength=test_types.max() + 1)
    best = np.full(len(distinct_tags), overall.argmax(), np.int32)
    best[seen] = tags[order][first]
    return Memorised(best[test_types], distinct_tags[test_types])


def text_baselines(task: Task, trained: RowTable, tested: RowTable) -> dict[str, Guesses]:
    """Each is a ridge probe, with its penalty chosen on dev. Only training texts shape it."""
    train = task.train.part(
        np.arange(0, len(task.train.rows), -(-len(task.train.rows) // _MOST_TEXTS))
    )
    texts = (
        _texts(trained, train.rows),
        _texts(trained, task.dev.rows),
        _texts(tested, task.test.rows),
    )
    return {
        f"{name}_baseline": _ridge(task, train, *map(learn(texts[0]), texts))
        for name, learn in {"length": _length, "bag_of_words": _bag_of_words}.items()
    }


def _texts(table: RowTable, rows: Indices) -> list[str]:
    """As the corpus has them, so that every model and template gets the same baseline."""
    if table.kind == "span":
        return list(table.column("form", rows).to_pylist())
    return table.corpus.texts(table.sentence_numbers(rows))


def _length(train: Sequence[str]) -> Encode:
    def lengths(texts: Sequence[str]) -> Any:
        return np.log1p([[len(text), len(text.split())] for text in texts])

    # With steps, as a class may have the texts of middle length.
    edges = np.quantile(lengths(train), np.arange(1, _LENGTH_BINS) / _LENGTH_BINS, axis=0)
    return lambda texts: np.hstack([own := lengths(texts), *(own > edge for edge in edges)])


def _bag_of_words(train: Sequence[str]) -> Encode:
    from sklearn.feature_extraction.text import TfidfVectorizer

    words = TfidfVectorizer(token_pattern=_WORD, sublinear_tf=True, max_features=_MOST_WORDS)
    try:
        return words.fit(train).transform  # type: ignore[no-any-return]
    except ValueError:  # No text has a word.
        return lambda texts: np.zeros((len(texts), 1))


def _ridge(task: Task, train: LabelledRows, on_train: Any, on_dev: Any, on_test: Any) -> Guesses:
    from scipy import sparse
    from sklearn.linear_model import Ridge

    def fitted(penalty: float, inputs: Any, labels: Any) -> Callable[[Any], Guesses]:
        targets = labels if task.has_numbers else labels[:, None] == np.arange(len(task.classes))
        model = Ridge(penalty).fit(inputs, targets.astype(float))
        return lambda x: task.guesses(model.predict(x).reshape(x.shape[0], -1))

    fits = {penalty: fitted(penalty, on_train, train.labels) for penalty in _PENALTIES}
    best = max(fits, key=lambda penalty: task.dev_score(fits[penalty](on_dev)))
    if not task.refits:
        return fits[best](on_test)
    both = (sparse.vstack if sparse.issparse(on_train) else np.vstack)([on_train, on_dev])
    return fitted(best, both, np.concatenate([train.labels, task.dev.labels]))(on_test)
