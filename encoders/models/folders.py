"""Model folders on disk: finding them by pattern, naming them, and reading their JSON."""

import glob
import json
import logging
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeGuard

from featstore.errors import InputError, NotFoundError, SettingError, listed
from featstore.paths import PathLike, absolute
from featstore.wording import in_number_order

log = logging.getLogger(__name__)

CONFIG = "config.json"

_NAME_SLOT = "{name}"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_STEP = re.compile(r"(?:checkpoint|step)[-_]?([0-9]{1,15})")


def is_saved(model: object) -> TypeGuard[PathLike]:
    """In a folder or on the Hub, rather than in memory."""
    return isinstance(model, str | os.PathLike)


def is_hub_name(name: object) -> bool:
    """A Path is never one, and a folder of that name comes first."""
    return isinstance(name, str) and bool(_HUB_NAME.fullmatch(name)) and not Path(name).exists()


def holds_transformer(folder: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return "model_type" in json.loads((folder / CONFIG).read_bytes())
    return False


def nearby_models(folder: Path) -> str:
    """The end of a message about a model that is not there."""
    places = (folder, folder.parent)
    configs = [path for place in places for path in sorted(place.glob(f"*/{CONFIG}"))]
    nearby = [path.parent for path in configs if any(path.parent.glob("*model*"))]
    return f" Nearby: {listed(nearby, 10)}." if nearby else ""


def expand_models(patterns: Sequence[str]) -> list[str]:
    """Each model once. The matches of a pattern come in the order of their numbers."""
    models: dict[Path, str] = {}
    for pattern in patterns:
        for model in _matches(pattern):
            models.setdefault(absolute(Path(model).expanduser()), model)
    return list(models.values())


def distinct_names(models: Sequence[str], template: str | None, suffix: str) -> list[str]:
    """Each model's last part, with as many parts before it as tell the models apart."""
    template = _NAME_SLOT if template is None else template
    if len(models) > 1 and _NAME_SLOT not in template:
        raise SettingError(
            f"{len(models)} models cannot share one --model-name. Leave it out, or put "
            f"{_NAME_SLOT} in it, as in run1-{_NAME_SLOT}."
        )
    paths = [absolute(Path(model).expanduser()).parts for model in models]
    count = 1
    while len({parts[-count:] for parts in paths}) < len(paths):
        count += 1
    return [template.replace(_NAME_SLOT, "/".join(parts[-count:]) + suffix) for parts in paths]


def step_of(model: str, revision: str | None) -> int | None:
    """500 for a folder checkpoint-500 or a revision step500."""
    match = _STEP.fullmatch(revision or Path(model).name)
    return int(match[1]) if match else None


def read_json(path: Path, advice: str) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). {advice}") from None


def _matches(pattern: str) -> list[str]:
    path = Path(pattern).expanduser()
    if path.exists() or not glob.has_magic(pattern):
        return [pattern]
    found = sorted(glob.glob(str(path), recursive=True), key=in_number_order)  # noqa: PTH207
    models = [each for each in found if Path(each, CONFIG).is_file()]
    if not models:
        raise NotFoundError(f"No model folder matches {pattern}. Check the pattern.")
    if others := [each for each in found if each not in models and Path(each).is_dir()]:
        log.warning("Left out, as they have no %s: %s.", CONFIG, listed(others, 10))
    return models
