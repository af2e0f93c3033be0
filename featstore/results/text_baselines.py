"""What a text's length, or the words in it, predict without any model."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from featstore.results.predictions import Guesses
from featstore.results.tasks import LabelledRows, Task
from featstore.rows import Indices
from featstore.storage.row_table import RowTable

_PENALTIES = (100, 10, 1, 0.1)
_MOST_TEXTS = 50_000
_MOST_WORDS = 50_000
_LENGTH_BINS = 10
_WORD = r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\u3040-\u30ff\u4e00-\u9fff]+|[^\w\s]"

Encode = Callable[[Sequence[str]], Any]
"""From texts to a matrix with a row for each."""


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
