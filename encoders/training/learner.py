"""One network with its optimiser and its batches: what the training loop drives."""

from collections.abc import Iterator
from typing import Any, Protocol

import torch
from torch import Tensor

from encoders.arithmetic import seeded
from encoders.lstm.decoder import Dropout
from encoders.lstm.folder import SavedModel
from encoders.lstm.models import Model, mean_loss, new_model
from encoders.lstm.network import State
from encoders.text.batches import Batches, TextBatch
from encoders.training.recipes import DEFAULT_RECIPE
from encoders.training.settings import TrainConfig
from encoders.training.starting import start_weights

_RESTART_CHANCE = 0.1
_GRADIENT_NORMS = {"adam": 1.0, "sgd": 5.0}


class Learner(Protocol):
    words: int
    """Predicted in an epoch."""

    def batches(self, epoch: int, skip: int) -> Iterator[TextBatch]: ...

    def learn(self, batch: TextBatch, rate: float, seed: int) -> float:
        """The batch's summed loss. Its only random numbers come from `seed`."""

    def validate(self) -> float | None:
        """The loss per word of the dev text, if there is one."""

    def weights(self) -> dict[str, Tensor]:
        """A copy, on the CPU."""

    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> None: ...


class LstmLearner:
    def __init__(
        self, model: Model, train: Batches, dev: Batches | None, config: TrainConfig, device: str
    ) -> None:
        self.words = train.words
        self._model, self._train, self._dev, self._config = model.to(device), train, dev, config
        self._device = torch.device(device)
        self._carried: list[State] | None = None
        self._optimizer: torch.optim.Optimizer
        # The papers' rate of 1 is for a loss per sentence. Fixed divisors weigh all words alike.
        if config.optimizer == "sgd":
            self._optimizer = torch.optim.SGD(model.parameters())
            self._divisor = float(train.size)
        else:
            self._optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.99), fused=True)
            self._divisor = train.batch_words
        self._scaler = torch.GradScaler(self._device.type, enabled=mixes_precision(self._device))

    def batches(self, epoch: int, skip: int) -> Iterator[TextBatch]:
        if not skip:
            self._carried = None
        return self._train.shuffled(self._config.seed, epoch, skip)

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
        limit = _GRADIENT_NORMS[self._config.optimizer]
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), limit)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        return float(loss.item())

    def validate(self) -> float | None:
        return None if self._dev is None else mean_loss(self._model, self._dev.in_order())

    def weights(self) -> dict[str, Tensor]:
        return {name: t.to("cpu", copy=True) for name, t in self._model.state_dict().items()}

    def state(self) -> dict[str, Any]:
        return {
            "model": self._model.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "scaler": self._scaler.state_dict(),
            "carried": self._carried,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._model.load_state_dict(state["model"])
        self._optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
        self._carried = state["carried"] and [
            (hidden.to(self._device, torch.float32), cell.to(self._device, torch.float32))
            for hidden, cell in state["carried"]
        ]


def mixes_precision(device: torch.device) -> bool:
    return device.type == "cuda"


def starting_model(saved: SavedModel, config: TrainConfig, counts: Tensor, seed: int) -> Model:
    rate = config.dropout
    dropout = Dropout(rate, 0, rate) if config.recipe == DEFAULT_RECIPE else Dropout(0, rate, rate)
    with seeded(seed):
        model = new_model(saved.shape, saved.output, saved.decoder_vocabulary, dropout)
        start_weights(model, config, counts)
    return model


def _restarted(states: list[State] | None) -> list[State] | None:
    """Some streams start afresh, because a build starts every sentence from the zero state."""
    if states is None:
        return None
    example = states[0][0]
    keep = (torch.rand(example.shape[1], 1) >= _RESTART_CHANCE).to(example)
    return [(hidden * keep, cell * keep) for hidden, cell in states]
