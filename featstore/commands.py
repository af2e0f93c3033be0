"""The commands of the store itself. Each parses, calls a function, and prints.

What they call is imported inside them, which keeps `--help` quick.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import featstore
from featstore.corpus.options import CorpusSpec, ReadOptions
from featstore.errors import listed
from featstore.help import COMMON, Command, print_next, print_next_probe
from featstore.spec import flags
from featstore.storage.options import FORMATS, RESIDUAL, WORD, WriteOptions, kind_text
from featstore.terminal import (
    entry_options,
    print_json,
    print_line,
    print_table,
    results_option,
    store_options,
)
from featstore.wording import format_layers, parse_layers, size_text

if TYPE_CHECKING:
    from featstore.storage.records import EntryName
    from featstore.storage.verify import Findings

Flag = str | None
"""None if it was left out."""

_EMPTY = "The store is empty. Add an entry with featstore build."
_only_layers = click.option(
    "--layers", "--layer", help="Only these: 4, 0-4 or 0,2.  [default: all]"
)


@click.command(cls=Command, groups={COMMON: "model corpus rows site"})
@entry_options
@store_options
def ls(model: Flag, corpus: Flag, rows: Flag, site: Flag, store: Flag, as_json: bool) -> None:
    """List the stored models, corpora and layers.

    \b
    Example:
      featstore ls --corpus ud-ewt
    """
    from featstore.storage.names import EntryChoice, matching_names
    from featstore.store import layer_records, layout_of

    names = matching_names(layout_of(featstore.open(store)), EntryChoice(model, corpus, rows, site))
    if as_json:
        print_json([record for name in names for record in layer_records(name)])
        return
    if not names:
        click.echo(_EMPTY, err=True)
        return
    meta_keys = sorted({key for name in names for key in name.columns})
    named = ["model", "corpus", *["site"] * any(name.site != RESIDUAL for name in names)]
    lines, are_words = [], all(name.rows == WORD for name in names)
    for name in names:
        layers = name.layers
        shown = [format_layers(layers)] if layers else []
        if name.pending:
            shown.append(f"({format_layers(name.pending.layers)} unfinished)")
        kinds = [
            ",".join(dict.fromkeys(str(getattr(each.generation, kind)) for each in layers.values()))
            for kind in ("width", "dtype", "format")
        ]
        words = name.entry and f"{name.entry.words:,}" + f" {name.rows}s" * (not are_words)
        size = name.entry and size_text(sum(layer.bytes for layer in layers.values()))
        meta = [_shown(name, key) for key in meta_keys]
        own = [name.parts[part] for part in named]
        lines.append([*own, " ".join(shown), words, *kinds, size, *meta])
    headers = [*named, "layers", "words" if are_words else "rows"]
    headers += ["width", "dtype", "format", "size"]
    print_table(headers + meta_keys, lines, text_columns=[*named, "layers", "dtype", "format"])


def _shown(name: EntryName, key: str) -> object:
    """A score is rounded, but the user's own meta stays as it was given."""
    value = name.columns.get(key)
    return f"{value:.1f}" if isinstance(value, float) and key not in name.meta else value


@click.command(cls=Command, groups={COMMON: "model corpus rows site"})
@entry_options
@store_options
def info(model: Flag, corpus: Flag, rows: Flag, site: Flag, store: Flag, as_json: bool) -> None:
    """Show what entries were made from, and where their files are.

    \b
    Example:
      featstore info --model lm --corpus ud-ewt
    """
    from featstore.storage.names import EntryChoice, matching_names
    from featstore.store import describe, layout_of

    layout = layout_of(featstore.open(store))
    names = matching_names(layout, EntryChoice(model, corpus, rows, site))
    entries = [describe(layout, name) for name in names]
    if as_json:
        print_json(entries)
        return
    if not entries:
        click.echo(_EMPTY, err=True)
    for number, entry in enumerate(entries):
        if number:
            click.echo()
        _print_entry(entry)


def _print_entry(entry: dict[str, Any]) -> None:
    def pairs(values: dict[str, Any]) -> str:
        return ", ".join(f"{key}={value}" for key, value in values.items()).replace("\n", "\\n")

    lines = {"meta": pairs(entry["meta"])}
    if entry["unfinished_layers"]:
        lines["unfinished"] = f"layers {format_layers(entry['unfinished_layers'])}"
    if entry["id"]:
        splits = ", ".join(f"{split} {words:,}" for split, words in entry["splits"].items())
        lines |= {
            "id": entry["id"],
            f"{entry['rows']}s": f"{entry['words']:,} ({splits})",
            "sentences": f"{entry['sentences']:,}",
            "tasks": ", ".join(entry["tasks"]) or "none",
            "files": listed(entry["files"], 12),
            **{section: pairs(values) for section, values in entry["description"].items()},
            "audit": pairs(entry["audit"]),
            "results": str(entry["results"]),
            "word table": entry["paths"]["words"],
            "sentence table": entry["paths"]["sentences"],
            "text table": entry["paths"].get("texts", ""),
            "row table": entry["paths"].get("rows", ""),
        }
    print_line(_entry_text(entry))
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


@click.command(cls=Command, groups={COMMON: "corpus split overwrite"})
@click.argument("path")
@click.option("--corpus", metavar="NAME", required=True, help="The corpus's name in the store.")
@flags(ReadOptions)
@click.option("--split", metavar="NAME", help="The one split that a file holds.")
@click.option("--overwrite", is_flag=True, help="Replace labels that differ, for every model.")
@store_options
def label(path: str, corpus: str, store: Flag, as_json: bool, **settings: Any) -> None:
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
        print_next("probe", model="all", corpus=corpus, task=next(iter(counts), None))


@click.command(cls=Command, groups={COMMON: "model corpus layer yes"})
@entry_options
@_only_layers
@click.option("--yes", "-y", is_flag=True, help="Do not ask first, even on a terminal.")
@store_options
def rm(
    model: Flag,
    corpus: Flag,
    rows: Flag,
    site: Flag,
    layers: Flag,
    yes: bool,
    store: Flag,
    as_json: bool,
) -> None:
    """Delete one entry, or some of its layers, with their results.

    \b
    Example:
      featstore rm --model lm --corpus ud-ewt --layers 0-2
    """
    from featstore.storage.names import EntryChoice, only_name
    from featstore.store import layout_of

    if model is None and corpus is None:
        raise click.UsageError("Name the entry with --model, --corpus or both.")
    if store == "":  # As from a variable that is not set.
        raise click.UsageError("--store is empty. Name the store, or leave the flag out.")
    chosen = parse_layers(layers)
    opened = featstore.open(store)
    name = only_name(
        layout_of(opened).local(), EntryChoice(model, corpus, rows, site), usual_first=False
    )
    if not yes and sys.stdin.isatty():
        what = f"layers {format_layers(chosen)} of {name}" if chosen else name
        click.confirm(f"Delete {what}, with the results?", abort=True, err=True)
    removed = opened.remove(name.model, name.corpus, rows=name.rows, site=name.site, layers=chosen)
    if as_json:
        print_json({**name.parts, "layers": removed})
    else:
        print_line(f"Removed layers {format_layers(removed)} of {name}, with their results.")


@click.command(
    "import", cls=Command, groups={COMMON: "corpus layer model-name corpus-name overwrite"}
)
@click.argument("files", nargs=-1, required=True)
@flags(CorpusSpec)
@click.option(
    "--layers",
    "--layer",
    help="The numbers of the layers that a file holds.  [default: as in its name, else from 0]",
)
@click.option("--model-name", metavar="NAME", help="[default: from the first file's name]")
@flags(WriteOptions)
@store_options
def import_(store: Flag, as_json: bool, **settings: Any) -> None:
    """Store activations from NeuroX, ELMo or NumPy files.

    Give one file for the whole corpus, or one for each of its files.

    \b
    Example:
      featstore import elmo-train.hdf5 elmo-dev.hdf5 elmo-test.hdf5 --corpus ud-ewt/
    """
    from featstore.store import layout_of

    # Not opened: the store is made only once the files have passed their checks.
    target = featstore.Store(layout_of(store))
    features = target.import_files(**settings)
    entry = target.info(features.model, features.corpus) | {"layers": features.layers}
    if as_json:
        fields = ("model", "corpus", "layers", "sentences", "words", "audit")
        print_json({field: entry[field] for field in fields}, one_line=True)
        return
    print_line(
        f"Stored {features.model} on {features.corpus}: layers {format_layers(features.layers)}, "
        f"{entry['sentences']:,} sentences, {entry['words']:,} words."
    )
    print_next_probe(features)


@click.command(cls=Command, groups={COMMON: "out layer split words model corpus overwrite"})
@click.option(
    "--out", metavar="FILE", required=True, help="Ends in .hdf5 (NeuroX), .npy or .safetensors."
)
@entry_options
@click.option("--layers", "--layer", help="4, 0-4 or 0,2.  [default: all that are stored]")
@click.option("--split", metavar="NAME", help="Only train, dev or test.  [default: all]")
@click.option(
    "--words", metavar="FILE", help="Also write what each row is, and its labels: .csv or .parquet."
)
@click.option("--overwrite", is_flag=True, help="Replace files that exist.")
@store_options
def export(
    model: Flag,
    corpus: Flag,
    rows: Flag,
    site: Flag,
    split: Flag,
    store: Flag,
    as_json: bool,
    **settings: Any,
) -> None:
    """Write stored layers as a file for other tools.

    \b
    Example:
      featstore export --layers 4 --split dev --out dev-layer4.npy --words dev.csv
    """
    chosen = parse_layers(settings["layers"])
    features = featstore.open(store).features(model, corpus, rows=rows, site=site)
    if split is not None:
        features = features.select(split=split)
    path: Path = features.export(**settings)
    layers, size = chosen or features.layers, path.stat().st_size
    if as_json:
        names = {"path": str(path), "model": features.model, "corpus": features.corpus}
        names |= {"rows": features.row_kind, "site": features.site}
        print_json(names | {"layers": layers, "words": len(features), "bytes": size}, one_line=True)
        return
    print_line(
        f"Wrote {path}: layers {format_layers(layers)} of {features.model} on {features.corpus}, "
        f"{len(features):,} {features.row_kind}s, {size_text(size)}."
    )


@click.command(cls=Command, groups={COMMON: "to model corpus layer format overwrite"})
@click.option("--to", metavar="PATH", required=True, help="A folder, or s3://bucket/prefix.")
@entry_options
@_only_layers
@click.option("--format", type=click.Choice(FORMATS), help="[default: as stored; zarr in a bucket]")
@click.option("--model-name", metavar="NAME", help="Another name for the copy's model.")
@click.option("--corpus-name", metavar="NAME", help="Another name for the copy's corpus.")
@click.option("--overwrite", is_flag=True, help="Replace what differs under the same names.")
@results_option
@store_options
def copy(to: str, results: Flag, store: Flag, as_json: bool, **settings: Any) -> None:
    """Copy entries, with their results, to another store or format.

    Only what the other store lacks is copied, so the same command resumes a stopped copy. Each
    layer is read back before it counts.

    \b
    Example:
      featstore copy --to s3://lab/store
      featstore copy --store http://host:8750 --model lm --layers 4 --to store
    """
    rows = featstore.open(store, results=results).copy(to, **settings).to_dict("records")
    if as_json:
        print_json(rows)
        return
    for row in rows:
        work = f"Copied and verified {size_text(row['copied_bytes'])}."
        print_line(
            f"{to} has {_entry_text(row)}: layers {format_layers(row['layers'])}. "
            f"{work if row['copied_bytes'] else 'They were there already.'}"
            + (f" New results: {row['results']:,}." if row["results"] else "")
        )
    print_next("ls", store=to, results=None)


@click.command(cls=Command, groups={COMMON: "repair model corpus"})
@entry_options
@click.option("--repair", is_flag=True, help="Drop what is damaged, for the next build to make.")
@results_option
@store_options
def verify(
    model: Flag,
    corpus: Flag,
    rows: Flag,
    site: Flag,
    repair: bool,
    results: Flag,
    store: Flag,
    as_json: bool,
) -> None:
    """Read a whole store, and name what is damaged.

    It exits with 1 if anything is, unless --repair has dealt with it.

    \b
    Example:
      featstore verify --model lm --repair
    """
    from featstore.storage.names import EntryChoice
    from featstore.storage.verify import verify
    from featstore.store import layout_of

    # Not opened: that would stop at the first damage.
    findings = verify(
        layout_of(store, results).local(), EntryChoice(model, corpus, rows, site), repair
    )
    if as_json:
        print_json(findings.damage)
    else:
        _print_findings(findings, repair)
    click.get_current_context().exit(1 if findings.found.keys() - findings.repaired else 0)


def _print_findings(findings: Findings, repaired: bool) -> None:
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


def _entry_text(named: dict[Any, Any]) -> str:
    names = " on ".join(filter(None, (named["model"], named["corpus"])))
    return names + kind_text(named["rows"], named["site"])


def _owner(damage: dict[str, Any]) -> str:
    entry = _entry_text(damage)
    places = [f"{key} {damage[key]}" for key in ("layer", "part") if damage[key] is not None]
    return ", ".join(filter(None, (entry, *places))) or f"A {damage['kind']}"


@click.command(cls=Command, groups={COMMON: "model corpus layer"})
@click.argument("action", type=click.Choice(["show", "fill", "clear"]), default="show")
@entry_options
@_only_layers
@store_options
def cache(
    action: str,
    model: Flag,
    corpus: Flag,
    rows: Flag,
    site: Flag,
    layers: Flag,
    store: Flag,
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
    from featstore.storage.names import EntryChoice
    from featstore.store import layout_of

    chosen = parse_layers(layers)
    layout = maintenance.cached(layout_of(store)) if store or action == "fill" else None
    choice = maintenance.Choice(layout, EntryChoice(model, corpus, rows, site), chosen)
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
    names += ["rows"] * any(layer["rows"] != WORD for layer in shown["layers"])
    names += ["site"] * any(layer["site"] != RESIDUAL for layer in shown["layers"])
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


@click.command(cls=Command, groups={COMMON: "cancel"})
@click.option("--cancel", metavar="ID", help="Stop this job. Its finished parts are kept.")
@store_options
def jobs(cancel: Flag, store: Flag, as_json: bool) -> None:
    """List the builds that a service was asked for, or cancel one.

    \b
    Example:
      featstore jobs --store http://127.0.0.1:8750
      featstore jobs --store http://127.0.0.1:8750 --cancel 3fa9c1
    """
    from featstore.remote import builds
    from featstore.store import layout_of

    if not (service := layout_of(store).service):
        raise click.UsageError("Only a service has jobs. Give its address as --store.")
    found = builds.offer_of(service)["jobs"] if cancel is None else [builds.cancel(service, cancel)]
    if as_json:
        print_json(found)
    elif found:
        headers = ["id", "model", "corpus", "words", "state"]
        rows = (
            [
                job["id"][:8],
                job["model"],
                job["corpus"],
                f"{job['words']:,}",
                builds.state_text(job),
            ]
            for job in found
        )
        print_table(headers, rows, text_columns=set(headers) - {"words"})
    else:
        print_line(f"No build has been asked for since {service} was started.")
