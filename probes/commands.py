"""The commands that probe a store, or use its results. Each imports its work only when it runs."""

from pathlib import Path
from typing import Any

import click

import featstore
import probes
from featstore.compute.cluster import cluster_of
from featstore.help import COMMON, Command, print_next
from featstore.spec import flags
from featstore.storage.options import HEADS, SITES, kind_text
from featstore.terminal import (
    cluster_options,
    entry_options,
    kind_options,
    print_json,
    print_line,
    results_option,
    store_options,
    together,
)
from probes.estimators.hyperparameters import ELASTIC_PENALTY
from probes.spec import (
    BASELINES,
    DEFAULT_MEMORY,
    EXAMPLES,
    RANKINGS,
    SELECTORS,
    SHOWN_UNITS,
    ProbeSpec,
)

_entries_options = together(
    click.option("--model", metavar="NAMES", help="As named in the store, or all."),
    click.option("--corpus", metavar="NAMES", help="As named in the store, or all."),
    kind_options,
)
_selector_options = together(
    _entries_options,
    flags(ProbeSpec, *SELECTORS, defaults=False),
    click.option(
        "--meta", metavar="KEY=VALUES", multiple=True, help="Only models with this metadata."
    ),
    click.option(
        "--classes", metavar="FILE", help="A label map, to pool the F1 of fine tags by class."
    ),
)
_layer_option = click.option(
    "--layer", metavar="N", required=True, help="One layer, or best by the stored probes' dev."
)
_out_option = click.option("--out", metavar="PATH", help="A folder for a page with the figures.")


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None and value != ()}


@click.command(
    cls=Command,
    groups={
        COMMON: "layer task model corpus probe seed control cv group metric details",
        "Baselines and controls": "untrained mdl skipgram word2tag",
    },
)
@_entries_options
@flags(ProbeSpec)
@click.option("--details", is_flag=True, help="Also each seed, more scores, and each tag's F1.")
@click.option("--out", metavar="FILE", help="For the map of --by-head: .png, .pdf or .svg.")
@cluster_options
@results_option
@store_options
def probe(
    model: str | None,
    corpus: str | None,
    rows: str | None,
    site: str | None,
    details: bool,
    out: str | None,
    workers: int | None,
    scheduler: str | None,
    results: str | None,
    store: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Train classifiers on stored layers, and score them.

    Results are stored, so the same probe is trained only once.

    \b
    Example:
      featstore probe --layer 4
      featstore probe --layer all --task upos,xpos --seed 0,1,2 --control --mdl
      featstore probe --layer all --task label --cv 5 --group city --metric auroc
    """
    from featstore.store import layout_of
    from probes.printing import print_heads, print_results
    from probes.reporting.files import figure_path
    from probes.reporting.heads import draw_heads
    from probes.running.entries import Entries
    from probes.running.runner import sweep

    cluster = click.get_current_context().with_resource(cluster_of(workers, scheduler))
    spec = ProbeSpec.parse(**settings)
    entries = Entries(layout_of(featstore.open(store, results=results)))
    if out and not spec.by_head:
        raise click.UsageError("--out draws the map of --by-head. For other figures, run report.")
    path = None if out is None else figure_path(out)
    found = entries.chosen(model, corpus, rows, site or (HEADS if spec.by_head else None))
    table = sweep(entries, [(e, e.table.rows) for e in found], spec, cluster, details=details)
    if path:
        draw_heads(table, path)
    if as_json:
        print_json(table)
    elif spec.by_head:
        print_heads(table, out)
    else:
        print_results(table, details)
    print_next("report")


@click.command(
    cls=Command,
    groups={
        COMMON: "against layer task model corpus details",
        "Tags and examples": "classes examples tag",
    },
)
@click.argument("ids", nargs=-1)
@click.option(
    "--against",
    metavar="NAME=VALUE",
    multiple=True,
    help="What differs on the other side: layer=1, layer=best, model=bert, baseline=bag_of_words.",
)
@_selector_options
@click.option("--trials", type=int, help="[default: 10,000, or 1,000 for each comparison]")
@click.option(
    "--examples",
    metavar="N",
    default=str(EXAMPLES),
    show_default=True,
    help="For each tag and side, or all.",
)
@click.option("--tag", metavar="TAGS", help="Examples of these gold tags only.")
@click.option("--details", is_flag=True, help="Show tags and examples for several comparisons too.")
@results_option
@store_options
def compare(
    ids: tuple[str, ...],
    against: tuple[str, ...],
    classes: str | None,
    trials: int | None,
    examples: str,
    tag: str | None,
    details: bool,
    results: str | None,
    store: str | None,
    as_json: bool,
    **selectors: Any,
) -> None:
    """Test whether stored results differ, and show where.

    The flags of probe choose the first side; one that is left out has its default, or else the
    only value that is stored. Without --layer, each layer is compared, and without --seed, the
    seeds that both sides have are averaged. Or give the IDS of results. Nothing is trained.

    \b
    Example:
      featstore compare --layer 4 --against layer=1
      featstore compare --model lm --layer all --against model=lm-untrained
    """
    from probes.printing import print_comparisons
    from probes.statistics.comparison import comparisons

    opened = featstore.open(store, results=results)
    rows = comparisons(opened, ids, _given(selectors), against, classes, trials, examples, tag)
    if as_json:
        print_json(rows)
    else:
        print_comparisons(
            rows, details or len(rows) == 1, every_example=bool(tag) or examples != str(EXAMPLES)
        )
    print_next("report")


@click.command(
    cls=Command,
    groups={
        COMMON: "layer task one-tag model corpus out",
        "The ranking": "ranking l1 weight-decay keep show seed",
    },
)
@entry_options
@_layer_option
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
@flags(ProbeSpec, "where", "missing", "label_map", "pooling", "train_words", "memory", "device")
@click.option("--seed", type=int, help="Of the probes and the random units.  [default: 0]")
@_out_option
@results_option
@store_options
def neurons(
    model: str | None,
    corpus: str | None,
    rows: str | None,
    site: str | None,
    results: str | None,
    store: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Rank a layer's units for a task, and probe a few of them alone.

    \b
    Example:
      featstore neurons --layer 4 --task upos --one-tag VERB --out verbs/
    """
    from probes.printing import print_neurons

    features = featstore.open(store, results=results).features(model, corpus, rows=rows, site=site)
    found = probes.neurons(features, **_given(settings))
    tables = {
        name: getattr(found, name).to_dict("records") for name in ("ranking", "curve", "examples")
    }
    if as_json:
        print_json(
            {"id": found.id, "cached": found.cached, "outlier_words": found.outlier_words, **tables}
        )
        return
    title = f"{features.model} on {features.corpus}{kind_text(None, features.site)}"
    title += f", layer {settings['layer']}"
    print_neurons(title, tables, found.outlier_words, features.row_kind)
    _print_figures(settings["out"])


@click.command(cls=Command, groups={COMMON: "model corpus against layer against-layer where out"})
@entry_options
@click.option(
    "--against", metavar="NAME", help="Another model on that corpus.  [default: the same]"
)
@click.option(
    "--against-site", type=click.Choice(SITES), metavar="NAME", help="[default: the same]"
)
@click.option("--layers", "--layer", help="4, 0-4 or 0,2.  [default: all]")
@click.option(
    "--against-layers",
    metavar="LAYERS",
    help="Of the other side.  [default: --layers, or of another entry all]",
)
@flags(ProbeSpec, "where")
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
    rows: str | None,
    site: str | None,
    against: str | None,
    against_site: str | None,
    results: str | None,
    store: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Measure how alike layers are, by linear CKA and SVCCA.

    \b
    Example:
      featstore similarity --model bert-base-cased --where split=dev
      featstore similarity --model lm --against lm-untrained --out alike/
    """
    from probes.printing import print_similarities

    opened = featstore.open(store, results=results)
    features = opened.features(model, corpus, rows=rows, site=site)
    other = None
    if against is not None or against_site:
        other = _on_the_same_corpus(opened, against or features.model, against_site, features)
    frame = probes.similarity(features, other, **_given(settings))
    table: list[Any] = frame.astype(object).where(frame.notna(), None).to_dict("records")
    if as_json:
        print_json(table)
        return
    print_similarities(table)
    _print_figures(settings["out"])


def _on_the_same_corpus(
    store: "featstore.Store", model: str, site: str | None, first: "featstore.Features"
) -> "featstore.Features":
    """Else on any, for the error to say so."""
    catalog = store.catalog()
    corpora = list(catalog.loc[catalog["model"] == model, "corpus"])
    corpus = first.corpus if first.corpus in corpora or not corpora else corpora[0]
    return store.features(model, corpus, rows=first.row_kind, site=site or first.site)


def _print_figures(out: str | None) -> None:
    print_line(
        f"\nThe figures are in {out}/index.html.".replace("//", "/")
        if out
        else "\nFor figures, add --out DIR, or run featstore report."
    )


@click.command(cls=Command, groups={COMMON: "layer color out model corpus where"})
@click.argument("kind", type=click.Choice(["pca"]))
@entry_options
@_layer_option
@click.option("--color", metavar="COLUMN", help="A label or another column.")
@flags(ProbeSpec, "where")
@click.option(
    "--out", metavar="FILE", default="pca.png", show_default=True, help=".png, .pdf or .svg."
)
@results_option
@store_options
def plot(
    kind: str,
    model: str | None,
    corpus: str | None,
    rows: str | None,
    site: str | None,
    results: str | None,
    store: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Draw a layer's rows along their first two principal components.

    \b
    Example:
      featstore plot pca --layer 16 --color label --out pca.png
    """
    features = featstore.open(store, results=results).features(model, corpus, rows=rows, site=site)
    frame = probes.pca(features, **_given(settings))
    if as_json:
        print_json({"path": settings["out"], "words": len(frame), **frame.attrs})
        return
    outliers = f" It leaves out {frame.attrs['outliers']:,} outliers." * bool(
        frame.attrs["outliers"]
    )
    print_line(f"Wrote {settings['out']}, of {len(frame):,} {features.row_kind}s.{outliers}")


@click.command(
    cls=Command,
    groups={
        COMMON: "out model corpus task layer details overwrite",
        "What is drawn": "meta group-by average-over x against-layer baseline classes",
    },
)
@click.option("--out", metavar="PATH", default="report", show_default=True, help="A folder.")
@_selector_options
@click.option("--group-by", metavar="KEYS", help="Average the models that agree on this metadata.")
@click.option("--average-over", metavar="KEYS", help="Average the models that differ only in this.")
@click.option("--x", metavar="KEY", help="Also plot the score against this metadata, such as step.")
@click.option("--against-layer", type=int, help="For marks and F1.  [default: 1, else the lowest]")
@click.option(
    "--baseline",
    type=click.Choice(list(BASELINES)),
    help="For points over baseline. The first two are most frequent tags.  [default: form]",
)
@click.option(
    "--details", is_flag=True, help="Confusions and examples for each model, not the best."
)
@click.option("--overwrite", is_flag=True, help="Replace files that are not from a report.")
@results_option
@store_options
def report(
    out: str, results: str | None, store: str | None, as_json: bool, **settings: Any
) -> None:
    """Write stored results as one page, with each figure and table as files.

    The flags of probe narrow the results; without them, all are shown. Nothing is trained.

    \b
    Example:
      featstore report --out report/
      featstore report --task sem --average-over target --x step
    """
    from probes.reporting.files import written_files

    page = probes.report(featstore.open(store, results=results), out, **_given(settings))
    written = [str(page.parent / name) for name in written_files(page.parent)]
    kinds = (".pdf", ".png"), (".csv", ".tex")
    figures, tables = ([n for n in written if Path(n).suffix in kind] for kind in kinds)
    if as_json:
        print_json({"page": str(page), "figures": figures, "tables": tables})
    else:
        counts = {"figure": len(figures) // 2, "table": len(tables) // 2}
        said = " and ".join(f"{n} {name}{'s' * (n != 1)}" for name, n in counts.items())
        print_line(f"Wrote {page}, with {said}.")
