"""`featstore ls`, `info`, `label` and `rm`."""

import sys
from typing import TYPE_CHECKING, Any

import click

import featstore
from featstore.corpus.options import ReadOptions
from featstore.errors import listed
from featstore.layers import format_layers, parse_layers
from featstore.spec import flags
from featstore.terminal import (
    entry_options,
    print_json,
    print_line,
    print_table,
    store_options,
)
from featstore.wording import size_text

if TYPE_CHECKING:
    from featstore.storage.records import EntryName


@click.command()
@entry_options
@store_options
def ls(model: str | None, corpus: str | None, store: str | None, as_json: bool) -> None:
    """List the stored models, corpora and layers.

    \b
    Example:
      featstore ls --corpus ud-ewt
    """
    from featstore.storage.names import matching_names
    from featstore.store import layer_records, layout_of

    names = matching_names(layout_of(featstore.open(store)), model, corpus)
    if as_json:
        print_json([record for name in names for record in layer_records(name)])
        return
    if not names:
        click.echo("The store is empty. Add an entry with featstore build.", err=True)
        return
    meta_keys = sorted({key for name in names for key in name.columns})
    rows = []
    for name in names:
        layers = name.layers
        shown = [format_layers(layers)] if layers else []
        if name.pending:
            shown.append(f"({format_layers(name.pending.layers)} unfinished)")
        kinds = [
            ",".join(dict.fromkeys(str(getattr(each.generation, kind)) for each in layers.values()))
            for kind in ("width", "dtype", "format")
        ]
        words = name.entry and f"{name.entry.words:,}"
        size = name.entry and size_text(sum(layer.bytes for layer in layers.values()))
        meta = [_shown(name, key) for key in meta_keys]
        rows.append([name.model, name.corpus, " ".join(shown), words, *kinds, size, *meta])
    headers = ["model", "corpus", "layers", "words", "width", "dtype", "format", "size"]
    print_table(headers + meta_keys, rows, text_columns=[*headers[:3], "dtype", "format"])


def _shown(name: "EntryName", key: str) -> object:
    """A score is rounded, but the user's own meta stays as it was given."""
    value = name.columns.get(key)
    return f"{value:.1f}" if isinstance(value, float) and key not in name.meta else value


@click.command()
@entry_options
@store_options
def info(model: str | None, corpus: str | None, store: str | None, as_json: bool) -> None:
    """Show what entries were made from, and where their files are.

    \b
    Example:
      featstore info --model lm --corpus ud-ewt
    """
    from featstore.storage.names import matching_names
    from featstore.store import describe, layout_of

    layout = layout_of(featstore.open(store))
    entries = [describe(layout, name) for name in matching_names(layout, model, corpus)]
    if as_json:
        print_json(entries)
        return
    if not entries:
        click.echo("The store is empty. Add an entry with featstore build.", err=True)
    for number, entry in enumerate(entries):
        if number:
            click.echo()
        _print_entry(entry)


def _print_entry(entry: dict[str, Any]) -> None:
    def pairs(values: dict[str, Any]) -> str:
        return ", ".join(f"{key}={value}" for key, value in values.items())

    lines = {"meta": pairs(entry["meta"])}
    if entry["unfinished_layers"]:
        lines["unfinished"] = f"layers {format_layers(entry['unfinished_layers'])}"
    if entry["id"]:
        splits = ", ".join(f"{split} {words:,}" for split, words in entry["splits"].items())
        lines |= {
            "id": entry["id"],
            "words": f"{entry['words']:,} ({splits})",
            "sentences": f"{entry['sentences']:,}",
            "tasks": ", ".join(entry["tasks"]) or "none",
            "files": listed(entry["files"], 12),
            **{section: pairs(values) for section, values in entry["description"].items()},
            "audit": pairs(entry["audit"]),
            "results": str(entry["results"]),
            "word table": entry["paths"]["words"],
            "sentence table": entry["paths"]["sentences"],
        }
    print_line(f"{entry['model']} on {entry['corpus']}")
    for title, text in lines.items():
        if text:
            print_line(f"  {title:<15}{text}")
    for score in entry["scores"]:
        print_line(f"  {'scores':<15}{pairs(score)}")
    if entry["layers"]:
        click.echo()
        headers = ["layer", "width", "dtype", "size", "path"]
        sized = [layer | {"size": size_text(layer["bytes"])} for layer in entry["layers"]]
        rows = [[layer[header] for header in headers] for layer in sized]
        print_table(headers, rows, text_columns=["dtype", "path"])


@click.command()
@click.argument("path")
@click.option("--corpus", metavar="NAME", required=True, help="The corpus's name in the store.")
@flags(ReadOptions)
@click.option("--split", metavar="NAME", help="The one split that a file holds.")
@click.option("--overwrite", is_flag=True, help="Replace labels that differ, for every model.")
@store_options
def label(path: str, corpus: str, store: str | None, as_json: bool, **settings: Any) -> None:
    """Add label columns to a stored corpus, without encoding it again.

    PATH is a file or folder with the corpus's sentences, in any format that build reads.

    \b
    Example:
      featstore label entities/ --corpus ud-ewt --columns form,ner
    """
    counts = featstore.open(store).add_labels(corpus, path, **settings)
    if as_json:
        print_json([{"corpus": corpus, "task": task, "words": n} for task, n in counts.items()])
    else:
        for task, words in counts.items():
            print_line(f"{corpus} has {task} for {words:,} words.")


@click.command()
@entry_options
@click.option("--layers", "--layer", help="Only these: 4, 0-4 or 0,2.  [default: all]")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first, even on a terminal.")
@store_options
def rm(
    model: str | None,
    corpus: str | None,
    layers: str | None,
    yes: bool,
    store: str | None,
    as_json: bool,
) -> None:
    """Delete one entry, or some of its layers, with their results.

    \b
    Example:
      featstore rm --model lm --corpus ud-ewt --layers 0-2
    """
    from featstore.storage.names import only_name
    from featstore.store import layout_of

    if model is None and corpus is None:
        raise click.UsageError("Name the entry with --model, --corpus or both.")
    if store == "":  # As from a variable that is not set.
        raise click.UsageError("--store is empty. Name the store, or leave the flag out.")
    chosen = parse_layers(layers)
    opened = featstore.open(store)
    name = only_name(layout_of(opened).local(), model, corpus)
    if not yes and sys.stdin.isatty():
        what = f"layers {format_layers(chosen)} of {name}" if chosen else name
        click.confirm(f"Delete {what}, with the results?", abort=True, err=True)
    removed = opened.remove(name.model, name.corpus, layers=chosen)
    if as_json:
        print_json({"model": name.model, "corpus": name.corpus, "layers": removed})
    else:
        print_line(f"Removed layers {format_layers(removed)} of {name}, with their results.")
