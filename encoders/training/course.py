"""One learner's way through the epochs: its rate, its validations, and when it stops."""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from encoders.training.learner import Learner
from encoders.training.log import Tally, TrainingLog
from encoders.training.settings import TrainConfig
from encoders.training.workspace import DivergedError

_WARM_UP = 0.02
_MOST_LOSS = 100
"""In nats per word. A loss beyond it does not come back."""


@dataclass
class Standing:
    epochs: int = 0
    """Finished."""
    steps: int = 0
    """In the epoch under way."""
    share: float = 0.0
    validations: int = 0
    halvings: int = 0
    dev_loss: float | None = None
    best_dev_loss: float | None = None
    best_epoch: int = 0
    stopped: bool = False
    epoch: Tally = field(default_factory=Tally)
    """Of the epoch under way, or else the last."""
    total: Tally = field(default_factory=Tally)


class Snapshot(NamedTuple):
    weights: dict[str, Tensor]
    dev_loss: float | None
    epoch: int


class Course:
    def __init__(self, learner: Learner, name: str, config: TrainConfig, sentences: int) -> None:
        self.learner, self.name, self._config = learner, name, config
        self.standing = Standing()
        self._best: dict[str, Tensor] | None = None
        self._validations_per_epoch = max(round(sentences / (config.validate_every or math.inf)), 1)

    def run_epoch(self, epoch: int, log: TrainingLog) -> Iterator[None]:
        """Pauses between steps, where `state` is whole."""
        at = self.standing
        if at.stopped or at.epochs >= epoch:
            return
        if not at.steps:
            at.epoch = Tally()
        started = time.perf_counter()
        for batch in self.learner.batches(epoch, at.steps):
            rate = self._rate((epoch - 1 + at.share + batch.share / 2) / self._config.epochs)
            loss = self.learner.learn(batch, rate, self._seed(epoch))
            self._check(loss / batch.words, epoch)
            step = Tally(loss, batch.words, time.perf_counter() - started, *batch.places)
            at.steps, at.share = at.steps + 1, at.share + batch.share
            at.epoch, at.total = at.epoch + step, at.total + step
            log.step(self.name, epoch - 1 + at.share, rate, step)
            due = int(at.share * self._validations_per_epoch)
            if at.validations < due < self._validations_per_epoch:
                at.validations = due
                self._validate(epoch, log)
                if at.stopped:
                    break
            yield
            started = time.perf_counter()
        else:
            at.share = 1.0
            self._validate(epoch, log)
        at.epochs, at.steps, at.share, at.validations = epoch, 0, 0.0, 0

    def kept(self) -> Snapshot:
        """What to save at the end."""
        if self._best is None:
            return self.latest()
        return Snapshot(self._best, self.standing.best_dev_loss, self.standing.best_epoch)

    def latest(self) -> Snapshot:
        return Snapshot(self.learner.weights(), self.standing.dev_loss, self.standing.epochs)

    def state(self) -> dict[str, Any]:
        learner = self.learner.state()
        return {"standing": asdict(self.standing), "best": self._best, "learner": learner}

    def restore(self, state: dict[str, Any]) -> None:
        tallies = {name: Tally(**state["standing"][name]) for name in ("epoch", "total")}
        self.standing, self._best = Standing(**state["standing"] | tallies), state["best"]
        self.learner.restore(state["learner"])

    def _rate(self, share_of_training: float) -> float:
        peak = self._config.peak_learning_rate
        if self._config.schedule == "halving":
            return peak * 0.5**self.standing.halvings
        return peak * min(share_of_training / _WARM_UP, 1, 2 * (1 - share_of_training))

    def _seed(self, epoch: int) -> int:
        """Each step has its own, so resuming needs no generator's state."""
        entropy = [self._config.seed, self.name == "backward", epoch, self.standing.steps]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])

    def _validate(self, epoch: int, log: TrainingLog) -> None:
        at, config, loss = self.standing, self._config, self.learner.validate()
        if loss is not None:
            self._check(loss, epoch)
            if at.best_dev_loss is None or loss < at.best_dev_loss:
                at.best_dev_loss, at.best_epoch = loss, epoch
                self._best = self.learner.weights() if config.keep == "best" else None
            if config.schedule == "halving" and at.dev_loss is not None and loss > at.dev_loss:
                at.halvings += 1
                at.stopped = self._rate(1) <= config.min_learning_rate
            at.dev_loss = loss
        log.validation(self.name, epoch - 1 + at.share, at.epoch, loss)

    def _check(self, loss: float, epoch: int) -> None:
        limit = math.inf if self._config.kind.embeddings_only else _MOST_LOSS
        if not loss < limit:  # Also true of NaN.
            value = "NaN" if math.isnan(loss) else f"{loss:.3g}"
            raise DivergedError(f"The loss became {value} in epoch {epoch}")
