"""A unit's top words, each in its sentence."""

from collections.abc import Iterator

import numpy as np

from featstore.rows import Indices
from featstore.storage.records import Record
from probes.analyses.ranking import UnitFacts
from probes.running.jobs import Job

_REACH = 12
"""Words on each side of a top word."""
_WORDS_FOR_A_SCALE = 4096


def examples(
    job: Job, unit: int, rows: Indices, facts: UnitFacts, *, is_low: bool
) -> Iterator[Record]:
    """Values are in spreads from the unit's mean."""
    corpus, reader, pooling = job.entry.corpus, job.entry.reader(job.layers[0]), job.spec.pooling
    column, mean, spread = unit % reader.generation.width, facts.mean[unit], facts.spread[unit]
    if pooling:  # `facts` are those of pooled vectors, and what is shown are words.
        some = reader.read(corpus.rows[:_WORDS_FOR_A_SCALE])[:, column].astype(np.float64)
        mean, spread = some.mean(), some.std()
    for row, number in zip(rows.tolist(), corpus.sentence_numbers(rows).tolist(), strict=True):
        span = corpus.rows_of(range(number, number + 1))
        values = (reader.read(span)[:, column] - mean) / (spread or np.inf)
        position = {
            None: row - span.start,
            "mean": int(values.argmin() if is_low else values.argmax()),
            "max": int(values.argmax()),
            "last": len(span) - 1,
        }[pooling]
        near = slice(max(position - _REACH, 0), position + _REACH + 1)
        yield {
            **{"unit": unit, "sentence": number, "position": position - near.start},
            "words": corpus.column("form", span[near]).to_pylist(),
            "values": values[near].round(2).tolist(),
        }
