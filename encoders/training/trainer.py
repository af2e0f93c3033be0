"""The training loop of every objective: its log, its rate, its validations and its state."""

import io
import json
import logging
import math
import pickle
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor

from encoders.models.lstm.folder import SavedModel
from encoders.models.lstm.shape import BACKWARD
from encoders.spec import TrainSpec
from encoders.training.dataset import Dataset
from encoders.training.learner import Learner, LstmLearner, SkipgramLearner, product_type
from encoders.training.workspace import DivergedError, Workspace
from featstore import progress
from featstore.errors import InputError
from featstore.storage.paths import write_file

log = logging.getLogger(__name__)

STEPS_PER_LINE = 50
SECONDS_BETWEEN_SAVES = 60.0

_MOST_TIME_SAVING = 0.02
_WARM_UP = 0.02
_PLATEAU_WARM_UP = 0.1
"""In epochs, since nobody knows how many there will be."""
_LEAST_GAIN = 0.01
"""In nats per word, which is 1% of the perplexity."""
_MOST_STALLS = 2
_MOST_LOSS = 100
"""In nats per word. A loss beyond it does not come back."""


@dataclass(frozen=True)
class StepStats:
    """Of one step, or summed over several."""

    loss: float = 0.0
    words: int = 0
    """Predicted, counting sentence boundaries."""
    seconds: float = 0.0
    padding: int = 0
    places: int = 0

    def __add__(self, other: "StepStats") -> "StepStats":
        return StepStats(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def mean_loss(self) -> float:
        return self.loss / self.words

    @property
    def words_per_second(self) -> float:
        return self.words / self.seconds

    @property
    def padding_share(self) -> float:
        return self.padding / self.places


class TrainingLog:
    """What one trainer shows as it runs, and adds to the log file."""

    def __init__(self, path: Path, direction: str, spec: TrainSpec) -> None:
        self._path, self._direction, self._spec = path, direction, spec
        self._recent: float | None = None
        self.unwritten: list[StepStats] = []

    def step(self, bar: progress.Bar, epochs: float, rate: float, step: StepStats) -> None:
        before = step.mean_loss if self._recent is None else self._recent
        self._recent = 0.95 * before + 0.05 * step.mean_loss
        bar.advance(step.words, f"{self._title(epochs)}, {self._text(self._recent)}")
        self.unwritten.append(step)
        if len(self.unwritten) == STEPS_PER_LINE:
            self._write("steps", epochs, sum(self.unwritten, StepStats()), learning_rate=rate)
            self.unwritten = []

    def validation(self, epochs: float, epoch: StepStats, loss: float | None) -> None:
        """`epoch` counts the epoch so far."""
        dev = {} if loss is None else {"dev_loss": loss, "dev_perplexity": math.exp(loss)}
        self._write("epoch" if epochs % 1 == 0 else "validation", epochs, epoch, **dev)
        facts = [self._text(epoch.mean_loss), f"{epoch.words_per_second:,.0f} words/s"]
        facts += [f"dev {self._text(loss)}"] if loss is not None else []
        share = f" at {epochs % 1:.0%}" if epochs % 1 else ""
        log.info("%s%s: %s.", self._title(epochs).capitalize(), share, ", ".join(facts))

    def _write(self, kind: str, epochs: float, stats: StepStats, **more: float) -> None:
        line = {
            "kind": kind,
            **({"direction": self._direction} if self._direction else {}),
            "epoch": round(epochs, 6),
            "loss": stats.mean_loss,
            "perplexity": perplexity(self._spec, stats.mean_loss),
            "words_per_second": round(stats.words_per_second),
            "padding": round(stats.padding_share, 4),
            **more,
        }
        with self._path.open("ab") as file:
            file.write(json.dumps(line).encode() + b"\n")

    def _title(self, epochs: float) -> str:
        return f"{self._direction} epoch {math.ceil(round(epochs, 9))}/{self._spec.epochs}".strip()

    def _text(self, loss: float) -> str:
        shown = perplexity(self._spec, loss)
        return f"loss {loss:.2f}" + ("" if shown is None else f", perplexity {shown:,.1f}")


def perplexity(spec: TrainSpec, loss: float) -> float | None:
    """Negative sampling gives no distribution over words, and so no perplexity."""
    return None if spec.kind.embeddings_only else math.exp(loss)


@dataclass
class TrainerState:
    epochs: int = 0
    """Finished."""
    steps: int = 0
    """In the epoch under way."""
    share: float = 0.0
    validations: int = 0
    halvings: int = 0
    stalls: int = 0
    """Validations in a row that gained too little."""
    dev_loss: float | None = None
    best_dev_loss: float | None = None
    best_epoch: int = 0
    stopped: bool = False
    epoch: StepStats = field(default_factory=StepStats)
    """Of the epoch under way, or else the last."""
    total: StepStats = field(default_factory=StepStats)


class Trainer:
    """One learner's rate, validations and best weights. A bilm has two."""

    def __init__(
        self, learner: Learner, prefix: str, spec: TrainSpec, sentences: int, log_path: Path
    ) -> None:
        """`prefix` begins the names of its tensors."""
        self.learner, self.prefix, self._spec = learner, prefix, spec
        self.direction = "backward" if prefix else "forward" if spec.kind.twice else ""
        self.state, self.log = TrainerState(), TrainingLog(log_path, self.direction, spec)
        self._best: dict[str, Tensor] | None = None
        self._validations_per_epoch = max(round(sentences / (spec.validate_every or math.inf)), 1)

    def run_epoch(self, epoch: int, bar: progress.Bar) -> Iterator[None]:
        """Pauses between steps, where `state_dict` is whole."""
        state = self.state
        if state.stopped or state.epochs >= epoch:
            return
        if not state.steps:
            state.epoch = StepStats()
        started = time.perf_counter()
        for batch in self.learner.batches(epoch, state.steps):
            rate = self._rate((epoch - 1 + state.share + batch.share / 2) / self._spec.epochs)
            loss = self.learner.learn(batch, rate, self._seed(epoch))
            self._check(loss / batch.words, epoch)
            step = StepStats(loss, batch.words, time.perf_counter() - started, *batch.places)
            state.steps, state.share = state.steps + 1, state.share + batch.share
            state.epoch, state.total = state.epoch + step, state.total + step
            self.log.step(bar, epoch - 1 + state.share, rate, step)
            due = int(state.share * self._validations_per_epoch)
            if state.validations < due < self._validations_per_epoch:
                state.validations = due
                self._validate(epoch)
                if state.stopped:
                    break
            yield
            started = time.perf_counter()
        else:
            state.share = 1.0
            self._validate(epoch)
        state.epochs, state.steps, state.share, state.validations = epoch, 0, 0.0, 0

    def snapshot(self, *, final: bool) -> tuple[dict[str, Tensor], float | None, int]:
        """Weights, with their dev loss and epoch. The final ones are the best, if that is kept."""
        if final and self._best is not None:
            return self._best, self.state.best_dev_loss, self.state.best_epoch
        return self.learner.weights(), self.state.dev_loss, self.state.epochs

    def state_dict(self) -> dict[str, Any]:
        learner = self.learner.state_dict()
        return {"standing": asdict(self.state), "best": self._best, "learner": learner}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        stats = {name: StepStats(**saved["standing"][name]) for name in ("epoch", "total")}
        self.state, self._best = TrainerState(**saved["standing"] | stats), saved["best"]
        self.learner.load_state_dict(saved["learner"])

    def _rate(self, share_of_training: float) -> float:
        """Not one of torch's schedulers: they count steps, and batches differ in size.

        ReduceLROnPlateau also compares with the best loss, where the papers take the one before.
        """
        peak = self._spec.peak_learning_rate
        if self._spec.schedule == "halving":
            return peak * 0.5**self.state.halvings
        if self._spec.schedule == "plateau":
            warmth = min(share_of_training * self._spec.epochs / _PLATEAU_WARM_UP, 1)
            return peak * warmth * 0.5**self.state.halvings
        return peak * min(share_of_training / _WARM_UP, 1, 2 * (1 - share_of_training))

    def _seed(self, epoch: int) -> int:
        """Each step has its own, so resuming needs no generator's state, and changes no weight."""
        entropy = [self._spec.seed, self.prefix == BACKWARD, epoch, self.state.steps]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])

    def _validate(self, epoch: int) -> None:
        state, spec, loss = self.state, self._spec, self.learner.validate()
        if loss is not None:
            self._check(loss, epoch)
            if spec.schedule == "plateau" and state.best_dev_loss is not None:
                has_stalled = loss > state.best_dev_loss - _LEAST_GAIN
                state.stalls = state.stalls + 1 if has_stalled else 0
                state.halvings += has_stalled
                state.stopped = state.stalls >= _MOST_STALLS
            if state.best_dev_loss is None or loss < state.best_dev_loss:
                state.best_dev_loss, state.best_epoch = loss, epoch
                self._best = self.learner.weights() if spec.keep == "best" else None
            if spec.schedule == "halving" and state.dev_loss is not None and loss > state.dev_loss:
                state.halvings += 1
                state.stopped = self._rate(1) <= spec.min_learning_rate
            state.dev_loss = loss
        self.log.validation(epoch - 1 + state.share, state.epoch, loss)

    def _check(self, loss: float, epoch: int) -> None:
        limit = math.inf if self._spec.kind.embeddings_only else _MOST_LOSS
        if not loss < limit:  # Also true of NaN.
            value = "NaN" if math.isnan(loss) else f"{loss:.3g}"
            raise DivergedError(f"The loss became {value} in epoch {epoch}")


class TrainingLoop:
    """Runs the trainers epoch by epoch, and saves their state so that a stopped run resumes."""

    def __init__(
        self, model: SavedModel, data: Dataset, spec: TrainSpec, workspace: Workspace, device: str
    ) -> None:
        self._model, self._spec, self._workspace, self._device = model, spec, workspace, device

        def learner(prefix: str) -> Learner:
            if spec.kind.embeddings_only:
                return SkipgramLearner(data.train.source, spec)
            return LstmLearner(model, data, spec, device, backward=prefix == BACKWARD)

        self._trainers = [
            Trainer(learner(prefix), prefix, spec, data.train.source.sentences, workspace.log)
            for prefix in model.shape.prefixes
        ]
        self._epochs = 0
        self._next_save = time.monotonic() + SECONDS_BETWEEN_SAVES

    def run(self) -> StepStats:
        """Saves the model, and returns what all the steps add up to."""
        if self._spec.epochs:
            with self._workspace.log.open("ab") as file:
                file.truncate(self._resume())
            gpus = [] if self._device == "cpu" else [torch.device(self._device)]
            with torch.random.fork_rng(devices=gpus):
                self._run_epochs()
        self._workspace.finish(*self._snapshot(final=True))
        return sum((trainer.state.total for trainer in self._trainers), StepStats())

    def _run_epochs(self) -> None:
        trainers, epochs = self._trainers, self._spec.epochs
        words = epochs * sum(trainer.learner.words for trainer in trainers)
        done = sum(trainer.state.total.words for trainer in trainers)
        log.info("The log is %s.", self._workspace.log)
        with progress.track("Training", words, "words", done) as bar:
            while self._epochs < epochs and not all(each.state.stopped for each in trainers):
                for trainer in trainers:
                    for _ in trainer.run_epoch(self._epochs + 1, bar):
                        if time.monotonic() >= self._next_save:
                            self._save()
                self._epochs += 1
                if self._spec.keep_checkpoints:
                    self._workspace.keep_checkpoint(self._epochs, *self._snapshot(final=False))
                self._save()

    def _snapshot(self, *, final: bool) -> tuple[SavedModel, bytes]:
        """The model with its facts, and its weights."""
        tensors: dict[str, torch.Tensor] = {}
        facts: dict[str, Any] = {"epochs_run": self._epochs}
        if self._spec.keep_checkpoints:
            facts["is_checkpoint"] = not final
        losses, last = [], StepStats()
        for trainer in self._trainers:
            weights, loss, epoch = trainer.snapshot(final=final)
            tensors |= {trainer.prefix + name: tensor for name, tensor in weights.items()}
            facts["backward_epoch" if trainer.prefix else "epoch"] = epoch
            losses += [] if loss is None else [loss]
            last += trainer.state.epoch
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise DivergedError(f"The weights became NaN in epoch {self._epochs}")
        facts["train_perplexity"] = perplexity(self._spec, last.mean_loss) if last.words else None
        if self._spec.schedule != "linear":
            facts["converged"] = all(trainer.state.stopped for trainer in self._trainers)
        facts["dev_perplexity"] = math.exp(fmean(losses)) if losses else None
        return replace(self._model, training=self._model.training | facts), save(tensors)

    def _save(self) -> None:
        started = time.monotonic()
        state = {
            "epochs": self._epochs,
            "courses": [trainer.state_dict() for trainer in self._trainers],
            "log_bytes": self._workspace.log.stat().st_size,
            "unlogged": {t.direction: [*map(astuple, t.log.unwritten)] for t in self._trainers},
            "arithmetic": self._arithmetic(),
        }
        # In memory first, since an exception inside torch's writer can abort the process.
        with _interrupt_deferred():
            torch.save(state, saved := io.BytesIO())
            write_file(self._workspace.state, saved.getvalue())
        now = time.monotonic()
        self._next_save = now + max(SECONDS_BETWEEN_SAVES, (now - started) / _MOST_TIME_SAVING)

    def _resume(self) -> int:
        """Returns how much of the log the saved state has earned."""
        path = self._workspace.state
        if not path.exists():
            return 0
        state = _read_state(path)
        self._epochs = state["epochs"]
        for trainer, saved in zip(self._trainers, state["courses"], strict=True):
            trainer.load_state_dict(saved)
            steps = state.get("unlogged", {}).get(trainer.direction, [])
            trainer.log.unwritten = [StepStats(*step) for step in steps]
        done = fmean(t.state.epochs + t.state.share for t in self._trainers)
        log.info("Resuming after %.2f epochs.", done)
        if state["arithmetic"] != self._arithmetic():
            log.warning(
                "This training began with %s and goes on with %s, so its weights may differ from "
                "an unbroken run's.",
                *(state["arithmetic"], self._arithmetic()),
            )
        return min(int(state["log_bytes"]), self._workspace.log.stat().st_size)

    def _arithmetic(self) -> str:
        threads = f"{torch.get_num_threads()} threads"
        place = f"torch {torch.__version__} on {threads if self._device == 'cpu' else 'CUDA'}"
        is_bf16 = product_type(torch.device(self._device), self._spec) == torch.bfloat16
        return f"{place} in bfloat16" if is_bf16 else place


def _read_state(path: Path) -> Any:
    # torch writes a checksum for each tensor, and does not check it.
    damage = (EOFError, OSError, RuntimeError, ValueError, pickle.UnpicklingError, BadZipFile)
    with suppress(*damage), ZipFile(path) as archive:
        if archive.testzip() is None:
            return torch.load(path, map_location="cpu", weights_only=True)
    raise InputError(f"{path} is damaged. Delete it to train from the start.")


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    usual, pressed = signal.getsignal(signal.SIGINT), list[int]()
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if pressed:
        usual(signal.SIGINT, None)
