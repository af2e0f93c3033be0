"""Probe: answers from stored results, and trains only what the store lacks."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from featstore import Features
from featstore.compute.cluster import Cluster
from featstore.errors import SettingError
from featstore.features import unwrap
from featstore.fingerprints import fingerprint
from featstore.rows import Rows
from featstore.storage.entry import OpenEntry
from featstore.storage.names import read_corpus_name
from featstore.storage.records import Record
from featstore.wording import format_layers
from probes.grouping import grouped
from probes.parsing import Layers, LayerSets, Names
from probes.running.entries import Entries
from probes.running.jobs import Job, ResultCache
from probes.running.planning import plan
from probes.running.rescoring import transfer, word2tag_columns
from probes.spec import DEFAULT_MEMORY, ProbeSpec
from probes.stored.rows import best_layers, cautions, confusion_rows, row_of, tag_rows
from probes.tasks.label_maps import GivenMap
from probes.tasks.loading import metric_of
from probes.tasks.spec import GivenWhere, TaskSpec

if TYPE_CHECKING:
    import pandas as pd
    from distributed import Client


log = logging.getLogger(__name__)


def run(
    features: Features | Iterable[Features],
    layers: LayerSets = None,
    task: Names = None,
    *,
    probe: Any = ProbeSpec.probe,
    metric: str | None = TaskSpec.metric,
    cv: int | None = None,
    group: str | None = None,
    seed: int | str | Iterable[int] = 0,
    where: GivenWhere = None,
    missing: str = TaskSpec.missing,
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
    by_head: bool = False,
    control: bool = False,
    mdl: bool = False,
    untrained: bool | str | None = None,
    skipgram: str | None = None,
    word2tag: Names = None,
    memory: int | str = DEFAULT_MEMORY,
    device: str = ProbeSpec.device,
    client: Client | None = None,
) -> pd.DataFrame:
    """Train a probe on each layer, unless it is stored, and give a row for each result.

    The arguments are the flags of `featstore probe`, and the columns are those of its `--json`.

    `probe` may also be a scikit-learn estimator. For a selection, the probe is trained,
    stopped and scored on the selected rows only. With a Dask `client`, its workers do the training.
    """
    from probes.stored.frame import ResultFrame

    several = list(features) if isinstance(features, Iterable) else [features]
    if not several or not all(isinstance(each, Features) for each in several):
        raise SettingError(
            "A probe needs store.features(model, corpus), or a list of them, "
            f"not a {type(features).__name__}."
        )
    spec = ProbeSpec.parse(
        layers=layers,
        task=task,
        probe=probe,
        metric=metric,
        cv=cv,
        group=group,
        seed=seed,
        where=where,
        missing=missing,
        label_map=label_map,
        target_counts=target_counts,
        train_fraction=train_fraction,
        train_words=train_words,
        test_corpus=test_corpus,
        one_tag=one_tag,
        pooling=pooling,
        units=units,
        hidden=hidden,
        dropout=dropout,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        l1=l1,
        standardize=standardize,
        by_head=by_head,
        control=control,
        mdl=mdl,
        untrained=untrained,
        skipgram=skipgram,
        word2tag=word2tag,
        memory=memory,
        device=device,
    )
    cluster, chosen = Cluster.of(client), [unwrap(each) for each in several]
    if len({entry.layout for entry, _ in chosen}) > 1:
        raise SettingError("The features of one sweep must come from one store.")
    entries = Entries(chosen[0][0].layout, (entry for entry, _ in chosen))
    return ResultFrame.of(sweep(entries, chosen, spec, cluster))


def sweep(
    entries: Entries,
    chosen: Sequence[tuple[OpenEntry, Rows]],
    spec: ProbeSpec,
    cluster: Cluster | None,
    *,
    details: bool = False,
) -> list[Record]:
    """The rows of `run`. `details` adds each one's tags and confusions."""
    _warn(note for entry, _ in chosen for note in _notes_on_entry(entry))
    lines = plan(entries, chosen, spec, cache := ResultCache())
    mains = [line["main"] for line in lines]
    bounds = word2tag_columns(entries, entries.names("model", spec.word2tag), mains, cache)
    compute([job for line in lines for job in line.values()], cache, spec, cluster)
    _warn(note for job in mains for note in cautions(job.entry.table, cache.record(job)))
    seeds = {
        job: [cache.record(each) for each in {j.id: j for j in group}.values()]
        for group in grouped(mains, lambda job: fingerprint(job.key | {"seed": None}))
        for job in group
    }
    rows, shown = [], set(mains) if spec.layers != () else _of_the_best_layers(mains, cache)
    for line, main, more in zip(lines, mains, bounds, strict=True):
        if main not in shown:
            continue
        records = {role: cache.record(job) for role, job in line.items()}
        cached = not any(job.id in cache.computed for job in line.values())
        row = row_of(records, main.spec, main.entry, main.tested, seeds[main], more, cached=cached)
        if details and not (main.spec.is_structural or main.spec.has_numbers):
            predictions = cache.predictions(main)
            row |= {"tags": tag_rows(predictions), "confusions": confusion_rows(predictions)}
        rows.append(row)
    return rows


def _of_the_best_layers(jobs: list[Job], cache: ResultCache) -> set[Job]:
    def dev(job: Job) -> tuple[Layers, int, float]:
        return job.layers, job.seed, cache.record(job)["scores"][f"dev_{metric_of(job.spec).field}"]

    alike = grouped(jobs, lambda job: (job.entry, job.tested, job.selection, job.spec))
    return {
        job
        for same in alike
        for best in [best_layers(map(dev, same))]
        for job in same
        if job.layers == best
    }


def compute(
    jobs: list[Job], cache: ResultCache, spec: ProbeSpec, cluster: Cluster | None = None
) -> None:
    lacking = {job.id: job for job in jobs if not cache.has(job)}.values()
    homes = {home.id: home for home in (job.at_home for job in lacking) if not cache.has(home)}
    for home in (job.at_home for job in lacking if job.test_entry and job.estimator.holds_all_rows):
        homes[home.id] = home  # The store may lack what it has fitted.
        cache.held.add(home.id)
    # Imported here: stored results need neither torch nor a cluster.
    if homes and cluster:
        from probes.running.distributed import train_on

        train_on(cluster, list(homes.values()), cache, spec)
    elif homes:
        from probes.running.training import train_jobs

        train_jobs(list(homes.values()), cache, spec, cache.keep)
    if transfers := [job for job in lacking if job.test_entry]:
        transfer(transfers, cache)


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
