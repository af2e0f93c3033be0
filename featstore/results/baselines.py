"""What can be predicted without any model."""

import numpy as np
from numpy.typing import NDArray

from featstore.corpora.corpus import Corpus
from featstore.results.tasks import Labels, Task
from featstore.rows import Indices

_SLICE = 1 << 18


def most_frequent_tag(corpus: Corpus, task: Task) -> Labels:
    """Each test word's commonest training tag, by case-sensitive form.

    An unseen word gets the commonest tag of all. A tie goes to the tag that is commoner overall,
    and then to the first in alphabetical order.
    """
    forms, distinct = corpus.word_table.codes("form", corpus.rows)
    train, classes = task.train, len(task.classes)
    overall = np.bincount(train.labels)
    # In slices, so that memory follows the number of distinct pairs and not of words.
    pairs: Indices = np.empty(0, np.int64)
    counts: NDArray[np.number] = np.empty(0)
    for start in range(0, len(train.rows), _SLICE):
        span = slice(start, start + _SLICE)
        new = forms[train.rows[span]].astype(np.int64) * classes + train.labels[span]
        pairs, places = np.unique(np.concatenate([pairs, new]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([counts, np.ones(len(new))]))
    words, tags = np.divmod(pairs, classes)
    order = np.lexsort((tags, -overall[tags], -counts, words))
    seen, first = np.unique(words[order], return_index=True)
    best = np.full(len(distinct), overall.argmax(), np.int32)
    best[seen] = tags[order][first]
    return best[forms[task.test.rows]]
