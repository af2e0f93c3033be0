"""A learner is one network with its optimiser and its batches, and steps when the trainer says.

An LSTM is trained by torch, and skip-gram with negative sampling by gensim, which is an extra.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from encoders.models.lstm.folder import SavedModel
from encoders.models.lstm.network import (
    UNIFORM_RANGE,
    Dropout,
    State,
    TrainableNetwork,
    leave_untrained,
    new_model,
)
from encoders.models.lstm.vocabulary import BOUNDARY_ID, Padded
from encoders.spec import DEFAULT_RECIPE, TrainSpec
from encoders.training.batches import TextBatch, batches_of, fitting_size, with_stand_ins
from encoders.training.dataset import Dataset, NumberedText
from featstore.compute.products import has_bf16
from featstore.compute.runtime import exact_inference, keep_freed_memory, seeded

log = logging.getLogger(__name__)

_EMBEDDING_SPREAD = 0.3
_INPUT_GAIN = 3.0
"""Makes up for the input and output gates, which each start half shut."""
_RESTART_CHANCE = 0.1
_GRADIENT_NORMS = {"adam": 1.0, "sgd": 5.0}

_WINDOW = 5
_NEGATIVES = 5
_SUBSAMPLING = 1e-3
_STEP_SENTENCES = 512
_RUNAWAY_WEIGHT = 1e4


class LstmLearner:
    def __init__(
        self, saved: SavedModel, data: Dataset, spec: TrainSpec, device: str, *, backward: bool
    ) -> None:
        train = batches_of(data.train, spec.batch_size, spec.max_length, backward=backward)
        self._dev = batches_of(data.dev, backward=backward) if data.dev else None
        model = _starting_model(saved, spec, data.train.target, spec.seed ^ (backward << 31))
        self._model, self._train, self._spec = model.to(device), train, spec
        self.words = train.words
        keep_freed_memory()
        self._device = torch.device(device)
        self._carried: list[State] | None = None
        self._optimizer: torch.optim.Optimizer
        # The papers' rate of 1 is for a loss per sentence. Fixed divisors weigh all words alike.
        if spec.optimizer == "sgd":
            self._optimizer = torch.optim.SGD(model.parameters())
            self._divisor = float(train.size)
        else:
            self._optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.99), fused=True)
            self._divisor = train.batch_words
        self._dtype = product_type(self._device, spec)
        self._scaler = torch.GradScaler(self._device.type, enabled=self._dtype == torch.float16)

    def batches(self, epoch: int, skip: int) -> Iterator[TextBatch]:
        if not skip:
            self._carried = None
        return self._train.shuffled(self._spec.seed, epoch, skip)

    @torch.enable_grad()
    def learn(self, batch: TextBatch, rate: float, seed: int) -> float:
        """The batch's summed loss. Its only random numbers come from `seed`."""
        torch.default_generator.manual_seed(seed)
        if self._device.type == "cuda":
            with torch.cuda.device(self._device):
                torch.cuda.manual_seed(seed)
        self._model.train()
        is_mixed = self._dtype != torch.float32
        with torch.autocast(self._device.type, self._dtype if is_mixed else None, is_mixed):
            loss, states = self._model(batch.source, batch.target, _restarted(self._carried))
        self._carried = states and [(h.detach().float(), c.detach().float()) for h, c in states]
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.zero_grad()
        self._scaler.scale(loss / self._divisor).backward()
        self._scaler.unscale_(self._optimizer)
        limit = _GRADIENT_NORMS[self._spec.optimizer]
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), limit)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        return float(loss.item())

    def validate(self) -> float | None:
        """The loss per word of the dev text, if there is one."""
        return None if self._dev is None else mean_loss(self._model, self._dev.in_order())

    def weights(self) -> dict[str, Tensor]:
        """A copy, on the CPU."""
        return {name: t.to("cpu", copy=True) for name, t in self._model.state_dict().items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            "model": self._model.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
            "carried": self._carried,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
        self._carried = state["carried"] and [
            (hidden.to(self._device), cell.to(self._device)) for hidden, cell in state["carried"]
        ]


def mean_loss(model: TrainableNetwork, batches: Iterable[TextBatch]) -> float:
    """In nats per predicted word, without dropout and in float32."""
    loss, words, states = 0.0, 0, None
    with exact_inference():
        for batch in batches:
            summed, states = model.eval()(batch.source, batch.target, states)
            loss, words = loss + summed.item(), words + batch.words
    return loss / words


def product_type(device: torch.device, spec: TrainSpec) -> torch.dtype:
    """Of a training step's products. Weights and their updates are always float32."""
    if spec.precision == "float32" or spec.kind.embeddings_only:
        return torch.float32
    if device.type == "cuda":
        return torch.float16  # cuDNN's LSTM does not take bfloat16 under autocast.
    return torch.bfloat16 if has_bf16(device) else torch.float32


def _restarted(states: list[State] | None) -> list[State] | None:
    """Some streams start afresh, because a build starts every sentence from the zero state."""
    if states is None:
        return None
    example = states[0][0]
    keep = (torch.rand(example.shape[1], 1) >= _RESTART_CHANCE).to(example)
    return [(hidden * keep, cell * keep) for hidden, cell in states]


def _starting_model(
    saved: SavedModel, spec: TrainSpec, predicted: NumberedText, seed: int
) -> TrainableNetwork:
    rate = spec.dropout
    dropout = Dropout(rate, 0, rate) if spec.recipe == DEFAULT_RECIPE else Dropout(0, rate, rate)
    with seeded(seed), torch.no_grad():
        model = new_model(saved, dropout)
        if not spec.epochs:
            leave_untrained(model)
        elif spec.init == "uniform":
            for parameter in model.parameters():
                parameter.uniform_(-UNIFORM_RANGE, UNIFORM_RANGE)
        else:
            _start_scaled(model, torch.from_numpy(predicted.counts))
    return model


def _start_scaled(model: TrainableNetwork, counts: Tensor) -> None:
    """As a unigram model whose layers pass the signal on at a steady size.

    Otherwise a deep stack saturates its units just to predict the word frequencies.
    """
    model.head.start_as_unigram(counts)
    for module in model.modules():
        if isinstance(module, nn.Embedding):
            module.weight.normal_(std=_EMBEDDING_SPREAD)
        elif isinstance(module, nn.LSTM):
            for name, parameter in module.named_parameters():
                if "bias" in name:
                    parameter.zero_()
                elif "weight_ih" in name:
                    parameter.normal_(std=_INPUT_GAIN / parameter.shape[1] ** 0.5)


class SkipgramLearner:
    """It has the methods of `LstmLearner`."""

    def __init__(self, text: NumberedText, spec: TrainSpec) -> None:
        from gensim.models import Word2Vec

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
            vectors = self._model.wv.vectors
            vectors[:] = draw(-UNIFORM_RANGE, UNIFORM_RANGE, vectors.shape)

    def batches(self, epoch: int, skip: int) -> Iterator[TextBatch]:
        """Each is one sequence: a run of sentences, with their boundaries."""
        text, firsts = self._text, np.arange(0, self._text.sentences, self._size)
        for first in np.random.default_rng([self._seed, epoch]).permutation(firsts)[skip:]:
            start, stop = text.starts[[first, min(first + self._size, text.sentences)]].tolist()
            run = Padded.cut_from(text.ids, np.array([start]), np.array([stop - start + 1]))
            yield TextBatch(None, with_stand_ins(run, text, epoch), (stop - start) / self.words)

    def learn(self, batch: TextBatch, rate: float, seed: int) -> float:
        from gensim.models.word2vec import MAX_WORDS_IN_BATCH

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


Learner = LstmLearner | SkipgramLearner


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
