"""The training loop of every objective."""

import io
import logging
import math
import pickle
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, replace
from pathlib import Path
from statistics import fmean
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import torch
from safetensors.torch import save

from encoders.lstm.folder import SavedModel
from encoders.training.course import Course
from encoders.training.data import Data
from encoders.training.learners import make_learners
from encoders.training.log import Tally, TrainingLog, perplexity
from encoders.training.settings import TrainConfig
from encoders.training.workspace import DivergedError, Workspace
from featstore import progress
from featstore.errors import InputError
from featstore.storage.paths import written_aside

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 60.0
_MOST_TIME_SAVING = 0.02


class Training:
    def __init__(
        self, model: SavedModel, data: Data, config: TrainConfig, workspace: Workspace, device: str
    ) -> None:
        self._model, self._config, self._workspace = model, config, workspace
        self._device = device
        learners = make_learners(model, data, config, self._device)
        names = ("forward", "backward") if config.kind.twice else ("",)
        self._courses = {
            prefix: Course(learner, name, config, data.train.source.sentences)
            for (prefix, learner), name in zip(learners.items(), names, strict=True)
        }
        self._epochs = 0
        self._unlogged: dict[str, list[Tally]] = {}
        self._next_save = time.monotonic() + SECONDS_BETWEEN_SAVES

    def run(self) -> Tally:
        """Saves the model, and returns what all the steps add up to."""
        courses = list(self._courses.values())
        if self._config.epochs:
            gpus = [] if self._device == "cpu" else [torch.device(self._device)]
            with self._workspace.log.open("ab") as file, torch.random.fork_rng(devices=gpus):
                file.truncate(self._resume())
                self._run_epochs(courses, file)
        self._workspace.finish(*self._snapshot(final=True))
        return sum((course.standing.total for course in courses), Tally())

    def _run_epochs(self, courses: Sequence[Course], file: IO[bytes]) -> None:
        words = self._config.epochs * sum(course.learner.words for course in courses)
        done = sum(course.standing.total.words for course in courses)
        log.info("The log is %s.", self._workspace.log)
        with progress.track("Training", words, "words", done) as bar:
            training_log = TrainingLog(file, bar, self._config, self._unlogged)
            while self._epochs < self._config.epochs and not all(
                course.standing.stopped for course in courses
            ):
                for course in courses:
                    for _ in course.run_epoch(self._epochs + 1, training_log):
                        if time.monotonic() >= self._next_save:
                            self._save()
                self._epochs += 1
                if self._config.keep_checkpoints:
                    self._workspace.keep_checkpoint(self._epochs, *self._snapshot(final=False))
                self._save()

    def _snapshot(self, *, final: bool) -> tuple[SavedModel, bytes]:
        """The model with its facts, and its weights."""
        tensors: dict[str, torch.Tensor] = {}
        facts: dict[str, Any] = {"epochs_run": self._epochs}
        if self._config.keep_checkpoints:
            facts["is_checkpoint"] = not final
        losses, last = [], Tally()
        for prefix, course in self._courses.items():
            weights, loss, epoch = course.kept() if final else course.latest()
            tensors |= {prefix + name: tensor for name, tensor in weights.items()}
            facts["backward_epoch" if prefix else "epoch"] = epoch
            losses += [] if loss is None else [loss]
            last += course.standing.epoch
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise DivergedError(f"The weights became NaN in epoch {self._epochs}")
        facts["train_perplexity"] = perplexity(self._config, last.mean_loss) if last.words else None
        facts["dev_perplexity"] = math.exp(fmean(losses)) if losses else None
        return replace(self._model, training=self._model.training | facts), save(tensors)

    def _save(self) -> None:
        started = time.monotonic()
        state = {
            "epochs": self._epochs,
            "courses": [course.state() for course in self._courses.values()],
            "log_bytes": self._workspace.log.stat().st_size,
            "unlogged": {name: [*map(astuple, steps)] for name, steps in self._unlogged.items()},
            "arithmetic": self._arithmetic(),
        }
        # In memory first, since an exception inside torch's writer can abort the process.
        with _ctrl_c_put_off(), written_aside(self._workspace.state) as aside:
            torch.save(state, saved := io.BytesIO())
            aside.write_bytes(saved.getbuffer())
        now = time.monotonic()
        self._next_save = now + max(SECONDS_BETWEEN_SAVES, (now - started) / _MOST_TIME_SAVING)

    def _resume(self) -> int:
        """Returns how much of the log the saved state has earned."""
        path = self._workspace.state
        if not path.exists():
            return 0
        state = _read_state(path)
        for name, steps in state.get("unlogged", {}).items():
            self._unlogged[name] = [Tally(*step) for step in steps]
        self._epochs = state["epochs"]
        for course, saved in zip(self._courses.values(), state["courses"], strict=True):
            course.restore(saved)
        done = fmean(c.standing.epochs + c.standing.share for c in self._courses.values())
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
        return f"torch {torch.__version__} on {threads if self._device == 'cpu' else 'CUDA'}"


def _read_state(path: Path) -> Any:
    # torch writes a checksum for each tensor, and does not check it.
    damage = (EOFError, OSError, RuntimeError, ValueError, pickle.UnpicklingError, BadZipFile)
    with suppress(*damage), ZipFile(path) as archive:
        if archive.testzip() is None:
            return torch.load(path, map_location="cpu", weights_only=True)
    raise InputError(f"{path} is damaged. Delete it to train from the start.")


@contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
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
