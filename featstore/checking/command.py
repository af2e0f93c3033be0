"""`featstore verify`."""

from typing import TYPE_CHECKING, Any

import click

from featstore.layers import format_layers
from featstore.terminal import entry_options, print_json, print_line, results_option, store_options

if TYPE_CHECKING:
    from featstore.checking.verifying import Verdict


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
    from featstore.checking import verifying
    from featstore.storage.layout import Layout

    # Not opened: that would stop at the first damage.
    verdict = verifying.verify(Layout.at(store, results).local(), model, corpus, repair)
    if as_json:
        print_json(verdict.damage)
    else:
        _print_verdict(verdict, repair)
    ctx.exit(1 if verdict.found.keys() - verdict.repaired else 0)


def _print_verdict(verdict: "Verdict", repaired: bool) -> None:
    for name in verdict.names:
        if name.pending:
            print_line(f"{name}: layers {format_layers(name.pending.layers)} are unfinished.")
    for folder in verdict.unnamed:
        print_line(f"{folder} has no name. Build it again to reuse it, or else delete it.")
    for damage in verdict.damage:
        print_line(f"{_owner(damage)}: {damage['path']} {damage['problem']}.")
    entries, files = len(verdict.names), len(verdict.damage)
    checked = f"Checked {entries:,} {'entry' if entries == 1 else 'entries'}"
    found = f"{files:,} damaged {'file' if files == 1 else 'files'}"
    if not files:
        print_line(f"{checked}. All is intact.")
    elif not repaired and any(damage.repair for damage in verdict.found.values()):
        print_line(f"{checked}, and found {found}. Run featstore verify --repair next.")
    else:
        done = any(verdict.found[path].repair for path in verdict.repaired)
        print_line(f"{checked}, and found {found}.{' Repaired what can be.' * done}")
        for step in dict.fromkeys(damage.then for damage in verdict.found.values() if damage.then):
            print_line(step)


def _owner(damage: dict[str, Any]) -> str:
    entry = " on ".join(filter(None, (damage["model"], damage["corpus"])))
    places = [f"{key} {damage[key]}" for key in ("layer", "part") if damage[key] is not None]
    return ", ".join(filter(None, (entry, *places))) or f"A {damage['kind']}"
