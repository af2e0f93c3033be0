"""Probe: answers from stored results, and trains only what the store lacks."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

from featstore import Features
from featstore.devices import check_device
from featstore.errors import SettingError
from featstore.features import unwrap
from featstore.layers import LayerChoice, format_layers, parse_layers
from featstore.reading.entry import OpenEntry
from featstore.results.scoring import result_row
from featstore.results.tasks import dev_is_held_out
from featstore.storage.records import Record
from featstore.storage.results import load_result
from probes.config import (
    DEFAULT_MEMORY,
    DEFAULT_PROBE,
    DEFAULT_SEED,
    parse_memory,
    parse_seeds,
    parse_tasks,
)
from probes.results import plan_jobs

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)


def run(
    features: Features,
    layers: LayerChoice = None,
    task: str | Iterable[str] | None = None,
    *,
    probe: str = DEFAULT_PROBE,
    seed: int | str | Iterable[int] = DEFAULT_SEED,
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
    seed: int | str | Iterable[int],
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
    tasks = list(dict.fromkeys(entry.corpus.require_task(name) for name in parse_tasks(task)))
    chosen = parse_layers(layers) or features.layers
    jobs = plan_jobs(entry, rows, chosen, tasks, probe, parse_seeds(seed))
    _warn_of_entry(entry)
    stored = {job.id: record for job in jobs if (record := load_result(entry.layout, job.id))}
    results = dict(stored)
    if missing := [job for job in jobs if job.id not in stored]:
        from probes.sweep import train_jobs  # It imports torch, which stored results do not need.

        results |= train_jobs(features, missing, memory, device)
    for name in dict.fromkeys(j.task for j in jobs if results[j.id]["counts"]["classes"] == 1):
        log.warning("All training words have the same %s, so there is nothing to learn.", name)
    return [result_row(entry.name, results[job.id], cached=job.id in stored) for job in jobs]


def _warn_of_entry(entry: OpenEntry) -> None:
    name = entry.name
    for warning in entry.corpus.record.warnings:
        log.warning("%s", warning)
    if dev_is_held_out(entry.corpus):
        log.warning("%s has no dev split, so a tenth of its train sentences stand in.", name.corpus)
    if name.pending and name.pending.id != entry.id:
        log.warning("An --overwrite of %s is unfinished, so this probes the old features.", name)
    elif name.pending:
        log.warning("Layers %s of %s are unfinished.", format_layers(name.pending.layers), name)
