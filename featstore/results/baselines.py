"""What can be predicted without any model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from featstore.results.metrics import Labels
from featstore.results.tasks import Task
from featstore.rows import Indices
from featstore.storage.entry import OpenEntry

_SLICE = 1 << 18


class Memorised(NamedTuple):
    """For each test word, what the training words of the same type say."""

    commonest: Labels
    tags: Indices
    """How many distinct ones they have: 0 for an unseen word, and more than 1 if ambiguous."""


@dataclass(frozen=True)
class Baselines:
    majority: int
    by_form: Memorised
    by_vocabulary: Memorised | None
    """With all unknown words as one. Only word-level models have a vocabulary of words."""


def baselines_of(task: Task, trained: OpenEntry, tested: OpenEntry) -> Baselines:
    """The task's training rows are those of `trained`, and its test rows those of `tested`."""
    train, test = task.train, task.test
    majority = int(np.bincount(train.labels).argmax())
    if task.of_sentences:  # No word of it counts as seen, or as unseen.
        nothing = Memorised(np.full_like(test.labels, majority), np.full_like(test.rows, -1))
        return Baselines(majority, nothing, None)
    (forms, known), (test_forms, test_known) = trained.table.forms, tested.table.forms
    places = pc.index_in(pa.array(test_known, pa.string()), pa.array(known, pa.string()))
    as_in_training = places.fill_null(len(known)).to_numpy()
    by_form = memorise(forms[train.rows], train.labels, as_in_training[test_forms[test.rows]])
    by_vocabulary = None
    if trained.plan().vocabulary_table:
        ids = trained.column("vocabulary_id", train.rows).to_numpy()
        test_ids = tested.column("vocabulary_id", test.rows).to_numpy()
        by_vocabulary = memorise(ids, train.labels, test_ids)
    return Baselines(majority, by_form, by_vocabulary)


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
