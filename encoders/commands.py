"""`featstore build`."""

from typing import Any

import click

import encoders
from encoders.config import CONTEXTS, INPUTS, POOLINGS, PRECISIONS, ModelConfig
from encoders.folders import distinct_names, expand_models, step_of
from featstore.compute.cluster import cluster_of
from featstore.corpus.options import CorpusSpec
from featstore.spec import flags
from featstore.storage.writing.options import WriteOptions
from featstore.terminal import cluster_options, device_option, store_options

_TAKE_PATTERNS = ("--model", "--train", "--dev", "--test", "--labels")


class _PatternsCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A shell turns an unquoted pattern into several values after one flag."""
        spelled: list[str] = []
        for arg in args:
            if len(spelled) > 1 and spelled[-2] in _TAKE_PATTERNS and not arg.startswith("-"):
                spelled.append(spelled[-2])
            spelled.append(arg)
        return super().parse_args(ctx, spelled)


@click.command(cls=_PatternsCommand, context_settings={"show_default": True})
@click.option(
    "--model",
    "patterns",
    metavar="MODEL",
    multiple=True,
    help="A name on the Hugging Face Hub, or a folder saved by transformers or featstore train. "
    "Repeat it, or give a pattern such as 'run/checkpoint-*', for several.  [required]",
)
@flags(CorpusSpec)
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
@click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    default=ModelConfig.precision,
    help="Of the model's arithmetic. bf16 is faster and coarser.",
)
@click.option("--window", type=int, help="The most pieces in one pass.  [default: the model's]")
@click.option("--bos", is_flag=True, help="Begin each sentence with the model's start token.")
@click.option("--language", metavar="CODE", help="Of the corpus, for NLLB, mBART and their kin.")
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
@flags(WriteOptions)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Show how the corpus is read and the disk space needed, and write nothing.",
)
@device_option
@cluster_options
@store_options
def build(
    patterns: tuple[str, ...],
    model_name: str | None,
    meta: dict[str, Any],
    dry_run: bool,
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Run a model over a corpus and store its layers.

    Only what the store lacks is computed, so the same command resumes a stopped build.

    \b
    Example:
      featstore build --model google-bert/bert-base-cased --corpus ud-ewt/ --layers 0-4
    """
    from encoders.printing import print_build, print_preview

    settings["client"] = click.get_current_context().with_resource(cluster_of(workers, scheduler))
    if not patterns:
        if not dry_run:
            raise click.UsageError("Missing option '--model'.")
        print_preview(encoders.preview(**settings), as_json)
    given_meta, models = meta, expand_models(patterns)
    suffix = ModelConfig(untrained=settings["untrained"], seed=settings["seed"]).name_suffix
    for model, name in zip(models, distinct_names(models, model_name, suffix), strict=True):
        step = None if settings["untrained"] else step_of(model, settings["revision"])
        columns = given_meta if step is None else {"step": step} | given_meta
        arguments: dict[str, Any] = {
            **settings,
            "model": model,
            "model_name": name,
            "meta": columns,
        }
        if dry_run:
            print_preview(encoders.preview(**arguments), as_json)
        else:
            print_build(encoders.build(**arguments), as_json)
