"""Probe: answers from stored results, and trains only what the store lacks."""

from __future__ import annotations

import logging
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, SupportsIndex

from featstore import Features
from featstore.devices import check_device
from featstore.errors import SettingError, require_integer
from featstore.features import unwrap
from featstore.layers import LayerChoice, parse_layers
from featstore.storage.records import Record
from featstore.storage.results import load_result
from probes.config import DEFAULT_MEMORY, DEFAULT_PROBE, DEFAULT_SEED, parse_memory
from probes.results import plan_jobs, result_row
from probes.tasks import dev_is_held_out

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)


def run(
    features: Features,
    layers: LayerChoice = None,
    task: str | Iterable[str] | None = None,
    *,
    probe: str = DEFAULT_PROBE,
    seed: int | Iterable[int] = DEFAULT_SEED,
    memory: int | str = DEFAULT_MEMORY,
    device: str = "auto",
) -> pd.DataFrame:
    """What `featstore probe --json` prints: a row per layer, task and seed.

    For a selection, the probe is trained, stopped and scored on the selected words only.
    """
    import pandas as pd

    return pd.DataFrame(result_rows(features, layers, task, probe, seed, memory, device))


def result_rows(
    features: Features,
    layers: LayerChoice,
    task: str | Iterable[str] | None,
    probe: str,
    seed: int | Iterable[int],
    memory: int | str,
    device: str,
) -> list[Record]:
    if not isinstance(features, Features):
        raise SettingError(
            f"A probe needs store.features(model, corpus), not a {type(features).__name__}."
        )
    memory = parse_memory(memory)
    check_device(device)
    entry, rows = unwrap(features)
    names = [task] if task is None or isinstance(task, str) else list(task)
    tasks = list(dict.fromkeys(entry.corpus.require_task(name) for name in names))
    seeds = list(dict.fromkeys(map(_seed, seed if isinstance(seed, Iterable) else [seed])))
    if not (tasks and seeds):
        raise SettingError("The list of tasks or of seeds is empty. Name at least one.")
    jobs = plan_jobs(entry, rows, parse_layers(layers) or features.layers, tasks, probe, seeds)
    if dev_is_held_out(entry.corpus):
        log.warning(
            "%s has no dev split, so a tenth of its training sentences stand in for it.",
            features.corpus,
        )
    stored = {job.id: record for job in jobs if (record := load_result(entry.layout, job.id))}
    results = dict(stored)
    if missing := [job for job in jobs if job.id not in stored]:
        from probes.sweep import train_jobs  # It imports torch, which stored results do not need.

        results |= train_jobs(features, missing, memory, device)
    return [result_row(entry.name, results[job.id], cached=job.id in stored) for job in jobs]


def _seed(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise SettingError(f"seed must be a whole number, 0 or more, not {value!r}.")
    require_integer("seed", operator.index(value), 0)
    return operator.index(value)
