"""One damaged thing, and how it is put out of the way."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from featstore.errors import DamageError
from featstore.storage.places import StorePath

COLUMNS = ("kind", "model", "corpus", "layer", "part", "path", "problem", "repaired", "then")

BUILD_AGAIN = "Run the build or import again."


class Owner(NamedTuple):
    """As far as it is known."""

    model: str | None = None
    corpus: str | None = None
    layer: int | None = None
    part: int | None = None


@dataclass(frozen=True)
class Damage:
    kind: str
    path: StorePath
    problem: str
    repair: Callable[[], object] | None = field(repr=False)
    """None if there is nothing to drop."""
    then: str = BUILD_AGAIN
    """What is left to do after the repair. Empty if that restores everything."""
    owner: Owner = field(default_factory=Owner)


def dropping(path: StorePath) -> Callable[[], object] | None:
    """Also behind a link, since builds write through one, and would trust the file."""
    return partial(path.unlink, missing_ok=True) if path.exists() else None


def in_turn(*steps: Callable[[], object] | None) -> None:
    for step in filter(None, steps):
        step()


def problem_of(path: StorePath, read: Callable[[], object]) -> str | None:
    """What is wrong with a file that should be there, if `read` shows anything."""
    try:
        if path.exists():
            read()
            return None
    except DamageError as error:
        if path.exists():
            return "is empty" if path.is_file() and not path.stat().st_size else error.problem
    return "is missing"
