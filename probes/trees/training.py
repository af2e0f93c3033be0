"""Trains a structural probe: a linear map under which squared lengths are the tree's."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from featstore import progress
from featstore.compute.runtime import upload
from featstore.errors import InputError
from featstore.results.tasks import Task
from featstore.rows import Indices, spread
from featstore.storage.row_table import Corpus
from probes.training.blocks import BLOCK_ROWS, BUFFER_ROWS, Source, block_runs, read_ahead
from probes.training.learner import DevScore, Learner
from probes.training.normalisation import Normalisation
from probes.training.settings import ProbeSettings
from probes.trees import gold
from probes.trees.scoring import Scores


class Batch(NamedTuple):
    sentences: Indices
    vectors: Tensor
    """Of all their words, in a row."""


@dataclass
class Treebank:
    corpus: Corpus
    task: str

    @cached_property
    def heads(self) -> Indices:
        return gold.head_rows(self.corpus)

    @cached_property
    def punctuation(self) -> np.ndarray:
        return gold.punctuation(self.corpus)

    def span(self, sentence: int) -> slice:
        return slice(*self.corpus.boundaries[sentence : sentence + 2])

    def gold(self, sentence: int) -> np.ndarray:
        heads = self.heads[span := self.span(sentence)]
        return gold.measure(self.task, np.where(heads < 0, -1, heads - span.start))

    def sentences(self, rows: Indices) -> Indices:
        return np.unique(self.corpus.sentence_numbers(rows))


class TreeLearner(Learner):
    """Its `best` has `projection`, for the stored features as they are."""

    def __init__(
        self,
        trees: Treebank,
        task: Task,
        settings: ProbeSettings,
        normalisation: Normalisation,
        seed: int,
    ) -> None:
        self._trees, self._mean, width = trees, normalisation.mean, len(normalisation.mean)
        scale = (
            torch.ones_like(self._mean)
            if normalisation.whitening is None
            else normalisation.whitening
        )
        if trees.task == "depth":  # A depth is measured from the origin, so the mean stays in.
            scale = torch.where(scale > 0, (scale**-2 + self._mean**2).rsqrt(), 0)
            self._mean = torch.zeros_like(self._mean)
        self._scale = scale[:, None] / width**0.5
        super().__init__(task, settings, normalisation, seed)

    def _start(self) -> dict[str, Tensor]:
        width, rank = len(self._mean), self.settings.hidden
        assert isinstance(rank, int)
        drawn = self._random.standard_normal((width, rank), np.float32)
        return {"projection": torch.from_numpy(drawn) / rank**0.5}

    def _for_stored_features(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"projection": self._scale * weights["projection"]}

    def learn(self, batch: Batch) -> None:
        with torch.enable_grad():
            projection = self._weights["projection"].detach().requires_grad_()
            losses, _ = self.losses(self._for_stored_features({"projection": projection}), batch)
            (gradient,) = torch.autograd.grad(losses.mean(), projection)
        self._step({"projection": gradient})

    def losses(self, weights: dict[str, Tensor], batch: Batch) -> tuple[Tensor, Tensor]:
        """Each sentence's mean absolute error, and the padded predictions."""
        trees, device = self._trees, self._mean.device
        golds = [trees.gold(sentence) for sentence in batch.sentences]
        lengths = [len(each) for each in golds]
        mapped = (batch.vectors - self._mean) @ weights["projection"]
        padded = pad_sequence(list(mapped.split(lengths)), batch_first=True)
        found = padded.square().sum(dim=2)
        if trees.task == "distance":
            found = found[:, :, None] + found[:, None, :] - 2 * padded @ padded.mT
        wanted, shares = np.zeros((2, *found.shape), np.float32)
        for number, each in enumerate(golds):
            place = (number, *map(slice, each.shape))
            wanted[place], shares[place] = each, 1 / each.size
        errors = (found - upload(wanted, device)).abs()
        return (errors * upload(shares, device)).flatten(1).sum(dim=1), found


@torch.inference_mode(False)
@torch.no_grad()
def train_on_trees(source: Source, learner: TreeLearner, trees: Treebank, seed: int) -> None:
    task, settings, order = learner.task, learner.settings, np.random.default_rng([seed, 0])
    train, dev = trees.sentences(task.train.rows), trees.sentences(task.dev.rows)
    size = settings.batch_size
    if settings.shrinks_batches:
        size = min(max(len(train) // 100, 1), size)
    while not learner.stopped and len(learner.history) < settings.max_epochs:
        with progress.track(
            f"Epoch {len(learner.history) + 1}", len(task.train.rows), "words"
        ) as bar:
            for buffer in read_ahead(_buffers(source, trees, train, size, order)):
                for batch in buffer:
                    learner.learn(batch)
                    bar.advance(len(batch.vectors))
        scores, loss = evaluate(source, learner, learner.candidate(), trees, dev, correlate=False)
        if not np.isfinite(loss):
            raise InputError("The probe's loss is not a finite number. Lower --learning-rate.")
        learner.end_epoch(DevScore(scores.accuracy or 0, loss))


@torch.no_grad()
def evaluate(
    source: Source,
    learner: TreeLearner,
    weights: dict[str, Tensor],
    trees: Treebank,
    sentences: Indices,
    *,
    correlate: bool = True,
) -> tuple[Scores, float]:
    scores, total = Scores(trees.task, correlate), 0.0
    for buffer in _buffers(source, trees, sentences, learner.settings.batch_size, None):
        for batch in buffer:
            losses, found = learner.losses(weights, batch)
            total += float(losses.sum())
            for sentence, padded in zip(batch.sentences, found.cpu().numpy(), strict=True):
                wanted, span = trees.gold(sentence), trees.span(sentence)
                own = padded[tuple(map(slice, wanted.shape))]
                scores.add(span.start, own, wanted, trees.punctuation[span])
    return scores, total / len(sentences)


def _buffers(
    source: Source,
    trees: Treebank,
    sentences: Indices,
    size: int,
    random: np.random.Generator | None,
) -> Iterator[list[Batch]]:
    """Runs of whole sentences, in random order. A batch has like lengths, as its cost is square."""
    boundaries = trees.corpus.boundaries
    found = block_runs(boundaries[sentences])
    order = np.arange(len(found)) if random is None else random.permutation(len(found))
    for numbers in np.array_split(order, -(-len(order) * BLOCK_ROWS // BUFFER_ROWS)):
        chosen = np.concatenate([sentences[found[number]] for number in sorted(numbers)])
        rows = spread(boundaries[chosen], boundaries[chosen + 1])
        vectors = torch.cat([values for _, values in source.read(rows, block_runs(rows))])
        lengths = boundaries[chosen + 1] - boundaries[chosen]
        stops, by_length = np.cumsum(lengths), np.argsort(lengths, kind="stable")
        groups = [by_length[a:b] for a, b in pairwise([*range(0, len(chosen), size), len(chosen)])]
        if random is not None:
            groups = [groups[number] for number in random.permutation(len(groups))]
        yield [Batch(chosen[g], vectors[spread(stops[g] - lengths[g], stops[g])]) for g in groups]
