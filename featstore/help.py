"""`--help`, which begins with an example and groups its flags, and the hint at the next command."""

import inspect
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from featstore.storage.options import RESIDUAL, USUAL_TASKS, WORD
from featstore.terminal import ENDPOINT
from featstore.wording import printable

if TYPE_CHECKING:
    from featstore.features import Features

COMMON = "Common"
_EXAMPLE = "\b\nExample:\n"
_SHARED = {
    "Files of the corpus": "train dev test labels",
    "Reading a file": "columns text-column split-column header corpus-format encoding",
    "Texts, pairs, chats and spans": "template chat system span role",
    "Which rows and labels": "test-corpus where missing label-map one-tag units target-counts "
    "train-words train-fraction",
    "Training the probe": "hidden dropout epochs batch-size learning-rate weight-decay l1 "
    "standardize",
    "Where it runs": "device memory workers scheduler",
    "Store and output": "store results endpoint json debug help",
}
_OTHERS = "More"


class Command(click.Command):
    """`groups` has the flags under each heading. Those of many commands have one already."""

    def __init__(self, *given: Any, groups: Mapping[str, str], **named: Any) -> None:
        super().__init__(*given, **named)
        self.groups = groups

    def get_help_option_names(self, ctx: click.Context) -> list[str]:
        return ["-h", "--help"]

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_opening(self, ctx, formatter)
        for heading, records in self.sections(ctx).items():
            with formatter.section(heading):
                formatter.write_dl(records)

    def sections(self, ctx: click.Context) -> dict[str, list[tuple[str, str]]]:
        records = {
            max(option.opts, key=len).lstrip("-").replace("layers", "layer"): record
            for option in self.get_params(ctx)
            if (record := option.get_help_record(ctx))
        }
        found = {
            heading: [records.pop(name) for name in names.split() if name in records]
            for heading, names in {**self.groups, _OTHERS: "", **_SHARED}.items()
        }
        found[_OTHERS] = list(records.values())
        return {heading: section for heading, section in found.items() if section}


def write_opening(
    command: click.Command, ctx: click.Context, formatter: click.HelpFormatter
) -> None:
    """A command's docstring ends with its example."""
    text, _, example = inspect.cleandoc(command.help or "").partition(_EXAMPLE)
    formatter.write(f"Example:\n{example}\n\n")
    command.format_usage(ctx, formatter)
    formatter.write_paragraph()
    with formatter.indentation():
        formatter.write_text(text.strip())


def print_next(command: str, **flags: object) -> None:
    """Beside the output and not in it. The line can be pasted, and names the same store."""
    context = click.get_current_context()
    if (given := context.params).get("as_json"):
        return
    flags |= {name: flags.get(name, given.get(name)) for name in ("store", "results")}
    flags["endpoint"] = context.meta.get(ENDPOINT)
    words = ["featstore", command]
    for name, value in flags.items():
        if value is not None:
            is_like_a_flag = str(value).startswith("-")
            words += [f"--{name}={value}"] if is_like_a_flag else [f"--{name}", str(value)]
    click.echo(f"\nNext: {printable(shlex.join(words))}", err=True)


def print_next_probe(features: "Features", *, of_all_models: bool = False) -> None:
    """Of a new entry. One without labels can only be looked at."""
    names: dict[str, object] = {"model": features.model, "corpus": features.corpus}
    names["rows"] = None if features.row_kind == WORD else features.row_kind
    names["site"] = None if features.site == RESIDUAL else features.site
    if not (tasks := features.tasks):
        return print_next("info", **names)
    has_default = len(tasks) == 1 or {*USUAL_TASKS} & {*tasks}
    names |= {"model": "all"} if of_all_models else {}
    return print_next("probe", **names, task=None if has_default else tasks[0], layer="all")
