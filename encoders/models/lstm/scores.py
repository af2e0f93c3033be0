"""A model's scores and translations, kept in its folder. Reading them needs no torch."""

import logging
import re
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from featstore.errors import StoreError
from featstore.fingerprints import bytes_fingerprint, file_fingerprint
from featstore.storage.paths import written_aside
from featstore.storage.records import Record, merged_scores, read_record, write_record

log = logging.getLogger(__name__)

SCORES = "scores.json"
TRANSLATIONS = "translations"

_LOCK = ".scores.lock"

Scored = tuple[Record, list[str] | None]
"""A score, and the lines that a decoder gave."""


def read_scores(folder: Path, weights: str) -> list[Record]:
    """Those of the weights with this fingerprint, a record per test text, the latest last."""
    record = read_record(folder / SCORES, "Delete that file, and run featstore evaluate again.")
    return record["scores"] if record and record["weights"] == weights else []


def translations_path(folder: Path, name: str) -> Path:
    return folder / TRANSLATIONS / (re.sub(r"[^\w.-]", "-", name)[:200] + ".txt")


def find_score(folder: Path, weights: str, name: str, key: str) -> Scored | None:
    path = translations_path(folder, name)
    for score in read_scores(folder, weights):
        if (score["name"], score["key"]) == (name, key):
            if "translations" not in score:
                return score, None
            if path.is_file() and file_fingerprint(path) == score["translations"]:
                return score, path.read_bytes().decode().split("\n")[:-1]
    return None


def save_score(folder: Path, weights: str, score: Record, lines: list[str] | None) -> Record | None:
    """It replaces one of the same name. None if the folder cannot be written."""
    try:
        with FileLock(folder / _LOCK):
            if lines is not None:
                text = "".join(f"{line}\n" for line in lines).encode()
                score = score | {"translations": bytes_fingerprint(text)}
                with written_aside(translations_path(folder, score["name"])) as aside:
                    aside.write_bytes(text)
            earlier = read_scores(folder, weights)
            if any(s["name"] == score["name"] and s["key"] != score["key"] for s in earlier):
                log.warning(
                    "This replaces other scores named %s. --name keeps both.", score["name"]
                )
            scores = merged_scores(earlier, [score])
            write_record(folder / SCORES, {"weights": weights, "scores": scores})
    except OSError as error:
        log.warning("The scores are not saved with the model: %s", error)
        return None
    return score


def remove_scores(folder: Path) -> None:
    """With the translations that they name, and no other file."""
    with suppress(StoreError):
        for score in (read_record(folder / SCORES) or {}).get("scores", []):
            translations_path(folder, score["name"]).unlink(missing_ok=True)
    with suppress(OSError):
        (folder / TRANSLATIONS).rmdir()
    for name in (SCORES, _LOCK):
        (folder / name).unlink(missing_ok=True)
