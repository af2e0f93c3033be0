"""`featstore probe`."""

from typing import Any

import click

import featstore
from featstore.compute.cluster import cluster_of
from featstore.terminal import (
    cluster_options,
    device_option,
    print_json,
    results_option,
    store_options,
)
from probes.defaults import DEFAULT_MEMORY, DEFAULT_SEED, MISSING, POOLINGS, TARGET_COUNTS, TWIN
from probes.options import given_flags, result_options
from probes.training.settings import DEFAULT_PROBE


@click.command()
@result_options(
    layer="all",
    task="upos, else the only column",
    missing=MISSING[0],
    pooling=POOLINGS[0],
    target_counts="-".join(map(str, TARGET_COUNTS)),
    train_fraction="1",
    seed=str(DEFAULT_SEED),
    probe=DEFAULT_PROBE,
)
@click.option("--control", is_flag=True, help="Also train on a control task, for selectivity.")
@click.option("--mdl", is_flag=True, help="Also measure the online code length.")
@click.option(
    "--untrained",
    metavar="[NAME]",
    is_flag=False,
    flag_value=TWIN,
    help=f"Also probe the untrained twin.  [default NAME: {TWIN}]",
)
@click.option("--skipgram", metavar="NAME", help="Also probe these embeddings.")
@click.option("--word2tag", metavar="NAMES", help="Also show these taggers' stored accuracy.")
@click.option("--details", is_flag=True, help="Also show each tag's F1, and the confusions.")
@click.option(
    "--memory",
    metavar="SIZE",
    default=DEFAULT_MEMORY,
    show_default=True,
    help="For keeping features between epochs. It never changes a result.",
)
@device_option
@cluster_options
@results_option
@store_options
def probe(
    model: str | None,
    corpus: str | None,
    details: bool,
    workers: int | None,
    scheduler: str | None,
    results: str | None,
    store: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Train classifiers on stored layers, and score them.

    Results are stored, so the same probe is trained only once.

    \b
    Example:
      featstore probe --layer 4
      featstore probe --layer all --task upos,xpos --seed 0,1,2 --control --mdl
    """
    from featstore.store import layout_of
    from probes.running.entries import Entries
    from probes.running.printing import print_results
    from probes.running.request import Request
    from probes.running.runner import run, sweep_rows
    from probes.running.shelf import ResultCache
    from probes.stored.tags import confusion_rows, tag_rows

    defaults = {"layers": None, "task": None} | (run.__kwdefaults__ or {})
    cluster = click.get_current_context().with_resource(cluster_of(workers, scheduler))
    request = Request.parse(defaults | given_flags(flags) | {"client": cluster})
    entries, shelf = Entries(layout_of(featstore.open(store, results=results))), ResultCache()
    chosen = [(entry, entry.corpus.rows) for entry in entries.chosen(model, corpus)]
    lines = sweep_rows(entries, chosen, request, shelf)
    for row, job in (line for line in lines if details and not line[1].spec.is_structural):
        predictions = shelf.predictions(job)
        row |= {"tags": tag_rows(predictions), "confusions": confusion_rows(predictions)}
    rows = [row for row, _ in lines]
    if as_json:
        print_json(rows)
    else:
        print_results(rows, details)
