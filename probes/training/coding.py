"""Voita and Titov's online code: the bits that it takes to send the training labels."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import ceil, log, log2
from typing import NamedTuple

import numpy as np

from featstore.results.tasks import Split, Task
from featstore.rows import Indices
from probes.training.blocks import Source
from probes.training.fitting import score, train
from probes.training.normalisation import measure
from probes.training.settings import ProbeSettings

SHARES = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.0625, 0.125, 0.25, 0.5, 1.0)


class Block(NamedTuple):
    words: int
    bits: float


def online_code(
    source: Source,
    tasks: Sequence[Task],
    order: Indices,
    settings: ProbeSettings,
    seed: int,
) -> list[list[Block]]:
    """The first block has a uniform code, and each other that of a probe trained on all before it.

    The tasks have the same rows, and `order` is that in which their training words are sent.
    """
    ends = sorted({ceil(share * len(order)) for share in SHARES})
    codes = [[Block(ends[0], ends[0] * log2(len(task.classes)))] for task in tasks]
    # A code is short where the loss is low, whatever the accuracy.
    settings = replace(settings, keep="loss")
    for start, stop in pairwise(ends):
        sent = [replace(task, train=_part(task.train, order[:start])) for task in tasks]
        normalisation = measure(source, sent[0].train.rows, settings)
        learners = train(source, sent, normalisation, settings, seed, start_competes=True)
        coming = [_part(task.train, order[start:stop]) for task in tasks]
        scores = score(source, [learner.best for learner in learners], coming, normalisation)
        for code, mean in zip(codes, scores, strict=True):
            code.append(Block(stop - start, (stop - start) * mean.loss / log(2)))
    return codes


def _part(split: Split, places: Indices) -> Split:
    ascending = np.sort(places)
    return Split(split.rows[ascending], split.labels[ascending], 0)
