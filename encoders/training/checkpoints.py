"""The folders checkpoint-N. Files that featstore did not write are never removed from one."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from encoders.evaluation.scores import remove_scores
from encoders.folders import CONFIG
from encoders.lstm.folder import ASIDE, FILES, SavedModel, read_model
from featstore.errors import FeatstoreError

LOG = "log.jsonl"


def checkpoint_path(home: Path, epoch: int) -> Path:
    return home / f"checkpoint-{epoch}"


def checkpoints(home: Path) -> dict[Path, SavedModel]:
    found = {}
    for folder in _folders(home):
        with suppress(FeatstoreError):
            found[folder] = read_model(folder)
    return found


def is_checkpoint(folder: Path, model: SavedModel) -> bool:
    """It has the settings of the whole training, but not the weights that this ends with."""
    if "is_checkpoint" in model.training:
        return bool(model.training["is_checkpoint"])
    # Earlier releases did not say. They wrote a log beside a finished model only.
    return bool(model.training.get("keep_checkpoints")) and not (folder / LOG).exists()


def foreign_checkpoints(home: Path) -> list[Path]:
    """Neither ours, nor what a kill left of one of ours."""
    ours, unfinished = checkpoints(home), {*FILES, ASIDE} - {CONFIG}
    return [
        folder
        for folder in _folders(home)
        if folder not in ours
        and (folder.is_file() or {path.name for path in folder.iterdir()} - unfinished)
    ]


def remove_checkpoint(folder: Path) -> None:
    remove_scores(folder)
    for name in reversed(FILES):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def _folders(home: Path) -> Iterator[Path]:
    named = sorted(home.glob("checkpoint-*"))
    return (path for path in named if re.fullmatch(r"checkpoint-[0-9]+", path.name))
