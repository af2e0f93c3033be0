"""What all commands share: their common options, and how they print."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, TypeVar

import click

from featstore.remote import ENDPOINT_VARIABLES
from featstore.storage.options import ROW_KINDS, SITES
from featstore.wording import printable

DEBUG, ENDPOINT = "featstore.debug", "featstore.endpoint"

Command = TypeVar("Command", bound=Callable[..., Any])


def _note_debug(ctx: click.Context, _: click.Parameter, given: bool) -> None:
    if given:
        ctx.meta[DEBUG] = True


def _note_endpoint(ctx: click.Context, _: click.Parameter, given: str | None) -> None:
    """As the AWS setting that wins over the others, for every store that the command opens."""
    name = ENDPOINT_VARIABLES[0]
    if given:
        ctx.meta[ENDPOINT] = given
        before, os.environ[name] = os.environ.get(name), given
        ctx.call_on_close(
            lambda: os.environ.pop(name) if before is None else os.environ.update({name: before})
        )


debug_option = click.option(
    "--debug", is_flag=True, expose_value=False, callback=_note_debug, help="Show tracebacks."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda done, option: option(done), reversed(options), command)


store_options = together(
    click.option(
        "--store",
        metavar="PATH",
        help="A folder, s3://bucket/prefix, or a service's URL.  "
        "[default: $FEATSTORE_STORE, else ./store]",
    ),
    click.option(
        "--endpoint",
        metavar="URL",
        expose_value=False,
        callback=_note_endpoint,
        help="An S3 server other than AWS.  [default: $AWS_ENDPOINT_URL]",
    ),
    json_option,
    debug_option,
)
cluster_options = together(
    click.option(
        "--workers",
        metavar="N",
        type=click.IntRange(1),
        help="Processes on this machine, which share its cores and GPUs.",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler, or its .json file."),
)
results_option = click.option(
    "--results",
    metavar="DIR",
    help="A folder for results outside the store, as for one that is read-only.  "
    "[default: $FEATSTORE_RESULTS]",
)
kind_options = together(
    click.option(
        "--rows", type=click.Choice(ROW_KINDS), help="Where a model and corpus have several kinds."
    ),
    click.option("--site", type=click.Choice(SITES), metavar="NAME", help="Likewise, as in build."),
)
entry_options = together(
    click.option("--model", metavar="NAME", help="The model's name in the store."),
    click.option("--corpus", metavar="NAME", help="The corpus's name in the store."),
    kind_options,
)


def print_line(text: str) -> None:
    click.echo(printable(text))


def print_json(value: object, *, one_line: bool = False) -> None:
    click.echo(json.dumps(value, indent=None if one_line else 2, allow_nan=False))


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, text_columns: Iterable[str] = ()
) -> None:
    """Numbers align right. No cell is ever cut or wrapped to fit the terminal."""
    # Not rich's Table, which takes a second for a thousand rows.
    from rich.cells import cell_len

    lines = [
        ["" if cell is None else printable(str(cell)).replace("\n", "\\n") for cell in row]
        for row in (headers, *rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    left = set(text_columns)

    def aligned(cells: list[str]) -> str:
        spaces = (" " * (width - cell_len(c)) for c, width in zip(cells, widths, strict=True))
        columns = zip(headers, cells, spaces, strict=True)
        return "  ".join(c + s if header in left else s + c for header, c, s in columns).rstrip()

    head, *body = map(aligned, lines)
    rule = "─" if "utf" in (sys.stdout.encoding or "utf").lower() else "-"
    across = sum(widths) + 2 * (len(widths) - 1)
    click.echo("\n".join([click.style(head, bold=True), rule * across, *body]))
