"""The `featstore` command: finds each package's commands and turns errors into exit codes."""

import errno
import logging
import sys
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import click

import encoders
import featstore
from featstore.corpus.options import ReadOptions, TextOptions
from featstore.errors import DISK_FULL, ConflictError, FeatstoreError, SettingError
from featstore.packages import PACKAGES
from featstore.paths import output_path, scratch_folder
from featstore.spec import flags
from featstore.terminal import DEBUG, debug_option, results_option, store_options
from featstore.wording import printable

COMMANDS = {
    "train": "encoders.commands:train",
    "evaluate": "encoders.commands:evaluate",
    "build": "encoders.commands:build",
    "probe": "probes.commands:probe",
    "compare": "probes.commands:compare",
    "neurons": "probes.commands:neurons",
    "similarity": "probes.commands:similarity",
    "plot": "probes.commands:plot",
    "predict": "cli:predict",
    "surprisal": "encoders.interventions.commands:surprisal",
    "intervene": "encoders.interventions.commands:intervene",
    "report": "probes.commands:report",
    "label": "featstore.commands:label",
    "ls": "featstore.commands:ls",
    "info": "featstore.commands:info",
    "verify": "featstore.commands:verify",
    "rm": "featstore.commands:rm",
    "copy": "featstore.commands:copy",
    "import": "featstore.commands:import_",
    "export": "featstore.commands:export",
    "serve": "probes.commands:serve",
    "cache": "featstore.commands:cache",
}
INTERRUPTED = 130


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Note: " if record.levelno >= logging.WARNING else ""
        # sys.stderr is looked up each time: a progress bar swaps it to print above itself.
        print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return resolve_name(COMMANDS[cmd_name]) if cmd_name in COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        given = [argument.partition("=")[0] for argument in rest]
        for option in command.params if command else []:
            if not option.multiple and sum(map(given.count, option.opts)) > 1:
                click.echo(f"Note: Only the last {option.opts[0]} counts.", err=True)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        _show_notices(ctx)
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError):
            raise
        except (Exception, KeyboardInterrupt) as error:
            if ctx.meta.get(DEBUG):
                raise
            if isinstance(error, KeyboardInterrupt):
                click.echo("\nStopped. Nothing that was stored is lost.", err=True)
                ctx.exit(INTERRUPTED)
            click.echo(f"Error: {printable(_explain(error))}", err=True)
            ctx.exit(2 if isinstance(error, SettingError) else 1)


def _show_notices(ctx: click.Context) -> None:
    handler = _Notices()
    for logger in map(logging.getLogger, PACKAGES):
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        ctx.call_on_close(partial(logger.removeHandler, handler))


def _explain(error: BaseException) -> str:
    if isinstance(error, FeatstoreError):
        return str(error)
    if isinstance(error, OSError) and error.errno in DISK_FULL:
        where = f" (writing {error.filename})" if error.filename else ""
        return (
            f"The disk is full{where}. Make room and run the command again; finished work is kept."
        )
    if isinstance(error, OSError) and error.errno == errno.EROFS:
        return f"{error.filename} is in a read-only folder. Choose another --store or --out."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path and its permissions."
    return f"{type(error).__name__}: {error}. Run again with --debug to see the traceback."


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="featstore", prog_name="featstore")
@debug_option
def main() -> None:
    """Run an encoder once, store every word's activations, and probe them many times.

    \b
    Example:
      featstore train --objective lm --source text.txt --out models/lm
      featstore build --model models/lm --corpus ud-ewt/
      featstore probe --layer 4
    """


@click.command()
@click.option("--result", metavar="ID", help="A stored probe, as probe --json names it.")
@click.option("--layer", default="best", show_default=True, help="Without --result: its layer.")
@click.option("--task", metavar="NAME", help="Likewise.")
@click.option("--probe", metavar="NAME", help="Likewise.")
@click.option("--model", metavar="MODEL", help="As for build.  [default: the probe's, on the Hub]")
@click.option("--corpus", metavar="PATH", required=True, help="The new texts. They need no labels.")
@flags(ReadOptions)
@flags(TextOptions, "template", "span")
@click.option("--out", metavar="FILE", help="Write a .csv file instead of printing.")
@click.option("--overwrite", is_flag=True, help="Replace that file.")
@click.option("--device", metavar="NAME", help="As for build.")
@results_option
@store_options
def predict(
    result: str | None,
    layer: str,
    task: str | None,
    probe: str | None,
    out: str | None,
    overwrite: bool,
    results: str | None,
    store: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Run a model and a stored probe on new texts.

    The texts get the template and pooling that the probe was trained with. Nothing is stored.

    \b
    Example:
      featstore predict --result 3fa9c1 --model distilbert/distilgpt2 --corpus new.csv
    """
    # It is here since it needs both a model and a probe, whose packages never meet.
    from probes.printing import print_answers
    from probes.stored.access import by_id, only_result, results_in
    from probes.stored.applying import answers, build_settings

    if (path := out and output_path(out)) and path.exists() and not overwrite:
        raise ConflictError(f"{path} exists already. Name another file, or pass --overwrite.")
    found = results_in(featstore.open(store, results=results), superseded=bool(result))
    chosen = {"layers": layer, "task": task, "probe": probe}
    stored = by_id(found, result) if result else only_result(found, chosen)
    settings = build_settings(stored) | {k: v for k, v in given.items() if v is not None}
    if settings["model"] is None:
        raise click.UsageError(f"Give --model, with the folder of {stored.entry.name.model}.")
    if Path(given["corpus"]).is_file() and not given["split_column"]:  # It needs no split.
        settings["test"] = settings.pop("corpus")
    with scratch_folder() as folder:
        table = answers(stored, encoders.build(folder / "store", **settings).features)
    print_answers(table, path or None, as_json)
