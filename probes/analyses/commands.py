"""`featstore neurons` and `similarity`."""

from typing import Any

import click

import featstore
import probes
from featstore.terminal import (
    device_option,
    entry_options,
    print_json,
    print_line,
    print_table,
    results_option,
    store_options,
)
from probes.defaults import (
    DEFAULT_MEMORY,
    ELASTIC_PENALTY,
    MISSING,
    POOLINGS,
    RANKINGS,
    SHOWN_UNITS,
)
from probes.options import given_flags
from probes.wording import OUTLIERS, percent, ratio

_where_option = click.option(
    "--where",
    metavar="COLUMN=VALUES",
    multiple=True,
    help="Only these words: upos=NOUN or 'position>0'.",
)
_out_option = click.option("--out", metavar="PATH", help="A folder for a page with the figures.")


@click.command()
@entry_options
@click.option("--layer", type=click.IntRange(0), required=True, help="One layer.")
@click.option("--task", metavar="NAME", help="[default: upos, else the only column]")
@click.option("--one-tag", metavar="NAME", help="Rank for this one tag against the rest.")
@click.option(
    "--ranking",
    type=click.Choice(RANKINGS),
    help="By an elastic-net probe's weights, or by class means.  [default: weights]",
)
@click.option("--l1", type=float, help=f"That probe's L1 penalty.  [default: {ELASTIC_PENALTY}]")
@click.option("--weight-decay", type=float, help=f"Its L2 penalty.  [default: {ELASTIC_PENALTY}]")
@click.option(
    "--keep",
    metavar="COUNTS",
    help="Probe so many top, bottom and random units, or none.  [default: 1% to 50% of them]",
)
@click.option(
    "--show", metavar="UNITS", help=f"With their top words.  [default: the first {SHOWN_UNITS}]"
)
@_where_option
@click.option(
    "--missing", type=click.Choice(MISSING), help=f"Words without a label.  [default: {MISSING[0]}]"
)
@click.option("--label-map", metavar="FILE", help="A fine tag and its coarse class on each line.")
@click.option("--pooling", type=click.Choice(POOLINGS), help="For a label per sentence.")
@click.option("--train-words", type=int, help="Train on this many words.")
@click.option("--seed", type=int, help="Of the probes and the random units.  [default: 0]")
@click.option("--memory", metavar="SIZE", help=f"As for probe.  [default: {DEFAULT_MEMORY}]")
@_out_option
@device_option
@results_option
@store_options
def neurons(
    model: str | None,
    corpus: str | None,
    results: str | None,
    store: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Rank a layer's units for a task, and probe a few of them alone.

    \b
    Example:
      featstore neurons --layer 4 --task upos --one-tag VERB --out verbs/
    """
    features = featstore.open(store, results=results).features(model, corpus)
    found = probes.neurons(features, **given_flags(flags))
    tables = {
        name: getattr(found, name).to_dict("records") for name in ("ranking", "curve", "examples")
    }
    if as_json:
        print_json(
            {"id": found.id, "cached": found.cached, "outlier_words": found.outlier_words, **tables}
        )
        return
    print_line(f"{features.model} on {features.corpus}, layer {flags['layer']}\n")
    shown = {example["unit"] for example in tables["examples"]}
    rows = [
        [
            r["rank"],
            r["unit"],
            f"{r['score']:.3f}",
            f"{'+-'[r['sign'] < 0]} {r['tag']}",
            "  ".join(r["top_words"]),
        ]
        for r in tables["ranking"]
        if r["unit"] in shown
    ]
    print_table(
        ["rank", "unit", "score", "for", "top words"], rows, text_columns=["for", "top words"]
    )
    if found.outlier_words:
        print_line(f"\nThe ranking leaves out {found.outlier_words:,} outliers. {OUTLIERS}")
    if tables["curve"]:
        _print_curve(tables["curve"])
    _print_figures(flags["out"])


def _print_curve(points: list[dict[str, Any]]) -> None:
    whole, *some = points
    accuracy = {(point["kept"], point["units"]): percent(point["accuracy"]) for point in some}
    kinds, sizes = (list(dict.fromkeys(each)) for each in zip(*accuracy, strict=True))
    print_line("\nTest accuracy in %, of a probe on only these units\n")
    print_table(["units", *kinds], [[n, *(accuracy[kind, n] for kind in kinds)] for n in sizes])
    print_line(
        f"\nAll {whole['units']:,} units give {percent(whole['accuracy'])}, and the commonest "
        f"class {percent(whole['majority_baseline'])}."
    )


@click.command()
@entry_options
@click.option(
    "--against", metavar="NAME", help="Another model on that corpus.  [default: the same]"
)
@click.option("--layers", "--layer", help="4, 0-4 or 0,2.  [default: all]")
@click.option(
    "--against-layers",
    metavar="LAYERS",
    help="Of the other side.  [default: --layers, or with --against, all]",
)
@_where_option
@click.option(
    "--memory",
    metavar="SIZE",
    help=f"For sums. Less means more passes.  [default: {DEFAULT_MEMORY}]",
)
@_out_option
@results_option
@store_options
def similarity(
    model: str | None,
    corpus: str | None,
    against: str | None,
    results: str | None,
    store: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Measure how alike layers are, by linear CKA and SVCCA.

    \b
    Example:
      featstore similarity --model bert-base-cased --where split=dev
      featstore similarity --model lm --against lm-untrained --out alike/
    """
    opened = featstore.open(store, results=results)
    features = opened.features(model, corpus)
    other = None if against is None else _on_the_same_corpus(opened, against, features.corpus)
    frame = probes.similarity(features, other, **given_flags(flags))
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    if as_json:
        print_json(rows)
        return
    first = rows[0]
    print_line(
        f"{first['model']} (rows) and {first['other_model']} (columns), on {first['words']:,} "
        f"words of {first['corpus']}"
    )
    own, theirs = (
        list(dict.fromkeys(row[side] for row in rows)) for side in ("layer", "other_layer")
    )
    titles = {"cka": "CKA", "cka_baseline": "CKA by chance", "svcca": "SVCCA"}
    if all((row["cka_baseline"] or 0) < 0.01 for row in rows):
        del titles["cka_baseline"]
    for measure, title in titles.items():
        cells = {(row["layer"], row["other_layer"]): ratio(row[measure]) for row in rows}
        print_line("")
        lines = [[a, *(cells[a, b] for b in theirs)] for a in own]
        print_table([title, *map(str, theirs)], lines)
    if most := max(row["outlier_words"] for row in rows):
        print_line(f"\nEach two layers leave out their outliers, up to {most:,}. {OUTLIERS}")
    _print_figures(flags["out"])


def _on_the_same_corpus(store: "featstore.Store", model: str, corpus: str) -> "featstore.Features":
    """Else on any, for the error to say so."""
    catalog = store.catalog()
    corpora = list(catalog.loc[catalog["model"] == model, "corpus"])
    return store.features(model, corpus if corpus in corpora or not corpora else corpora[0])


def _print_figures(out: str | None) -> None:
    print_line(
        f"\nThe figures are in {out}/index.html.".replace("//", "/")
        if out
        else "\nFor figures, add --out DIR, or run featstore report."
    )
