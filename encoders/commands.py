"""`featstore train` and `build`."""

from dataclasses import fields
from typing import Any

import click

import encoders
from encoders.config import DTYPES, FORMATS, OBJECTIVES, BuildConfig, TrainConfig
from featstore.layers import format_layers
from featstore.meta import parse_meta
from featstore.terminal import (
    debug_option,
    device_option,
    json_option,
    print_json,
    print_line,
    store_options,
)

_columns_option = click.option(
    "--columns", metavar="NAMES", help="Of tab-separated files, as in form,sem; _ skips one."
)


@click.command(context_settings={"show_default": True})
@click.option(
    "--objective",
    type=click.Choice(OBJECTIVES),
    default=TrainConfig.objective,
    help="lm is a forward language model.",
)
@click.option(
    "--source",
    metavar="PATH",
    required=True,
    help="Tokenised text or a corpus file; of a folder, its train split.",
)
@_columns_option
@click.option("--out", metavar="PATH", required=True, help="The folder to save the model in.")
@click.option("--depth", default=TrainConfig.depth, help="LSTM layers.")
@click.option("--width", default=TrainConfig.width, help="Units in each layer and the embedding.")
@click.option("--vocab-size", default=TrainConfig.vocab_size, help="The most words to keep.")
@click.option("--epochs", default=TrainConfig.epochs, help="0 saves the model untrained.")
@click.option(
    "--learning-rate", type=float, help="Adam's, at its peak.  [default: 1 / width, at most 0.01]"
)
@click.option("--dropout", default=TrainConfig.dropout, help="On the embedding and the top layer.")
@click.option("--seed", default=TrainConfig.seed, help="For the weights and the order of the text.")
@click.option("--overwrite", is_flag=True, help="Replace another model in --out.")
@device_option
@json_option
@debug_option
def train(as_json: bool, **settings: Any) -> None:
    """Train a word-level LSTM.

    \b
    Example:
      featstore train --objective lm --source text.txt --out models/lm
    """
    result = encoders.train(**settings)
    if as_json:
        print_json({**vars(result), "path": str(result.path)}, one_line=True)
        return
    state = "untrained"
    if result.train_perplexity is not None:
        state = f"training perplexity {result.train_perplexity:.1f}"
    done = "Kept the same model in" if result.cached else "Saved"
    print_line(f"{done} {result.path}: {result.vocabulary:,} words in the vocabulary, {state}.")


@click.command()
@click.option("--model", metavar="PATH", required=True, help="A folder saved by featstore train.")
@click.option(
    "--corpus",
    metavar="PATH",
    help="A folder with train, dev and test in its file names, or one file to split 80/10/10.",
)
@click.option("--train", metavar="FILE", help="The training split, instead of --corpus.")
@click.option("--dev", metavar="FILE", help="The dev split, instead of --corpus.")
@click.option("--test", metavar="FILE", help="The test split, instead of --corpus.")
@_columns_option
@click.option("--layers", "--layer", help="4, 0-4 or 0,2; 0 is the embedding.  [default: all]")
@click.option("--format", type=click.Choice(FORMATS), help="[default: as stored, else hdf5]")
@click.option(
    "--dtype",
    type=click.Choice(DTYPES),
    default=BuildConfig.dtype,
    show_default=True,
    help="auto stores a layer as float16 where that is safe.",
)
@click.option("--model-name", metavar="NAME", help="[default: the last part of --model]")
@click.option("--corpus-name", metavar="NAME", help="[default: the last part of --corpus]")
@click.option(
    "--meta", metavar="KEY=VALUE", multiple=True, help="A column for the catalogue and results."
)
@click.option("--overwrite", is_flag=True, help="Replace a different entry of the same name.")
@device_option
@store_options
def build(meta: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Run a model over a corpus and store its layers.

    Only what the store lacks is computed, so the same command resumes a stopped build.

    \b
    Example:
      featstore build --model models/lm --corpus ud-ewt/ --layers 0-4
    """
    result = encoders.build(meta=parse_meta(meta), **settings)
    if as_json:
        names = [field.name for field in fields(result) if field.name != "features"]
        print_json({name: getattr(result, name) for name in names}, one_line=True)
        return
    work = "Nothing needed encoding."
    if result.encoded_sentences:
        work = f"Encoded {result.encoded_sentences:,} sentences in {result.seconds:.1f} s."
    print_line(
        f"Stored {result.model} on {result.corpus}: layers {format_layers(result.layers)}, "
        f"{result.sentences:,} sentences, {result.words:,} words. {work}"
    )
    if result.unknown_share is not None:
        print_line(f"The model's vocabulary lacks {result.unknown_share:.1%} of these words.")
