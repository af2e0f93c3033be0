"""`featstore build`."""

from dataclasses import fields
from typing import Any

import click

import encoders
from encoders.config import CONTEXTS, INPUTS, POOLINGS, ModelConfig
from encoders.folders import distinct_names, expand_models, step_of
from featstore.layers import format_layers
from featstore.meta import parse_meta
from featstore.terminal import (
    corpus_options,
    device_option,
    print_json,
    print_line,
    store_options,
    storing_options,
)


class _ModelsCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A shell turns an unquoted pattern into several values after one --model."""
        spelled: list[str] = []
        for arg in args:
            if spelled[-2:-1] == ["--model"] and not arg.startswith("-"):
                spelled.append("--model")
            spelled.append(arg)
        return super().parse_args(ctx, spelled)


@click.command(cls=_ModelsCommand, context_settings={"show_default": True})
@click.option(
    "--model",
    "patterns",
    metavar="MODEL",
    required=True,
    multiple=True,
    help="A name on the Hugging Face Hub, or a folder saved by transformers or featstore train. "
    "Repeat it, or give a pattern such as 'run/checkpoint-*', for several.",
)
@corpus_options
@click.option("--layers", "--layer", help="4, 0-4 or 0,2; 0 is the embedding.  [default: all]")
@click.option(
    "--pooling",
    type=click.Choice(POOLINGS),
    default=ModelConfig.pooling,
    help="How the pieces of a word make its vector.",
)
@click.option(
    "--input",
    type=click.Choice(INPUTS),
    default=ModelConfig.input,
    help="text gives the model each sentence as it was written.",
)
@click.option(
    "--context",
    type=click.Choice(CONTEXTS),
    default=ModelConfig.context,
    help="document carries an LSTM's state from one sentence to the next.",
)
@click.option("--window", type=int, help="The most pieces in one pass.  [default: the model's]")
@click.option("--tokenizer", metavar="MODEL", help="Where the model's folder has none.")
@click.option("--revision", metavar="NAME", help="A branch, tag or commit on the Hub.")
@click.option("--untrained", is_flag=True, help="Random weights, stored as NAME-untrained.")
@click.option("--seed", default=ModelConfig.seed, help="For --untrained.")
@click.option("--trust-remote-code", is_flag=True, help="Run Python code that the model brings.")
@click.option(
    "--model-name",
    metavar="NAME",
    help="{name} in it stands for the default.  [default: the last part of --model]",
)
@storing_options
@device_option
@store_options
def build(
    patterns: tuple[str, ...],
    model_name: str | None,
    meta: tuple[str, ...],
    as_json: bool,
    **settings: Any,
) -> None:
    """Run a model over a corpus and store its layers.

    Only what the store lacks is computed, so the same command resumes a stopped build.

    \b
    Example:
      featstore build --model google-bert/bert-base-cased --corpus ud-ewt/ --layers 0-4
    """
    given_meta, models = parse_meta(meta), expand_models(patterns)
    suffix = ModelConfig(untrained=settings["untrained"], seed=settings["seed"]).name_suffix
    for model, name in zip(models, distinct_names(models, model_name, suffix), strict=True):
        step = None if settings["untrained"] else step_of(model, settings["revision"])
        columns = given_meta if step is None else {"step": step} | given_meta
        _print_build(
            encoders.build(model=model, model_name=name, meta=columns, **settings), as_json
        )


def _print_build(result: "encoders.BuildResult", as_json: bool) -> None:
    from encoders.pieces.audit import audit_lines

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
    for line in audit_lines(result.audit):
        print_line(line)
