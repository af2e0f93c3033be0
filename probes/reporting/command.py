"""`featstore report`."""

from pathlib import Path
from typing import Any

import click

import featstore
from featstore.terminal import print_json, print_line, results_option, store_options
from probes.defaults import BASELINES
from probes.options import classes_option, given_flags, meta_option, result_options

_KINDS = ((".pdf", ".png"), (".csv", ".tex"))


@click.command()
@click.option("--out", metavar="PATH", default="report", show_default=True, help="A folder.")
@result_options()
@meta_option
@click.option("--group-by", metavar="KEYS", help="Average the models that agree on this metadata.")
@click.option("--average-over", metavar="KEYS", help="Average the models that differ only in this.")
@click.option("--x", metavar="KEY", help="Also plot accuracy against this metadata, such as step.")
@click.option("--against-layer", type=int, help="For marks and F1.  [default: 1, else the lowest]")
@click.option(
    "--baseline",
    type=click.Choice(list(BASELINES)),
    help="For points over baseline: most frequent tag by this.  [default: form]",
)
@classes_option
@click.option(
    "--details", is_flag=True, help="Confusions and examples for each model, not the best."
)
@click.option("--overwrite", is_flag=True, help="Replace files that are not from a report.")
@results_option
@store_options
def report(out: str, results: str | None, store: str | None, as_json: bool, **flags: Any) -> None:
    """Write stored results as one page, with each figure and table as files.

    The flags of probe narrow the results; without them, all are shown. Nothing is trained.

    \b
    Example:
      featstore report --out report/
      featstore report --task sem --average-over target --x step
    """
    from probes.reporting import folder, writing

    page = writing.report(featstore.open(store, results=results), out, **given_flags(flags))
    written = [str(page.parent / name) for name in folder.written_files(page.parent)]
    figures, tables = ([n for n in written if Path(n).suffix in kinds] for kinds in _KINDS)
    if as_json:
        print_json({"page": str(page), "figures": figures, "tables": tables})
    else:
        print_line(f"Wrote {page}, with {len(figures) // 2} figures and {len(tables) // 2} tables.")
