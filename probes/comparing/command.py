"""`featstore compare`."""

from typing import Any

import click

import featstore
from featstore.terminal import print_json, results_option, store_options
from probes.defaults import EXAMPLES
from probes.options import classes_option, given_flags, meta_option, result_options


@click.command()
@click.argument("ids", nargs=-1)
@click.option(
    "--against",
    metavar="NAME=VALUE",
    multiple=True,
    help="What differs on the other side: layer=1, layer=all, model=bert, probe=mlp.",
)
@result_options(layer="each that is stored", seed="those that both sides have")
@meta_option
@classes_option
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
    only value that is stored. Or give the IDS of results. Nothing is trained.

    \b
    Example:
      featstore compare --layer 4 --against layer=1
      featstore compare --model lm --layer all --against model=lm-untrained
    """
    from probes.comparing.comparison import comparisons
    from probes.comparing.printing import print_comparisons

    opened = featstore.open(store, results=results)
    rows = comparisons(opened, ids, given_flags(selectors), against, classes, trials, examples, tag)
    if as_json:
        print_json(rows)
    else:
        print_comparisons(
            rows, details or len(rows) == 1, every_example=bool(tag) or examples != str(EXAMPLES)
        )
