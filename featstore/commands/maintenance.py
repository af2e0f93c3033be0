"""`featstore verify` and `cache`."""

from typing import TYPE_CHECKING, Any

import click

from featstore.layers import format_layers, parse_layers
from featstore.terminal import (
    entry_options,
    print_json,
    print_line,
    print_table,
    results_option,
    store_options,
)
from featstore.wording import size_text

if TYPE_CHECKING:
    from featstore.storage.verify import Findings


@click.command()
@entry_options
@click.option("--repair", is_flag=True, help="Drop what is damaged, for the next build to make.")
@results_option
@store_options
@click.pass_context
def verify(
    ctx: click.Context,
    model: str | None,
    corpus: str | None,
    repair: bool,
    results: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    """Read a whole store, and name what is damaged.

    It exits with 1 if anything is, unless --repair has dealt with it.

    \b
    Example:
      featstore verify --model lm --repair
    """
    from featstore.storage.verify import verify
    from featstore.store import layout_of

    # Not opened: that would stop at the first damage.
    findings = verify(layout_of(store, results).local(), model, corpus, repair)
    if as_json:
        print_json(findings.damage)
    else:
        _print_findings(findings, repair)
    ctx.exit(1 if findings.found.keys() - findings.repaired else 0)


def _print_findings(findings: "Findings", repaired: bool) -> None:
    for name in findings.names:
        if name.pending:
            print_line(f"{name}: layers {format_layers(name.pending.layers)} are unfinished.")
    for folder in findings.unnamed:
        print_line(f"{folder} has no name. Build it again to reuse it, or else delete it.")
    for damage in findings.damage:
        print_line(f"{_owner(damage)}: {damage['path']} {damage['problem']}.")
    entries, files = len(findings.names), len(findings.damage)
    checked = f"Checked {entries:,} {'entry' if entries == 1 else 'entries'}"
    found = f"{files:,} damaged {'file' if files == 1 else 'files'}"
    if not files:
        print_line(f"{checked}. All is intact.")
    elif not repaired and any(damage.repair for damage in findings.found.values()):
        print_line(f"{checked}, and found {found}. Run featstore verify --repair next.")
    else:
        done = any(findings.found[path].repair for path in findings.repaired)
        print_line(f"{checked}, and found {found}.{' Repaired what can be.' * done}")
        for step in dict.fromkeys(damage.then for damage in findings.found.values() if damage.then):
            print_line(step)


def _owner(damage: dict[str, Any]) -> str:
    entry = " on ".join(filter(None, (damage["model"], damage["corpus"])))
    places = [f"{key} {damage[key]}" for key in ("layer", "part") if damage[key] is not None]
    return ", ".join(filter(None, (entry, *places))) or f"A {damage['kind']}"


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
    from featstore.remote import maintenance
    from featstore.store import layout_of

    chosen = parse_layers(layers)
    layout = maintenance.cached(layout_of(store)) if store or action == "fill" else None
    choice = maintenance.Choice(layout, model, corpus, chosen)
    if action == "fill":
        maintenance.fill(choice)
    freed = {"freed_bytes": maintenance.clear(choice)} if action == "clear" else {}
    shown = maintenance.contents(choice)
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
