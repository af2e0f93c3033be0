"""Probe: answers from stored results, and trains only what the store lacks."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from featstore import Features
from featstore.errors import SettingError
from featstore.features import unwrap
from featstore.fingerprints import fingerprint
from featstore.layers import format_layers
from featstore.rows import Rows
from featstore.storage.entry import OpenEntry
from featstore.storage.names import read_corpus_name
from featstore.storage.records import Record
from probes.defaults import DEFAULT_MEMORY, DEFAULT_SEED, MISSING
from probes.grouping import grouped
from probes.parsing import LayerSets, Names
from probes.running.entries import Entries
from probes.running.jobs import Job, Selection
from probes.running.planning import Line, plan
from probes.running.request import Request
from probes.running.shelf import ResultCache
from probes.running.transfer import at_home, transfer_jobs
from probes.running.upper_bound import word2tag_accuracies
from probes.stored.rows import cautions, row_of
from probes.tasks.label_maps import GivenMap
from probes.tasks.where import GivenWhere
from probes.training.settings import DEFAULT_PROBE

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client

log = logging.getLogger(__name__)


def run(
    features: Features | Iterable[Features],
    layers: LayerSets = None,
    task: Names = None,
    *,
    probe: str = DEFAULT_PROBE,
    seed: int | str | Iterable[int] = DEFAULT_SEED,
    where: GivenWhere = None,
    missing: str = MISSING[0],
    label_map: GivenMap = None,
    target_counts: str | tuple[int, int] | None = None,
    train_fraction: float | str | Iterable[float] = 1.0,
    train_words: int | None = None,
    test_corpus: Names = None,
    one_tag: str | None = None,
    pooling: str | None = None,
    units: int | str | Iterable[int] | None = None,
    hidden: int | None = None,
    dropout: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    l1: float | None = None,
    standardize: bool | None = None,
    control: bool = False,
    mdl: bool = False,
    untrained: bool | str | None = None,
    skipgram: str | None = None,
    word2tag: Names = None,
    memory: int | str = DEFAULT_MEMORY,
    device: str = "auto",
    client: Client | None = None,
) -> pd.DataFrame:
    """What `featstore probe --json` prints. The arguments are its flags.

    For a selection, the probe is trained, stopped and scored on the selected words only.
    With a Dask `client`, its workers do the training, a layer each.
    """
    given = dict(locals())
    import pandas as pd

    several = list(features) if isinstance(features, Iterable) else [features]
    if not several or not all(isinstance(each, Features) for each in several):
        raise SettingError(
            "A probe needs store.features(model, corpus), or a list of them, "
            f"not a {type(features).__name__}."
        )
    request, chosen = Request.parse(given), [unwrap(each) for each in several]
    if len({entry.layout for entry, _ in chosen}) > 1:
        raise SettingError("The features of one sweep must come from one store.")
    entries = Entries(chosen[0][0].layout, (entry for entry, _ in chosen))
    return pd.DataFrame([row for row, _ in sweep_rows(entries, chosen, request, ResultCache())])


def sweep_rows(
    entries: Entries, chosen: Sequence[tuple[OpenEntry, Rows]], request: Request, shelf: ResultCache
) -> list[tuple[Record, Job]]:
    selections = [(entry, Selection(rows, entry.corpus.record.words)) for entry, rows in chosen]
    _warn(note for entry, _ in chosen for note in _notes_on_entry(entry))
    lines = plan(entries, selections, request, shelf)
    mains = [line["main"] for line in lines]
    more: list[Record] = [{} for _ in lines]
    if taggers := entries.names("model", request.word2tag):
        more = [
            {"word2tag_accuracy": a} for a in word2tag_accuracies(entries, taggers, mains, shelf)
        ]
    compute([job for line in lines for job in line.values()], shelf, request)
    _warn(note for job in mains for note in cautions(job.entry.corpus, shelf.record(job)))
    seeds = {
        job: [shelf.record(each) for each in {j.id: j for j in group}.values()]
        for group in grouped(mains, lambda job: fingerprint(job.key | {"seed": None}))
        for job in group
    }
    return [
        (_row(line, seeds[line["main"]], shelf, fields), line["main"])
        for line, fields in zip(lines, more, strict=True)
    ]


def compute(jobs: list[Job], shelf: ResultCache, request: Request) -> None:
    lacking = {job.id: job for job in jobs if not shelf.has(job)}.values()
    if to_train := {home.id: home for home in map(at_home, lacking) if not shelf.has(home)}:
        work = list(to_train.values()), shelf, request.memory, request.device
        # Imported here: stored results need neither torch nor a cluster.
        if request.cluster:
            from probes.running.spreading import train_on

            train_on(request.cluster, *work)
        else:
            from probes.running.sweep import train_jobs

            train_jobs(*work)
    if transfers := [job for job in lacking if job.test_entry]:
        transfer_jobs(transfers, shelf)


def _row(line: Line, seeds: list[Record], shelf: ResultCache, more: Record) -> Record:
    main, records = line["main"], {role: shelf.record(job) for role, job in line.items()}
    cached = not any(job.id in shelf.computed for job in line.values())
    return row_of(records, main.spec, (main.entry, main.tested), seeds, cached=cached, more=more)


def _warn(notes: Iterable[str]) -> None:
    for note in dict.fromkeys(notes):
        log.warning("%s", note)


def _notes_on_entry(entry: OpenEntry) -> Iterable[str]:
    name, opened = entry.name, entry.corpus.record
    if name.pending and name.pending.id != entry.id:
        yield f"An --overwrite of {name} is unfinished, so this probes the old features."
    elif name.pending:
        yield f"Layers {format_layers(name.pending.layers)} of {name} are unfinished."
    now = read_corpus_name(entry.layout, name.corpus, opened.words_id)
    if now and (now.labels, now.splits) != (opened.labels, opened.splits):
        yield (
            f"The labels or splits of {name.corpus} have changed since these features were opened, "
            "and this probes the old ones. Call store.features again to have the new."
        )
