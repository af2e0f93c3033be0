"""`--out` during a training. A model that is there stays whole until the new one is."""

import json
import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from encoders.evaluation.scores import SCORES, TRANSLATIONS
from encoders.folders import CONFIG, read_json
from encoders.lstm.folder import FILES, UNFINISHED, SavedModel, read_model, write_model
from encoders.training.settings import TrainConfig
from featstore.errors import ConflictError, FeatstoreError, InputError, listed
from featstore.storage.records import written_aside

log = logging.getLogger(__name__)

LOG = "log.jsonl"

ALGORITHM = 1
"""Raise it when an unfinished training could not go on as it began."""

_CHECKPOINTS = "checkpoint-[0-9]*"
_SECONDS_BETWEEN_TRIES = 1.0

Identity = dict[str, Any]
"""The settings and the text's fingerprints: all that decides a model."""


class DivergedError(InputError):
    """The workspace ends the message with what is kept."""


class Workspace:
    def __init__(self, out: Path, identity: Identity, overwrite: bool) -> None:
        self._out, self._identity, self._overwrite = out, identity, overwrite
        self._work = out / UNFINISHED
        self._claim = self._work / "training.json"
        self.text, self.state = self._work / "text", self._work / "state.pt"
        self._replaces = False

    @property
    def log(self) -> Path:
        return self._home / LOG

    @property
    def _home(self) -> Path:
        """Where the log and the checkpoints go. Another model's are not in their way yet."""
        return self._work if self._replaces else self._out

    def same_model(self) -> SavedModel | None:
        """The folder's model if it was trained this way. Raises if saving would lose anything."""
        out = self._out
        if out.exists() and not out.is_dir():
            raise ConflictError(f"{out} is a file. Name a folder with --out.")
        taken = [name for name in (*FILES, LOG, SCORES, TRANSLATIONS) if (out / name).exists()]
        taken += [path.name for path in out.glob(_CHECKPOINTS)]
        try:
            model = read_model(out)
        except FeatstoreError:
            # A training that was killed while it saved has left its own files.
            if not taken or self._claim.exists():
                self._replaces = self._claim.exists() and self._read_claim()["replaces"]
                return None
            problem = f"{listed(taken)} of some other kind of model"
        else:
            if not (changed := _changes(model.training, self._identity)):
                return model
            problem = f"another model (changed: {listed(changed)})"
        self._refuse_unless_overwrite(problem)
        self._replaces = True
        return None

    def tidy(self) -> None:
        """After a kill that came just after the model was saved."""
        if self._claim.exists() and not _changes(self._read_claim(), self._identity):
            with self._locked():
                shutil.rmtree(self._work, ignore_errors=True)

    @contextmanager
    def entered(self) -> Iterator[SavedModel | None]:
        """Gives the model if another run has saved it meanwhile."""
        made = [p for p in (self._out, *self._out.absolute().parents) if not p.exists()]
        if self._work.exists() and not self._claim.exists() and self._holds_other_files():
            raise ConflictError(f"{self._work} is in the way. Choose a new --out.")
        with self._locked():
            claimed = False
            try:
                if (model := self.same_model()) is None:
                    self._take_over()
                    claimed = True
                yield model
            except DivergedError as error:
                advice = "no model was saved. Try a lower --learning-rate"
                if self.state.exists():
                    advice += f", with a new --out or with --overwrite. See {self.log}"
                raise InputError(f"{error}, so {advice}.") from None
            finally:
                self._leave(claimed, made)

    def keep_checkpoint(self, epoch: int, model: SavedModel, weights: bytes) -> None:
        write_model(self._home / f"checkpoint-{epoch}", model, weights)

    def finish(self, model: SavedModel, weights: bytes) -> None:
        """Safe to repeat after a kill."""
        if self._replaces:
            self._remove_earlier_model()
            if self.log.exists():
                shutil.copyfile(self.log, self._out / LOG)
            for path in list(self._work.glob(_CHECKPOINTS)):
                _remove(self._out / path.name)
                path.replace(self._out / path.name)
        write_model(self._out, model, weights)
        self._claim.unlink()

    def _take_over(self) -> None:
        claim = self._identity | {"algorithm": ALGORITHM}
        if self._claim.exists():
            earlier = self._read_claim()
            if not (changed := _changes(earlier, claim, exactly=True)):
                return
            if self.state.exists():
                problem = f"an unfinished training of another model (changed: {listed(changed)})"
                self._refuse_unless_overwrite(problem)
            home = self._work if earlier["replaces"] else self._out
            for path in [self.state, home / LOG, *home.glob(_CHECKPOINTS)]:
                _remove(path)
        for path in (self.state, self.text):
            _remove(path)
        with written_aside(self._claim) as aside:
            aside.write_text(json.dumps(claim | {"replaces": self._replaces}))

    def _leave(self, claimed: bool, made: list[Path]) -> None:
        """Unless there is something to resume, no trace stays."""
        if self._claim.exists() and (self.state.exists() or not claimed):
            return
        if self._claim.exists():
            for path in [self.log, *self._home.glob(_CHECKPOINTS)]:
                _remove(path)
        shutil.rmtree(self._work, ignore_errors=True)
        with suppress(OSError):
            for folder in made:
                folder.rmdir()

    def _remove_earlier_model(self) -> None:
        (self._out / CONFIG).unlink(missing_ok=True)
        for name in (LOG, SCORES, TRANSLATIONS):
            _remove(self._out / name)
        for folder in self._out.glob(_CHECKPOINTS):
            with suppress(FeatstoreError):  # Another tool's checkpoints are not ours to remove.
                if _changes(read_model(folder).training, self._identity):
                    shutil.rmtree(folder)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # Polled, because the run that holds the lock removes its folder at the end.
        lock, waiting = FileLock(self._work / "lock"), False
        while not lock.is_locked:
            self._work.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                if not waiting:
                    log.warning("Waiting for another training in %s.", self._out)
                waiting = True
                time.sleep(_SECONDS_BETWEEN_TRIES)
        try:
            yield
        finally:
            lock.release()

    def _holds_other_files(self) -> bool:
        ours = ("lock", self._claim.name, self.text.name, self.state.name)
        return not all(path.name.startswith(ours) for path in self._work.iterdir())

    def _read_claim(self) -> dict[str, Any]:
        return dict(read_json(self._claim, f"Delete {self._work} to train from the start."))

    def _refuse_unless_overwrite(self, problem: str) -> None:
        if not self._overwrite:
            raise ConflictError(
                f"{self._out} holds {problem}. Choose a new --out, or pass --overwrite."
            )


def _changes(earlier: dict[str, Any], now: Identity, *, exactly: bool = False) -> list[str]:
    defaults = asdict(TrainConfig()) | dict.fromkeys(["text", "dev_text", "algorithm"])
    if not exactly:
        del defaults["algorithm"]
        if not now["keep_checkpoints"]:  # They do not change the model.
            del defaults["keep_checkpoints"]
    return [name for name, d in defaults.items() if earlier.get(name, d) != now.get(name, d)]


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
