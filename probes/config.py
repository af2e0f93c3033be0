"""Settings of `probe`, checked before any work starts."""

import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import SupportsIndex

from featstore.errors import SettingError, require_choice

DEFAULT_PROBE = "linear"
DEFAULT_SEED = 0
DEFAULT_MEMORY = "2GB"


@dataclass(frozen=True)
class ProbeSettings:
    """Everything here is part of a result's key."""

    hidden: int | None
    """Units in the hidden layer. None is logistic regression."""
    dropout: float
    learning_rate: float
    batch_size: int
    """At most: few training words get smaller batches."""
    patience: int
    """Stop after this many stalled epochs. Each of them halves the learning rate."""
    max_epochs: int = 50
    least_gain: float = 0.001
    least_drop: float = 0.005
    """An epoch stalls if dev accuracy gains less than the one, and dev loss drops by a smaller
    share than the other."""
    ridge: float = 200.0
    """Times width / training words, it damps whitening, which on few words would swell noise."""


PROBES = {
    "linear": ProbeSettings(None, dropout=0.0, learning_rate=0.01, batch_size=2048, patience=2),
    "mlp": ProbeSettings(256, dropout=0.2, learning_rate=0.005, batch_size=1024, patience=3),
}

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def probe_settings(probe: str) -> ProbeSettings:
    require_choice("probe", probe, list(PROBES))
    return PROBES[probe]


def parse_tasks(task: str | Iterable[str] | None) -> list[str | None]:
    """None stands for the corpus's default task."""
    if task is None:
        return [None]
    names: list[str | None] = (
        [name.strip() for name in task.split(",")] if isinstance(task, str) else list(task)
    )
    if not names:
        raise SettingError("The list of tasks is empty. Name at least one.")
    return names


def parse_seeds(seed: int | str | Iterable[int]) -> list[int]:
    given: Iterable[object] = seed if isinstance(seed, Iterable) else [seed]
    if isinstance(seed, str):
        given = [int(n) if n.strip().isdecimal() else n for n in seed.split(",")]
    seeds = [operator.index(n) if isinstance(n, SupportsIndex) else -1 for n in given]
    if not seeds or min(seeds) < 0:
        raise SettingError(f"Cannot read {seed!r} as seeds. Give whole numbers, as in 0 or 0,1,2.")
    return list(dict.fromkeys(seeds))


def parse_memory(memory: int | str) -> int:
    match = re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?)\s*([kmgt]i?)?b?\s*", str(memory).lower())
    if not match:
        raise SettingError(f"Cannot read {memory!r} as an amount of memory. Write 2GB or 256MB.")
    return int(float(match[1]) * _UNITS[match[2] or ""])
