"""Voita and Titov's online code: the bits that it takes to send the training labels."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import ceil, log, log2
from typing import NamedTuple

import numpy as np

from featstore.results.tasks import Task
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
    for start, stop in pairwise(ends):
        # A code is short where the loss is low, whatever the accuracy.
        suited = replace(settings.for_data(start, source.width), keep="loss")
        sent = [replace(task, train=task.train.part(np.sort(order[:start]))) for task in tasks]
        normalisation = measure(source, sent[0].train.rows, suited)
        probes = train(source, sent, normalisation, suited, seed, start_competes=True)
        coming = [task.train.part(np.sort(order[start:stop])) for task in tasks]
        scores = score(source, [probe.weights for probe in probes], coming, normalisation)
        for code, mean in zip(codes, scores, strict=True):
            code.append(Block(stop - start, (stop - start) * mean.loss / log(2)))
    return codes
