"""`featstore surprisal` and `intervene`, and what they print."""

from dataclasses import fields
from typing import Any

import click

import encoders
from encoders.spec import BuildSpec, EditSpec
from featstore.corpus.options import CorpusSpec
from featstore.help import COMMON, Command, print_next
from featstore.spec import flags
from featstore.storage.options import SITES, WORD, kind_text
from featstore.terminal import print_json, print_line, print_table, store_options, together

_OF_A_BUILD = (
    *("rows", "template", "chat", "system", "span", "role", "keep", "input", "bos", "window"),
    *(
        "weights",
        "tokenizer",
        "revision",
        "trust_remote_code",
        "device",
        "model_name",
        "corpus_name",
    ),
)
_OF_THE_MODEL = {
    "Running the model": "rows input bos keep window weights revision tokenizer trust-remote-code"
}
_scoring_options = together(
    click.option("--model", metavar="MODEL", required=True, help="A language model, as for build."),
    flags(CorpusSpec, defaults=False),
    click.option(
        "--pairs", metavar="GOOD,BAD", help="Score minimal pairs: the columns of their sentences."
    ),
    flags(BuildSpec, *_OF_A_BUILD, defaults=False),
)


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None and value != ()}


@click.command(
    cls=Command,
    groups={
        COMMON: "model corpus pairs group",
        **_OF_THE_MODEL,
    },
)
@_scoring_options
@click.option("--group", metavar="COLUMN", help="For accuracy by group.  [default: by file]")
@store_options
def surprisal(store: str | None, as_json: bool, **settings: Any) -> None:
    """Measure how unexpected each word, token or text is to a language model.

    The values become the column surprisal of the model's entry. Flags that are left out are as
    that entry was built.

    \b
    Example:
      featstore surprisal --model distilbert/distilgpt2 --corpus ud-ewt/
      featstore surprisal --model gpt2/ --corpus blimp/ --pairs sentence_good,sentence_bad
    """
    result = encoders.surprisal(store, **_given(settings))
    if as_json:
        print_json(
            {f.name: getattr(result, f.name) for f in fields(result) if f.name != "features"}
        )
        return
    print_line(
        f"{result.model} on {result.corpus}: a loss of {result.loss:.4f} nats a token, over "
        f"{result.tokens:,} tokens."
    )
    if result.pairs is None:
        print_line(
            f"Its {result.words:,} {result.rows}s have the column surprisal"
            + f", but for {result.missing:,} that cannot be scored" * bool(result.missing)
            + "."
        )
        rows = None if result.rows == WORD else result.rows
        print_next("probe", model=result.model, corpus=result.corpus, rows=rows, task="surprisal")
        return
    lines = (
        [
            *(each["group"], f"{each['pairs']:,}", f"{100 * each['accuracy']:.1f}"),
            f"{100 * each['accuracy_low']:.1f}-{100 * each['accuracy_high']:.1f}",
        ]
        for each in (*result.groups, vars(result) | {"group": "all"})
    )
    print_line("")
    print_table(["group", "pairs", "accuracy, %", "95% interval"], lines, text_columns=["group"])
    if result.worst:
        print_line("\nThe worst pairs, by how many nats the bad sentence is the likelier\n")
        lines = ([f"{-each['margin']:.1f}", each["good"], each["bad"]] for each in result.worst)
        print_table(["nats", "good", "bad"], lines, text_columns=["good", "bad"])


@click.command(
    cls=Command,
    groups={
        COMMON: "model corpus layer erase steer scale ablate pairs",
        "The edit": "site toward top fit-corpus draws",
        **_OF_THE_MODEL,
    },
)
@_scoring_options
@click.option("--layer", "--layers", "layers", help="4 or 0-4.  [default: the probe's, else all]")
@click.option("--site", type=click.Choice(SITES), metavar="NAME", help="[default: residual]")
@flags(EditSpec)
@click.option("--draws", type=int, help="Random edits for the control.  [default: 5]")
@store_options
def intervene(store: str | None, as_json: bool, **settings: Any) -> None:
    """Erase, steer or ablate while a model runs, and see what that does to its predictions.

    The edit is fitted on stored training rows, and scored on the test split or on all --pairs.

    \b
    Example:
      featstore intervene --model distilbert/distilgpt2 --corpus ud-ewt/ --layer 0-6 --erase upos
      featstore intervene --model gpt2/ --corpus cities.csv --steer 3fa9c1 --scale -4,4
    """
    frame = encoders.intervene(store, **_given(settings))
    rows: list[Any] = frame.astype(object).where(frame.notna(), None).to_dict("records")
    if as_json:
        print_json(rows)
        return
    first, metric = rows[0], rows[0]["metric"]
    factor, digits, unit = (100, 1, "in %") if metric == "accuracy" else (1, 3, "in nats a token")

    def shown(row: dict[str, Any], name: str, sign: str = "") -> str:
        return "?" if row[name] is None else f"{factor * row[name]:{sign}z.{digits}f}"

    stages = ("before", "after", "random")
    lines = (
        [
            *(row["layer"], *([] if row["scale"] is None else [f"{row['scale']:g}"])),
            *(shown(row, f"{metric}_{stage}") for stage in stages),
            shown(row, "excess", "+"),
            f"{shown(row, 'excess_low', '+')} to {shown(row, 'excess_high', '+')}",
        ]
        for row in rows
    )
    print_line(
        f"{first['model']}{kind_text(None, first['site'])} on {first['corpus']}: {first['edit']}, "
        f"{metric} {unit}\n"
    )
    headers = ["layer", *["scale"] * (first["scale"] is not None), *stages]
    print_table([*headers, "after less random", "95% interval"], lines)
    print_line(
        f"\nThe edit was fitted on {first['fit_corpus']}. Random is the mean of {first['draws']} "
        "random edits of the same size."
    )
    print_next("report")
