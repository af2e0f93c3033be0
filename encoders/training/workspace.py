"""`--out` during a training. A model that is there stays whole until the new one is."""

import json
import logging
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from encoders.models.folders import CONFIG, read_json
from encoders.models.lstm.folder import (
    ASIDE,
    FILES,
    SCORES,
    UNFINISHED,
    WEIGHTS,
    SavedModel,
    read_model,
    remove_scores,
    write_model,
)
from encoders.spec import TrainSpec
from featstore.errors import ConflictError, FeatstoreError, InputError, listed
from featstore.storage.paths import write_file

log = logging.getLogger(__name__)

ALGORITHM = 1
"""Raise it when an unfinished training could not go on as it began."""

LOG = "log.jsonl"

_SECONDS_BETWEEN_TRIES = 1.0


class DivergedError(InputError):
    """The workspace ends the message with what to do."""


class Workspace:
    def __init__(self, out: Path, spec: TrainSpec, fingerprints: Mapping[str, str]) -> None:
        """`fingerprints` are those of the `text` and the `dev_text`."""
        self._out, self._spec = out, spec
        self.identity = spec.record() | dict(fingerprints)
        self._work = out / UNFINISHED
        self._claim, self._lock = self._work / "training.json", self._work / "lock"
        self.text, self.state = self._work / "text", self._work / "state.pt"
        self._replaces = False

    @property
    def log(self) -> Path:
        return self._home(self._replaces) / LOG

    def same_model(self) -> SavedModel | None:
        """The folder's model if it was trained this way. Raises if saving would lose anything."""
        out = self._out
        if out.exists() and not out.is_dir():
            raise ConflictError(f"{out} is a file. Name a folder with --out.")
        try:
            model = read_model(out)
        except FeatstoreError:
            claim = self._read_claim()
            taken = self._in_the_way(claim)
            self._replaces = bool(taken or (claim and claim["replaces"]))
            if not taken:
                return None
            problem = f"the {listed(path.name for path in taken)} of some other kind of model"
        else:
            changed = self._changes_from_model(model.training)
            if not (changed or _is_checkpoint(out, model)):
                return model
            self._replaces, problem = True, f"another model (changed: {listed(changed)})"
            if not changed:
                problem = f"this training's checkpoint after epoch {model.training['epochs_run']}"
        self._refuse_unless_overwrite(problem)
        if self._spec.keep_checkpoints and (others := _foreign_checkpoints(out)):
            raise ConflictError(f"{others[0]} is another tool's checkpoint. Choose a new --out.")
        return None

    def tidy(self) -> None:
        """After a kill that came just after the model was saved."""
        if self._claim_is_ours():
            with self._locked():
                if self._claim_is_ours() or not self._claim.exists():
                    self._clear_work()

    @contextmanager
    def entered(self) -> Iterator[SavedModel | None]:
        """Gives the model if another run has saved it meanwhile."""
        made = [p for p in (self._out, *self._out.absolute().parents) if not p.exists()]
        others = {p for p in self._work.glob("*") if not p.name.startswith(self._claim.name)}
        if others - {self._lock} and not self._claim.exists():
            raise ConflictError(f"{self._work} is in the way. Choose a new --out.")
        with self._locked():
            try:
                if model := self.same_model():
                    yield model
                else:
                    self._take_over()
                    with self._discarded_on_bad_input():
                        yield None
            finally:
                if not self._claim.exists():
                    self._clear_work()
                    with suppress(OSError):
                        for folder in made:
                            folder.rmdir()

    def keep_checkpoint(self, epoch: int, model: SavedModel, weights: bytes) -> None:
        write_model(self._home(self._replaces) / f"checkpoint-{epoch}", model, weights)

    def finish(self, model: SavedModel, weights: bytes) -> None:
        """Safe to repeat after a kill."""
        if self._replaces:
            self._remove_earlier_model()
            if self.log.exists():
                shutil.copyfile(self.log, self._out / LOG)
            for folder, checkpoint in _checkpoints(self._work).items():
                write_model(self._out / folder.name, checkpoint, (folder / WEIGHTS).read_bytes())
                _remove_checkpoint(folder)
        write_model(self._out, model, weights)
        self._clear_work()

    def _changes(self, earlier: Mapping[str, Any]) -> list[str]:
        """From an unfinished training's claim."""
        now = self._new_claim()
        defaults = TrainSpec.saved_defaults() | dict.fromkeys(["text", "dev_text", "algorithm"])
        defaults["precision"] = now.get("precision")  # Before it was saved, the device chose it.
        return [name for name, d in defaults.items() if earlier.get(name, d) != now.get(name, d)]

    def _changes_from_model(self, earlier: Mapping[str, Any]) -> list[str]:
        """Only what alters the weights counts, and checkpoints that are wanted but not there."""
        matters = {
            "algorithm": False,
            # A model of format version 1 names neither, and was trained without both.
            "tokenize": "tokenize" in earlier or self._spec.tokenize == "moses",
            "truecase": "tokenize" in earlier or bool(self._spec.truecase),
            "dev_text": self._spec.needs_dev,
            "keep_checkpoints": self._spec.keep_checkpoints,
        }
        return [name for name in self._changes(earlier) if matters.get(name, True)]

    def _in_the_way(self, claim: dict[str, Any] | None) -> list[Path]:
        """In a folder without a readable model, what is not an unfinished training's own."""
        names, kept = {*FILES, LOG, SCORES}, list(_checkpoints(self._out))
        if claim and not claim["replaces"]:
            # Only with a saved state can it have begun to write its model, the config last.
            names -= {LOG, *(set(FILES) - {CONFIG} if self.state.exists() else [])}
            kept = []
        files = [self._out / name for name in sorted(names) if (self._out / name).exists()]
        return [*files, *kept, *_foreign_checkpoints(self._out)]

    def _home(self, replaces: bool) -> Path:
        """Of the log and the checkpoints, which must not take the place of another model's yet."""
        return self._work if replaces else self._out

    def _take_over(self) -> None:
        if earlier := self._read_claim():
            if not (changed := self._changes(earlier)):
                return
            if self.state.exists():
                problem = f"an unfinished training of another model (changed: {listed(changed)})"
                self._refuse_unless_overwrite(problem)
            self._discard(earlier)
        write_file(self._claim, json.dumps(self._new_claim()).encode())

    def _claim_is_ours(self) -> bool:
        claim = self._read_claim()
        return claim is not None and not self._changes(claim)

    def _new_claim(self) -> dict[str, Any]:
        return self.identity | {"algorithm": ALGORITHM, "replaces": self._replaces}

    @contextmanager
    def _discarded_on_bad_input(self) -> Iterator[None]:
        """Unless it has saved a state, a training that cannot go on leaves no trace."""
        try:
            yield
        except InputError as error:
            advice = "Try a lower --learning-rate."
            if self.state.exists():
                advice += f" What came before is kept (see {self.log}), so give a new --out too."
            else:
                self._discard(self._new_claim())
            if isinstance(error, DivergedError):
                raise InputError(f"{error}, so no model was saved. {advice}") from None
            raise

    def _discard(self, claim: dict[str, Any]) -> None:
        home = self._home(claim["replaces"])
        for folder, checkpoint in _checkpoints(home).items():
            if all(checkpoint.training.get(name) == claim[name] for name in ("text", "seed")):
                _remove_checkpoint(folder)
        _remove([self.state, self.text, home / LOG, self._claim])

    def _clear_work(self) -> None:
        """The claim goes last, so that what a kill leaves is still known to be ours."""
        _remove(set(self._work.glob("*")) - {self._claim, self._lock})
        shutil.rmtree(self._work, ignore_errors=True)

    def _remove_earlier_model(self) -> None:
        _remove([self._out / CONFIG, self._out / LOG])
        remove_scores(self._out)
        for folder, checkpoint in _checkpoints(self._out).items():
            if self._changes_from_model(checkpoint.training):
                _remove_checkpoint(folder)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # Polled, because the run that holds the lock removes its folder at the end.
        lock, waiting = FileLock(self._lock), False
        while not lock.is_locked:
            self._work.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except (Timeout, FileNotFoundError):
                if not waiting:
                    log.warning("Waiting for another training in %s.", self._out)
                waiting = True
                time.sleep(_SECONDS_BETWEEN_TRIES)
        try:
            yield
        finally:
            lock.release()

    def _read_claim(self) -> dict[str, Any] | None:
        if not self._claim.exists():
            return None
        return dict(read_json(self._claim, f"Delete {self._work} to train from the start."))

    def _refuse_unless_overwrite(self, problem: str) -> None:
        if not self._spec.overwrite:
            raise ConflictError(
                f"{self._out} holds {problem}. Choose a new --out, or pass --overwrite."
            )


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _checkpoints(home: Path) -> dict[Path, SavedModel]:
    found = {}
    for folder in _checkpoint_folders(home):
        with suppress(FeatstoreError):
            found[folder] = read_model(folder)
    return found


def _is_checkpoint(folder: Path, model: SavedModel) -> bool:
    """It has the settings of the whole training, but not the weights that this ends with."""
    if "is_checkpoint" in model.training:
        return bool(model.training["is_checkpoint"])
    # Earlier releases did not say. They wrote a log beside a finished model only.
    return bool(model.training.get("keep_checkpoints")) and not (folder / LOG).exists()


def _foreign_checkpoints(home: Path) -> list[Path]:
    """Neither ours, nor what a kill left of one of ours."""
    ours, unfinished = _checkpoints(home), {*FILES, ASIDE} - {CONFIG}
    return [
        folder
        for folder in _checkpoint_folders(home)
        if folder not in ours
        and (folder.is_file() or {path.name for path in folder.iterdir()} - unfinished)
    ]


def _remove_checkpoint(folder: Path) -> None:
    """Files that featstore did not write stay."""
    remove_scores(folder)
    for name in reversed(FILES):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def _checkpoint_folders(home: Path) -> Iterator[Path]:
    named = sorted(home.glob("checkpoint-*"))
    return (path for path in named if re.fullmatch(r"checkpoint-[0-9]+", path.name))
