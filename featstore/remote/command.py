"""`featstore cache`."""

from typing import Any

import click

from featstore.layers import parse_layers
from featstore.terminal import entry_options, print_json, print_line, print_table, store_options
from featstore.wording import size_text


@click.command()
@click.argument("action", type=click.Choice(["show", "fill", "clear"]), default="show")
@entry_options
@click.option("--layers", "--layer", help="Only these: 4, 0-4 or 0,2.  [default: all]")
@store_options
def cache(
    action: str,
    model: str | None,
    corpus: str | None,
    layers: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Show, fill or clear what is kept here of services and buckets.

    fill fetches layers ahead, and of a service all that is needed to work offline. show and clear
    take in every store, unless --store names one. Your own probe results are never cleared.

    \b
    Example:
      featstore cache
      featstore cache fill --store http://127.0.0.1:8750 --model lm --layers 4
      featstore cache clear
    """
    from featstore.remote import upkeep

    choice = upkeep.Choice(store, model, corpus, parse_layers(layers))
    if action == "fill":
        choice = upkeep.fill(choice)
    freed = {"freed_bytes": upkeep.clear(choice)} if action == "clear" else {}
    shown = upkeep.contents(choice)
    if as_json:
        print_json(shown | freed)
    elif freed:
        print_line(f"Freed {size_text(freed['freed_bytes'])}. {_total(shown)}")
    else:
        _print_contents(shown)


def _print_contents(shown: dict[str, Any]) -> None:
    names = ["store", "model", "corpus"]
    rows = [
        [
            *(layer[key] for key in (*names, "layer")),
            f"{layer['cached_blocks']:,} of {layer['blocks']:,}",
            size_text(layer["bytes"]),
        ]
        for layer in shown["layers"]
    ]
    if rows:
        print_table([*names, "layer", "blocks", "size"], rows, text_columns=names)
        click.echo()
    print_line(_total(shown))


def _total(shown: dict[str, Any]) -> str:
    return f"{shown['path']} holds {size_text(shown['bytes'])} of {size_text(shown['limit'])}."
