"""`featstore import`, `export` and `copy`."""

from pathlib import Path
from typing import Any

import click

import featstore
from featstore.corpus.options import CorpusSpec
from featstore.layers import format_layers, parse_layers
from featstore.spec import flags
from featstore.storage.writing.options import FORMATS, WriteOptions
from featstore.terminal import (
    entry_options,
    print_json,
    print_line,
    results_option,
    store_options,
)
from featstore.wording import size_text


@click.command("import")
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
def import_(store: str | None, as_json: bool, **settings: Any) -> None:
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


@click.command()
@click.option(
    "--out", metavar="FILE", required=True, help="Ends in .hdf5 (NeuroX), .npy or .safetensors."
)
@entry_options
@click.option("--layers", "--layer", help="4, 0-4 or 0,2.  [default: all that are stored]")
@click.option("--split", metavar="NAME", help="Only train, dev or test.  [default: all]")
@click.option(
    "--words", metavar="FILE", help="Also write each row's word and labels: .csv or .parquet."
)
@click.option("--overwrite", is_flag=True, help="Replace files that exist.")
@store_options
def export(
    model: str | None,
    corpus: str | None,
    split: str | None,
    store: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Write stored layers as a file for other tools.

    \b
    Example:
      featstore export --layers 4 --split dev --out dev-layer4.npy --words dev.csv
    """
    chosen = parse_layers(settings["layers"])
    features = featstore.open(store).features(model, corpus)
    if split is not None:
        features = features.select(split=split)
    path: Path = features.export(**settings)
    layers, size = chosen or features.layers, path.stat().st_size
    if as_json:
        names = {"path": str(path), "model": features.model, "corpus": features.corpus}
        print_json(names | {"layers": layers, "words": len(features), "bytes": size}, one_line=True)
        return
    print_line(
        f"Wrote {path}: layers {format_layers(layers)} of {features.model} on {features.corpus}, "
        f"{len(features):,} words, {size_text(size)}."
    )


@click.command()
@click.option("--to", metavar="PATH", required=True, help="A folder, or s3://bucket/prefix.")
@entry_options
@click.option("--layers", "--layer", help="Only these: 4, 0-4 or 0,2.  [default: all]")
@click.option("--format", type=click.Choice(FORMATS), help="[default: as stored; zarr in a bucket]")
@click.option("--model-name", metavar="NAME", help="Another name for the copy's model.")
@click.option("--corpus-name", metavar="NAME", help="Another name for the copy's corpus.")
@click.option("--overwrite", is_flag=True, help="Replace what differs under the same names.")
@results_option
@store_options
def copy(to: str, results: str | None, store: str | None, as_json: bool, **settings: Any) -> None:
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
            f"{to} has {row['model']} on {row['corpus']}: layers {format_layers(row['layers'])}. "
            f"{work if row['copied_bytes'] else 'They were there already.'}"
            + (f" New results: {row['results']:,}." if row["results"] else "")
        )
