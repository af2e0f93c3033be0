"""What `featstore build` prints."""

from dataclasses import asdict, fields

from encoders.building import BuildResult
from encoders.pieces.audit import audit_lines
from encoders.previewing import Preview
from featstore.errors import listed
from featstore.layers import format_layers
from featstore.storage.writing.requests import Needed
from featstore.terminal import print_json, print_line, print_table
from featstore.wording import size_text

_SAMPLE_WORDS = 12
_SAMPLE_COLUMNS = 8


def print_build(result: BuildResult, as_json: bool) -> None:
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


def print_preview(preview: Preview, as_json: bool) -> None:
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


def _space(preview: Preview) -> str:
    if preview.needed_bytes is None or preview.most_needed_bytes is None:
        return "Give --model to see the disk space needed."
    needed, free = Needed(preview.needed_bytes, preview.most_needed_bytes), preview.free_bytes
    text = f"Disk space needed for layers {format_layers(preview.layers or [])} of {preview.model}"
    if free is None:
        return f"{text}: {needed}."
    return f"{text}: {needed}. Free: {size_text(free)}{', too little' * (free < needed.least)}."
