"""Skip-gram with negative sampling, by gensim, as a learner of the shared loop."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gensim.models import Word2Vec
from gensim.models.word2vec import MAX_WORDS_IN_BATCH
from torch import Tensor

from encoders.models.lstm.network import UNIFORM_RANGE
from encoders.models.lstm.vocabulary import BOUNDARY_ID, Padded
from encoders.training.batches import TextBatch, fitting_size, with_stand_ins
from encoders.training.dataset import NumberedText
from encoders.training.spec import TrainSpec

_WINDOW = 5
_NEGATIVES = 5
_SUBSAMPLING = 1e-3
_STEP_SENTENCES = 512
_RUNAWAY_WEIGHT = 1e4


class SkipgramLearner:
    def __init__(self, text: NumberedText, spec: TrainSpec) -> None:
        self.words = text.words + text.sentences
        self._text, self._seed = text, spec.seed
        self._size = fitting_size(_STEP_SENTENCES, text.sentences)
        counts = {str(n): max(int(count), 1) for n, count in enumerate(text.counts)}
        counts[str(BOUNDARY_ID)] = 1
        with _quiet_gensim():
            self._model = Word2Vec(
                vector_size=spec.shape(len(counts)).embedding_width,
                **{"sg": 1, "window": _WINDOW, "negative": _NEGATIVES, "sample": _SUBSAMPLING},
                min_count=1,
                sorted_vocab=0,  # So that its rows are our ids.
                workers=1,  # Several threads would race, and no two runs would agree.
                seed=spec.seed % 2**32,
            )
            self._model.build_vocab_from_freq(counts)
        self._model.lifecycle_events = None
        if not spec.epochs:
            draw = np.random.default_rng(spec.seed).uniform
            self._model.wv.vectors[:] = draw(
                -UNIFORM_RANGE, UNIFORM_RANGE, self._model.wv.vectors.shape
            )

    def batches(self, epoch: int, skip: int) -> Iterator[TextBatch]:
        """Each is one sequence: a run of sentences, with their boundaries."""
        text, firsts = self._text, np.arange(0, self._text.sentences, self._size)
        for first in np.random.default_rng([self._seed, epoch]).permutation(firsts)[skip:]:
            start, stop = text.starts[[first, min(first + self._size, text.sentences)]].tolist()
            run = Padded.cut_from(text.ids, np.array([start]), np.array([stop - start + 1]))
            yield TextBatch(None, with_stand_ins(run, text, epoch), (stop - start) / self.words)

    def learn(self, batch: TextBatch, rate: float, seed: int) -> float:
        ids = batch.target.ids[:-1, 0]
        sentences = [
            words[start : start + MAX_WORDS_IN_BATCH].astype(str).tolist()  # It drops the rest.
            for words in np.split(ids, np.flatnonzero(ids == BOUNDARY_ID)[1:])
            for start in range(1, len(words), MAX_WORDS_IN_BATCH)
        ]
        self._model.random = np.random.RandomState(seed % 2**32)
        with _quiet_gensim():
            self._model.train(
                sentences,
                total_examples=len(sentences),
                epochs=1,
                start_alpha=rate,
                end_alpha=rate,
                compute_loss=True,
            )
        # gensim leaves the pairs that have run away out of its loss.
        sound = np.abs(self._model.wv.vectors[np.unique(ids)]).max() < _RUNAWAY_WEIGHT
        return float(self._model.get_latest_training_loss()) if sound else np.nan

    def validate(self) -> None:
        return None

    def weights(self) -> dict[str, Tensor]:
        return {"encoder.embedding.weight": torch.tensor(self._model.wv.vectors)}

    def state_dict(self) -> dict[str, Any]:
        return {name: torch.from_numpy(array) for name, array in self._arrays().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, array in self._arrays().items():
            array[:] = state[name].numpy()

    def _arrays(self) -> dict[str, Any]:
        return {"words": self._model.wv.vectors, "contexts": self._model.syn1neg}


@contextmanager
def _quiet_gensim() -> Iterator[None]:
    """It logs each call, and warns that the rate rises during the warm-up."""
    logger = logging.getLogger("gensim")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
