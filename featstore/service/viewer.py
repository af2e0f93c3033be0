"""One test sentence, with its gold tags and the tags that each layer's probe gave it."""

from typing import NamedTuple

import numpy as np

from featstore.reading.entry import OpenEntry
from featstore.results.metrics import right_words
from featstore.service.views import Tagging
from featstore.storage.results import load_predictions

Tags = list[str | None]
"""For each word. None for one that was not scored."""


class Guess(NamedTuple):
    layers: str
    accuracy: float
    tags: Tags


class Viewed(NamedTuple):
    number: int
    forms: list[str]
    gold: Tags
    guesses: list[Guess]
    first: int
    last: int
    links: dict[str, int | None]
    """Where to go from here."""


def view(entry: OpenEntry, tagging: Tagging, wanted: int) -> Viewed:
    """The first scored sentence from `wanted` on, or else the last."""
    corpus = entry.corpus
    tables = [load_predictions(entry.layout, result) for result, _ in tagging.results.values()]
    rows = [table["row"].to_numpy() for table in tables]
    scored = np.unique(corpus.sentence_numbers(rows[0]))
    place = min(int(np.searchsorted(scored, wanted)), len(scored) - 1)
    number = int(scored[place])
    span = corpus.rows_of(range(number, number + 1))

    def tags(index: int, column: str) -> Tags:
        here = np.flatnonzero((rows[index] >= span.start) & (rows[index] < span.stop))
        found = dict(
            zip(rows[index][here], tables[index][column].take(here).to_pylist(), strict=True)
        )
        return [found.get(row) for row in span]

    wrong = np.concatenate([r[~right_words(t)] for r, t in zip(rows, tables, strict=True)])
    later = wrong[wrong >= span.stop]
    return Viewed(
        number,
        corpus.column("form", span).to_pylist(),
        tags(0, "label"),
        [
            Guess(layers, accuracy, tags(index, "predicted"))
            for index, (layers, (_, accuracy)) in enumerate(tagging.results.items())
        ],
        int(scored[0]),
        int(scored[-1]),
        {
            "Previous": int(scored[place - 1]) if place else None,
            "Next": int(scored[place + 1]) if place + 1 < len(scored) else None,
            "Next with an error": (
                int(corpus.sentence_numbers(later.min(keepdims=True))[0]) if len(later) else None
            ),
        },
    )
