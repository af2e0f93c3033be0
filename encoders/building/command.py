"""`featstore build`, and what it prints."""

from dataclasses import asdict, fields
from typing import Any

import click

import encoders
from encoders.building.spec import BuildSpec
from encoders.models.folders import distinct_names, expand_models, step_of
from encoders.models.protocol import ModelOptions
from encoders.tokens.alignment import AUDIT_KEYS
from featstore.compute.cluster import cluster_of
from featstore.errors import listed
from featstore.layers import format_layers
from featstore.meta import MetaValue
from featstore.spec import flags
from featstore.terminal import cluster_options, print_json, print_line, print_table, store_options
from featstore.wording import size_text

_TAKE_PATTERNS = ("--model", "--train", "--dev", "--test", "--labels")
_SAMPLE_WORDS = 12
_SAMPLE_COLUMNS = 8


class _PatternsCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A shell turns an unquoted pattern into several values after one flag."""
        spelled: list[str] = []
        for arg in args:
            if len(spelled) > 1 and spelled[-2] in _TAKE_PATTERNS and not arg.startswith("-"):
                spelled.append(spelled[-2])
            spelled.append(arg)
        return super().parse_args(ctx, spelled)


@click.command(cls=_PatternsCommand)
@flags(BuildSpec)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Show how the corpus is read and the disk space needed, and write nothing.",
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
            _print_build(encoders.build(**keywords), as_json)


def _print_build(result: "encoders.BuildResult", as_json: bool) -> None:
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
    if audited := [key for key in AUDIT_KEYS if key in result.audit]:
        print_line("Audit:")
    for key in audited:
        count, (unit, what, done) = result.audit[key], AUDIT_KEYS[key]
        found = f"{count:>8,} {unit}{'' if count == 1 else 's'} {what}"
        print_line(f"{found} ({done})" if count else found)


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
    shown = dict(list(preview.sample.items())[:_SAMPLE_COLUMNS])
    words = list(zip(*shown.values(), strict=True))
    print_line(f"\nA sentence{', its start' * (len(words) > _SAMPLE_WORDS)}:\n")
    print_table(list(shown), words[:_SAMPLE_WORDS], text_columns=shown)
    print_line(f"\n{_space(preview)}\nNothing was written.")


def _space(preview: "encoders.Preview") -> str:
    from featstore.storage.writing.requests import Needed  # Too slow to import for --help.

    if preview.needed_bytes is None or preview.most_needed_bytes is None:
        return "Give --model to see the disk space needed."
    needed, free = Needed(preview.needed_bytes, preview.most_needed_bytes), preview.free_bytes
    text = f"Disk space needed for layers {format_layers(preview.layers or [])} of {preview.model}"
    if free is None:
        return f"{text}: {needed}."
    return f"{text}: {needed}. Free: {size_text(free)}{', too little' * (free < needed.least)}."
