"""Each objective's learners: the weights that they start from, and one step of training."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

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
from encoders.models.lstm.shape import BACKWARD
from encoders.training.batches import (
    Batches,
    PairBatches,
    StreamBatches,
    TextBatch,
    scoring_batches,
)
from encoders.training.dataset import Dataset, NumberedSplit
from encoders.training.spec import DEFAULT_RECIPE, TrainSpec
from featstore.compute.runtime import exact_inference, seeded
from featstore.errors import InputError

log = logging.getLogger(__name__)

_EMBEDDING_SPREAD = 0.3
_INPUT_GAIN = 3.0
"""Makes up for the input and output gates, which each start half shut."""
_RESTART_CHANCE = 0.1
_GRADIENT_NORMS = {"adam": 1.0, "sgd": 5.0}


class Learner(Protocol):
    """One network with its optimiser and its batches. It takes a step when the trainer says."""

    words: int
    """Predicted in an epoch."""

    def batches(self, epoch: int, skip: int) -> Iterator[TextBatch]: ...

    def learn(self, batch: TextBatch, rate: float, seed: int) -> float:
        """The batch's summed loss. Its only random numbers come from `seed`."""

    def validate(self) -> float | None:
        """The loss per word of the dev text, if there is one."""

    def weights(self) -> dict[str, Tensor]:
        """A copy, on the CPU."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class LstmLearner:
    def __init__(
        self,
        model: TrainableNetwork,
        train: Batches,
        dev: Batches | None,
        spec: TrainSpec,
        device: str,
    ) -> None:
        self.words = train.words
        self._model, self._train, self._dev, self._spec = model.to(device), train, dev, spec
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
        self._scaler = torch.GradScaler(self._device.type, enabled=mixes_precision(self._device))

    def batches(self, epoch: int, skip: int) -> Iterator[TextBatch]:
        if not skip:
            self._carried = None
        return self._train.shuffled(self._spec.seed, epoch, skip)

    @torch.enable_grad()
    def learn(self, batch: TextBatch, rate: float, seed: int) -> float:
        torch.default_generator.manual_seed(seed)
        if self._device.type == "cuda":
            with torch.cuda.device(self._device):
                torch.cuda.manual_seed(seed)
        self._model.train()
        # float16 and not bfloat16, which cuDNN's LSTM does not take under autocast.
        with torch.autocast(self._device.type, torch.float16, enabled=self._scaler.is_enabled()):
            loss, states = self._model(batch.source, batch.target, _restarted(self._carried))
        self._carried = states and [(hidden.detach(), cell.detach()) for hidden, cell in states]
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
        return None if self._dev is None else mean_loss(self._model, self._dev.in_order())

    def weights(self) -> dict[str, Tensor]:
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
            (hidden.to(self._device, torch.float32), cell.to(self._device, torch.float32))
            for hidden, cell in state["carried"]
        ]


def mean_loss(model: TrainableNetwork, batches: Iterable[TextBatch]) -> float:
    """In nats per predicted word, without dropout and in float32."""
    loss, words, states = 0.0, 0, None
    with exact_inference():
        for batch in batches:
            summed, states = model.eval()(batch.source, batch.target, states)
            loss, words = loss + summed.item(), words + batch.words
    return loss / words


def mixes_precision(device: torch.device) -> bool:
    return device.type == "cuda"


def _restarted(states: list[State] | None) -> list[State] | None:
    """Some streams start afresh, because a build starts every sentence from the zero state."""
    if states is None:
        return None
    example = states[0][0]
    keep = (torch.rand(example.shape[1], 1) >= _RESTART_CHANCE).to(example)
    return [(hidden * keep, cell * keep) for hidden, cell in states]


def make_learners(
    model: SavedModel, data: Dataset, spec: TrainSpec, device: str
) -> dict[str, Learner]:
    """By the prefix of their tensors' names."""
    if spec.kind.embeddings_only:
        from encoders.training.skipgram import SkipgramLearner  # gensim is an extra.

        return {"": SkipgramLearner(data.train.source, spec)}
    learners: dict[str, Learner] = {}
    counts = torch.from_numpy(data.train.target.counts)
    for number, prefix in enumerate(model.shape.prefixes):
        train = _training_batches(data.train, spec, backward=prefix == BACKWARD)
        dev = scoring_batches(data.dev, backward=prefix == BACKWARD) if data.dev else None
        network = _starting_model(model, spec, counts, spec.seed ^ (number << 31))
        learners[prefix] = LstmLearner(network, train, dev, spec, device)
    return learners


def _training_batches(split: NumberedSplit, spec: TrainSpec, *, backward: bool) -> Batches:
    if not spec.kind.decodes:
        return StreamBatches(split.source, spec.batch_size, backward=backward)
    pairs = PairBatches(split, spec.batch_size, spec.max_length)
    too_long = f"{pairs.too_long:,} of {pairs.too_long + pairs.pairs:,} pairs"
    if not pairs.pairs:
        raise InputError(
            f"All pairs have a sentence of more than {spec.max_length} words. Give a sentence a "
            "line, or raise --max-length."
        )
    if pairs.too_long:
        log.warning("Left out %s, for more than %s words.", too_long, spec.max_length)
    return pairs


def _starting_model(
    saved: SavedModel, spec: TrainSpec, counts: Tensor, seed: int
) -> TrainableNetwork:
    """`counts` says how often each word is predicted."""
    rate = spec.dropout
    dropout = Dropout(rate, 0, rate) if spec.recipe == DEFAULT_RECIPE else Dropout(0, rate, rate)
    with seeded(seed), torch.no_grad():
        model = new_model(saved.shape, saved.output, saved.decoder_vocabulary, dropout)
        if not spec.epochs:
            leave_untrained(model)
        elif spec.init == "uniform":
            for parameter in model.parameters():
                parameter.uniform_(-UNIFORM_RANGE, UNIFORM_RANGE)
        else:
            _start_scaled(model, counts)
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
