"""`featstore train`."""

from typing import Any

import click
from click.core import ParameterSource

import encoders
from encoders.training.spec import TrainSpec
from featstore.spec import flags
from featstore.terminal import debug_option, json_option, print_json, print_line


@click.command()
@click.option(
    "--source",
    metavar="PATH",
    required=True,
    help="Text or a corpus file; of a folder, its train split.",
)
@click.option("--target", metavar="FILE", help="Each line's translation, or its tags.")
@click.option("--out", metavar="PATH", required=True, help="The folder to save the model in.")
@click.option(
    "--dev-source",
    metavar="PATH",
    help="To validate on.  [default: a folder's dev split, or valid.en beside train.en]",
)
@click.option("--dev-target", metavar="FILE", help="The target of --dev-source.")
@flags(TrainSpec)
@json_option
@debug_option
def train(as_json: bool, **settings: Any) -> None:
    """Train a word-level LSTM, or skip-gram embeddings.

    The same command resumes a stopped training. The defaults shown are the default recipe's.

    \b
    Example:
      featstore train --objective lm --source text.txt --out models/lm
      featstore train --objective translation --source train.en --target train.de --out models/de
    """
    # A flag that was left out takes the recipe's value, which may not be the default shown.
    origin = click.get_current_context().get_parameter_source
    given = {name: v for name, v in settings.items() if origin(name) is not ParameterSource.DEFAULT}
    result = encoders.train(**given)
    if as_json:
        print_json({**vars(result), "path": str(result.path)}, one_line=True)
        return
    facts = [f"{result.vocabulary:,} words in the vocabulary"]
    if settings["epochs"] == 0:
        facts.append("untrained")
    for name, value in (("training", result.train_perplexity), ("dev", result.dev_perplexity)):
        if value is not None:
            facts.append(f"{name} perplexity {value:.1f}")
    if result.unigram_perplexity is not None:
        facts[-1] += f" (a unigram model's: {result.unigram_perplexity:.1f})"
    done = "Kept the same model in" if result.cached else "Saved"
    print_line(f"{done} {result.path}: {', '.join(facts)}.")
    if result.words_per_second is not None:
        print_line(
            f"Trained at {result.words_per_second:,.0f} words/s, with {result.padding:.1%} padding."
        )
