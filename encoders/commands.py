"""`featstore build`, `train` and `evaluate`, and what they print."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import encoders
from encoders.models.folders import distinct_names, expand_models, step_of
from encoders.models.protocol import ModelOptions
from encoders.spec import BuildSpec, EvaluateSpec, TrainSpec
from featstore.compute.cluster import cluster_of
from featstore.errors import ConflictError, listed
from featstore.help import COMMON, Command, print_next, print_next_probe
from featstore.paths import output_path
from featstore.spec import flags
from featstore.storage.options import RESIDUAL, WORD, MetaValue
from featstore.terminal import (
    cluster_options,
    debug_option,
    json_option,
    print_json,
    print_line,
    print_table,
    store_options,
)
from featstore.wording import format_layers, size_text

_TAKE_PATTERNS = ("--model", "--train", "--dev", "--test", "--labels")
_SAMPLE_WORDS = 12
_SAMPLE_COLUMNS = 8
_SAMPLE_CHARACTERS = 2000
_AUDIT = {
    "words_without_pieces": ("word", "without a token", "given the unknown token"),
    "words_with_unknown_pieces": ("word", "with an unknown token", "not in the vocabulary"),
    "special_words": ("word", "spelling a special token", "kept as text"),
    "words_with_spaces": ("word", "with a space", "kept as one word"),
    "long_sentences": ("sentence", "longer than the window", "encoded in overlapping windows"),
    "cut_words": ("word", "longer than the window", "cut to the first tokens"),
    "words_sharing_pieces": ("word", "sharing a token", "with a neighbour"),
    "texts_with_unknown_tokens": ("text", "with an unknown token", "not in the vocabulary"),
    "texts_with_special_tokens": ("text", "spelling a special token", "read as that token"),
    "cut_texts": ("text", "longer than the window", "cut as --keep says"),
    "spans_within_tokens": ("span", "with an edge inside a token", "given the whole token"),
}
"""For each count: its unit, what was found, and what was done."""


class _PatternsCommand(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A shell turns an unquoted pattern into several values after one flag."""
        spelled: list[str] = []
        for arg in args:
            if len(spelled) > 1 and spelled[-2] in _TAKE_PATTERNS and not arg.startswith("-"):
                spelled.append(spelled[-2])
            spelled.append(arg)
        return super().parse_args(ctx, spelled)


@click.command(
    cls=_PatternsCommand,
    groups={
        COMMON: "model corpus layer rows pooling untrained dry-run overwrite",
        "Running the model": "site input bos keep window weights precision context language "
        "source seed",
        "Loading the model": "revision tokenizer trust-remote-code",
        "Editing the model": "erase steer scale toward ablate top fit-corpus edit-layer edit-site",
        "Naming and storing": "model-name corpus-name meta format dtype",
    },
)
@flags(BuildSpec)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Show how the corpus is read and the disk and memory needed, and write nothing.",
)
@cluster_options
@store_options
def build(
    model: tuple[str, ...],
    model_name: str | None,
    meta: dict[str, MetaValue],
    dry_run: bool,
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
    **keywords: Any,
) -> None:
    """Run a model over a corpus and store its layers.

    Only what the store lacks is computed, so the same command resumes a stopped build.

    \b
    Example:
      featstore build --model google-bert/bert-base-cased --corpus ud-ewt/ --layers 0-4
      featstore build --model distilbert/distilgpt2 --corpus cities.csv --rows text
    """
    keywords["client"] = click.get_current_context().with_resource(cluster_of(workers, scheduler))
    if not model:
        if not dry_run:
            raise click.UsageError("Missing option '--model'.")
        _print_preview(encoders.preview(**keywords), as_json)
    models, untrained = expand_models(model), keywords["untrained"]
    suffix = ModelOptions(untrained=untrained, seed=keywords["seed"]).name_suffix
    for each, name in zip(models, distinct_names(models, model_name, suffix), strict=True):
        step = None if untrained else step_of(each, keywords["revision"])
        columns = meta if step is None else {"step": step} | meta
        keywords |= {"model": each, "model_name": name, "meta": columns}
        if dry_run:
            _print_preview(encoders.preview(**keywords), as_json)
        else:
            _print_build(built := encoders.build(**keywords), as_json)
    if not dry_run:
        print_next_probe(built.features, of_all_models=len(models) > 1)


def _print_build(result: "encoders.BuildResult", as_json: bool) -> None:
    if as_json:
        print_json(result.facts(), one_line=True)
        return
    work, unit = "Nothing needed encoding.", "sentences" if result.rows == WORD else "texts"
    if result.encoded_sentences:
        work = f"Encoded {result.encoded_sentences:,} {unit} in {result.seconds:.1f} s."
    counts = f"{result.sentences:,} {unit}"
    counts += f", {result.words:,} {result.rows}s" * (result.rows != "text")
    counts += f", by {result.pooling} pooling" * bool(result.pooling)
    counts += f", at {listed(result.sites)}" * (result.sites != [RESIDUAL])
    print_line(
        f"Stored {result.model} on {result.corpus}: layers {format_layers(result.layers)}, "
        f"{counts}. {work}"
    )
    if result.unknown_share is not None:
        print_line(f"The model's vocabulary lacks {result.unknown_share:.1%} of these words.")
    audited = {key: result.audit[key] for key in _AUDIT if key in result.audit}
    if audited:
        print_line("Audit:" if any(audited.values()) else "Audit: nothing needed special care.")
    for key, count in audited.items():
        unit, what, done = _AUDIT[key]
        if count:
            print_line(f"{count:>8,} {unit}{'' if count == 1 else 's'} {what} ({done})")


def _print_preview(preview: "encoders.Preview", as_json: bool) -> None:
    if as_json:
        print_json(asdict(preview), one_line=True)
        return
    formats = listed(dict.fromkeys(file["format"] for file in preview.files), 3)
    print_line(f"{preview.corpus}: {preview.sentences:,} sentences, {preview.words:,} words")
    print_line(f"Format: {formats}\n")
    counts = ([s, f"{n['sentences']:,}", f"{n['words']:,}"] for s, n in preview.splits.items())
    print_table(["split", "sentences", "words"], counts, text_columns=["split"])
    print_line("" if preview.tasks else "\nNo labels: it can be sliced, but not probed.")
    if preview.tasks:
        rows = (
            [name, f"{task['words']:,}", f"{task['classes']:,}", "  ".join(task["commonest"])]
            for name, task in preview.tasks.items()
        )
        headers = ["task", "labelled words", "classes", "commonest"]
        print_table(headers, rows, text_columns=["task", "commonest"])
    if preview.text:
        count = f" of {preview.row_count:,} {preview.rows} rows" if preview.row_count else ""
        print_line(f"\nThe first text{count}{', as the model reads it' * bool(count)}:\n")
        for text in preview.text:
            print_line(repr(text[:_SAMPLE_CHARACTERS]) + "..." * (len(text) > _SAMPLE_CHARACTERS))
    else:
        shown = dict(list(preview.sample.items())[:_SAMPLE_COLUMNS])
        words = list(zip(*shown.values(), strict=True))
        print_line(f"\nA sentence{', its start' * (len(words) > _SAMPLE_WORDS)}:\n")
        print_table(list(shown), words[:_SAMPLE_WORDS], text_columns=shown)
    print_line(f"\n{_space(preview)}\n{_memory(preview)}Nothing was written.")


def _memory(preview: "encoders.Preview") -> str:
    weights, peak, free = preview.weight_bytes, preview.memory_bytes, preview.free_memory_bytes
    if weights is None or peak is None or free is None:
        return ""
    advice = ", too little. Try --weights bfloat16, or lower --layers" * (free < weights)
    return (
        f"Memory needed: {size_text(weights)} for the weights, and up to {size_text(peak)} in all. "
        f"Free: {size_text(free)}{advice}.\n"
    )


def _space(preview: "encoders.Preview") -> str:
    from featstore.storage.writing.requests import Needed  # Too slow to import for --help.

    if preview.needed_bytes is None or preview.most_needed_bytes is None:
        return "Give --model to see the disk space needed."
    needed, free = Needed(preview.needed_bytes, preview.most_needed_bytes), preview.free_bytes
    text = f"Disk space needed for layers {format_layers(preview.layers or [])} of {preview.model}"
    if free is None:
        return f"{text}: {needed}."
    return f"{text}: {needed}. Free: {size_text(free)}{', too little' * (free < needed.least)}."


@click.command(
    cls=Command,
    groups={
        COMMON: "objective source target out depth width epochs recipe seed overwrite",
        "The network": "embedding-width bidirectional residual softmax init",
        "Its decoder": "decoder-depth decoder-width attention input-feeding max-length",
        "The text": "dev-source dev-target vocab-size sentences first task",
        "Splitting it into words": "tokenize truecase source-language target-language cut-lines",
        "Learning": "batch-size dropout optimizer learning-rate precision",
        "Stopping and saving": "schedule min-learning-rate validate-every keep keep-checkpoints",
    },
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
    if result.epochs and not result.converged and settings["schedule"] == "plateau":
        print_line("The dev loss was still falling. Give more --epochs, and a new --out.")
    print_next("build", model=settings["out"], corpus="CORPUS")


_NOTABLE_UNKNOWN_SHARE = 0.0005


@click.command(cls=Command, groups={COMMON: "model source target output beam"})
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
    print_next("build", model=settings["model"], corpus="CORPUS")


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
