"""`featstore probe`."""

from typing import Any

import click

import featstore
from featstore.layers import parse_layers
from featstore.terminal import (
    device_option,
    entry_options,
    print_json,
    print_line,
    print_table,
    store_options,
)
from probes.config import (
    DEFAULT_MEMORY,
    DEFAULT_PROBE,
    DEFAULT_SEED,
    PROBES,
    parse_memory,
    parse_seeds,
)

Row = dict[str, Any]


@click.command(context_settings={"show_default": True})
@click.option("--layer", "--layers", default="all", help="4, 0-4, 0,2 or all; 0 is the embedding.")
@entry_options
@click.option(
    "--task", metavar="NAMES", help="Label columns.  [default: upos, else the only column]"
)
@click.option(
    "--probe",
    type=click.Choice(list(PROBES)),
    default=DEFAULT_PROBE,
    help="Logistic regression, or an MLP with one hidden layer.",
)
@click.option("--seed", metavar="SEEDS", default=str(DEFAULT_SEED), help="One, or as in 0,1,2.")
@click.option(
    "--memory",
    metavar="SIZE",
    default=DEFAULT_MEMORY,
    help="For keeping features between epochs. It never changes a result.",
)
@device_option
@store_options
def probe(
    layer: str,
    model: str | None,
    corpus: str | None,
    task: str | None,
    probe: str,
    seed: str,
    memory: str,
    device: str,
    store: str | None,
    as_json: bool,
) -> None:
    """Train classifiers on stored layers, and score them.

    Results are stored, so the same probe is trained only once.

    \b
    Example:
      featstore probe --layer 4
      featstore probe --layer all --task upos,xpos --probe mlp
    """
    from probes.runner import result_rows

    settings = (parse_layers(layer), task, probe, parse_seeds(seed), parse_memory(memory), device)
    rows = result_rows(featstore.open(store).features(model, corpus), *settings)
    if as_json:
        print_json(rows)
        return
    _print_scores(rows)
    for name in dict.fromkeys(row["task"] for row in rows):
        _print_counts(next(row for row in rows if row["task"] == name))


def _print_scores(rows: list[Row]) -> None:
    print_line(f"{rows[0]['model']} on {rows[0]['corpus']}, accuracy in %\n")
    cells = [
        [
            *(row[field] for field in ("layer", "task", "probe", "seed")),
            *(f"{100 * row[field]:.1f}" for field in ("dev_accuracy", "accuracy", "baseline")),
            f"{row['words']:,}",
            "yes" if row["cached"] else "no",
        ]
        for row in rows
    ]
    headers = ["layer", "task", "probe", "seed", "dev", "test", "baseline", "test words", "cached"]
    print_table(headers, cells, text_columns=["task", "probe", "cached"])
    print_line("\nThe baseline gives each test word its most frequent training tag.")


def _print_counts(row: Row) -> None:
    train, dev, test = (row[f"unlabelled_{split}words"] for split in ("train_", "dev_", ""))
    if train or dev or test:
        print_line(
            f"{row['task']}: left out {train:,} train, {dev:,} dev and {test:,} test words "
            "that have no label."
        )
    if row["unseen_label_words"]:
        print_line(
            f"{row['task']}: test words with a label that training lacks count as errors "
            f"({row['unseen_label_words']:,})."
        )
