"""`featstore train`."""

from collections.abc import Callable
from typing import Any

import click

import encoders
from encoders.objectives import OBJECTIVES
from encoders.training.recipes import DEFAULT_RECIPE, RECIPES
from encoders.training.settings import CHOICES, TrainConfig
from featstore.corpus.options import ReadOptions
from featstore.spec import flags
from featstore.terminal import (
    debug_option,
    device_option,
    json_option,
    print_json,
    print_line,
)


def _setting(
    flag: str, help: str, kind: Any = None, default: object = None
) -> Callable[[Any], Any]:
    """Left out, it is None and the recipe decides. The help shows the default recipe's value."""
    name = flag.partition("/")[0].removeprefix("--").replace("-", "_")
    if default is None and "/" not in flag:
        default = getattr(TrainConfig, name, None)
    return click.option(
        flag,
        type=click.Choice(CHOICES[name]) if name in CHOICES else kind,
        default=None,
        help=help if default is None else f"{help}  [default: {default}]",
    )


@click.command()
@click.option(
    "--objective",
    type=click.Choice(list(OBJECTIVES)),
    metavar="NAME",
    default=TrainConfig.objective,
    show_default=True,
    help=f"{', '.join(OBJECTIVES)}.",
)
@click.option(
    "--recipe",
    type=click.Choice(list(RECIPES)),
    metavar="NAME",
    default=DEFAULT_RECIPE,
    help=f"{', '.join(RECIPES)}. Any flag overrides it.",
)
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
@flags(ReadOptions)
@click.option(
    "--task", metavar="NAME", help="word2tag's labels.  [default: upos, or the only ones]"
)
@_setting("--tokenize", "none is for tokenised text; auto looks at the text.")
@_setting("--truecase/--no-truecase", "Learn each word's usual case.", default="with Moses")
@_setting("--source-language", "For Moses.", default="de for train.de, else en")
@_setting("--target-language", "For Moses and BLEU.", default="likewise")
@_setting("--cut-lines/--no-cut-lines", "Cut tokenised paragraphs into sentences.", default="cut")
@_setting("--vocab-size", "The most words to keep on each side.", int)
@_setting("--sentences", "Train on a seeded sample of this many.", int)
@_setting("--first", "Train on this many from the start.", int)
@_setting("--max-length", "An encoder-decoder leaves out longer sentences.", int)
@_setting("--depth", "LSTM layers.", int, "4, with a decoder 2")
@_setting("--width", "Units in each layer and direction.", int, "500, with a decoder 256")
@_setting("--embedding-width", "Units in layer 0.", int, "--width")
@_setting("--bidirectional/--no-bidirectional", "An encoder that also reads backward.")
@_setting("--residual/--no-residual", "From the second LSTM on, add its input to its output.")
@_setting("--attention/--no-attention", "In the decoder.", default="attention")
@_setting("--input-feeding/--no-input-feeding", "Feed the attention's output to the next step.")
@_setting("--softmax", "adaptive is faster.")
@_setting("--init", "uniform is in ±0.1.")
@_setting("--epochs", "0 saves the model untrained.", int)
@_setting(
    "--batch-size",
    "Sentences, or an lm's streams; 0 goes by the text.",
    int,
    "32, with a decoder 0",
)
@_setting("--optimizer", "How the weights are moved.")
@_setting("--learning-rate", "At its peak.", float, "1 / width, at most 0.01; for sgd 1")
@_setting("--schedule", "halving halves the rate when the dev loss rises.")
@_setting("--min-learning-rate", "halving stops here.", float)
@_setting("--validate-every", "Sentences between validations.", int, "an epoch")
@_setting("--keep", "The last weights, or those with the best dev loss.")
@_setting("--dropout", "The share of units dropped.", float)
@click.option(
    "--seed", default=TrainConfig.seed, show_default=True, help="For weights, order and sample."
)
@click.option("--keep-checkpoints", is_flag=True, help="Save each epoch as --out/checkpoint-N.")
@click.option("--overwrite", is_flag=True, help="Replace another model in --out.")
@device_option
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
    result = encoders.train(**settings)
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
