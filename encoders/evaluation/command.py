"""`featstore evaluate`."""

from pathlib import Path
from typing import Any

import click

import encoders
from encoders.evaluation.spec import EvaluateSpec
from featstore.errors import ConflictError, listed
from featstore.paths import output_path
from featstore.spec import flags
from featstore.terminal import print_json, print_line, store_options

_NOTABLE_UNKNOWN_SHARE = 0.0005


@click.command()
@click.option("--model", metavar="PATH", required=True, help="A folder saved by featstore train.")
@click.option(
    "--source",
    "--corpus",
    metavar="PATH",
    required=True,
    help="Held-out text; of a folder, its test split. For word2tag, a labelled corpus.",
)
@click.option("--target", metavar="FILE", help="Each line's reference translation, or its tags.")
@click.option("--output", metavar="FILE", help="Write the translations here too.")
@flags(EvaluateSpec)
@store_options
def evaluate(as_json: bool, output: str | None, **settings: Any) -> None:
    """Score a trained model: perplexity, and BLEU or tagging accuracy.

    Scores and translations are saved with the model, and the scores are copied into its entries.

    \b
    Example:
      featstore evaluate --model models/de --source test.en --target test.de
      featstore evaluate --model models/word2tag --corpus ud-ewt/
    """
    inputs = {Path(settings[n]).expanduser().resolve() for n in ("source", "target") if settings[n]}
    if output is not None and output_path(output).resolve() in inputs:
        raise click.UsageError(f"{output} is an input. Choose another --output.")
    result = encoders.evaluate(**settings)
    if as_json:
        path = result.translations_path and str(result.translations_path)
        print_json(vars(result) | {"translations_path": path}, one_line=True)
    else:
        _print_scores(result)
    if output is not None:
        _write_output(Path(output).expanduser(), result.translations, settings["overwrite"])


def _print_scores(result: "encoders.EvaluateResult") -> None:
    print_line(f"{result.name}: {result.sentences:,} sentences, {result.words:,} words")
    lines = {"perplexity": f"{result.perplexity:.2f}"}
    if result.forward_perplexity is not None:
        both = result.forward_perplexity, result.backward_perplexity
        lines["perplexity"] += " (forward {:.2f}, backward {:.2f})".format(*both)
    if result.unknown_share >= _NOTABLE_UNKNOWN_SHARE:
        lines["unknown"] = f"{result.unknown_share:.1%} of the words, scored as <unk>"
    if result.bleu is not None:
        lines["BLEU"] = f"{result.bleu:.1f} (beam {result.beam}; {result.signature})"
    if result.accuracy is not None:
        lines["accuracy"] = f"{100 * result.accuracy:.1f} (beam {result.beam})"
    if row := result.result:
        lines["result"] = f"{row['id']}: {row['task']}, baseline {100 * row['baseline']:.1f}"
    if result.translations_path:
        lines["output"] = str(result.translations_path)
    if result.entries:
        lines["copied to"] = listed(result.entries)
    for title, text in lines.items():
        print_line(f"  {title:<12}{text}")


def _write_output(path: Path, lines: list[str] | None, overwrite: bool) -> None:
    if lines is None:
        raise click.UsageError("A language model has no translations. Leave out --output.")
    text = "".join(f"{line}\n" for line in lines).encode()
    if path.is_file() and not overwrite and path.read_bytes() not in (text, b""):
        raise ConflictError(f"{path} holds other text. Choose a new --output, or pass --overwrite.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text)
