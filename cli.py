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
from featstore.errors import (
    DISK_FULL,
    ConflictError,
    FeatstoreError,
    SettingError,
    listed,
    require_extra,
)
from featstore.help import COMMON, Command, write_opening
from featstore.packages import PACKAGES
from featstore.paths import output_path, scratch_folder
from featstore.service.limits import Limits
from featstore.spec import flags
from featstore.terminal import (
    DEBUG,
    cluster_options,
    debug_option,
    print_json,
    print_line,
    results_option,
    store_options,
)
from featstore.wording import printable

_SECTIONS = {
    "The main job": {
        "build": "encoders.commands:build",
        "probe": "probes.commands:probe",
        "compare": "probes.commands:compare",
        "report": "probes.commands:report",
    },
    "Further questions": {
        "predict": "cli:predict",
        "plot": "probes.commands:plot",
        "neurons": "probes.commands:neurons",
        "similarity": "probes.commands:similarity",
        "surprisal": "encoders.interventions.commands:surprisal",
        "intervene": "encoders.interventions.commands:intervene",
    },
    "Training an LSTM": {
        "train": "encoders.commands:train",
        "evaluate": "encoders.commands:evaluate",
    },
    "The store": {
        "ls": "featstore.commands:ls",
        "info": "featstore.commands:info",
        "label": "featstore.commands:label",
        "rm": "featstore.commands:rm",
        "verify": "featstore.commands:verify",
        "copy": "featstore.commands:copy",
        "import": "featstore.commands:import_",
        "export": "featstore.commands:export",
    },
    "Sharing": {
        "serve": "cli:serve",
        "jobs": "featstore.commands:jobs",
        "cache": "featstore.commands:cache",
    },
}
COMMANDS = {name: path for section in _SECTIONS.values() for name, path in section.items()}
INTERRUPTED = 130


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Note: " if record.levelno >= logging.WARNING else ""
        # sys.stderr is looked up each time: a progress bar swaps it to print above itself.
        print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        write_opening(self, ctx, formatter)
        for heading, names in _SECTIONS.items():
            helps = (resolve_name(COMMANDS[name]).get_short_help_str(100) for name in names)
            with formatter.section(heading):
                formatter.write_dl(list(zip(names, helps, strict=True)))
        click.Command.format_options(self, ctx, formatter)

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
    """Find out what each layer of a language model knows: run it once, and probe it many times.

    \b
    Example:
      featstore build --model google-bert/bert-base-cased --corpus ud-ewt/
      featstore probe --layer all
      featstore report
    """


@click.command(cls=Command, groups={COMMON: "corpus result layer task model out overwrite"})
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


@click.command(
    cls=Command,
    groups={
        COMMON: "store host port token-file",
        "Builds on request": "allow-model write-token-file max-upload max-words max-queue "
        "max-disk min-free",
    },
)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Any but loopback needs a token of yours.",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8750, help="0 picks one.  [default: 8750]"
)
@click.option(
    "--token-file",
    metavar="PATH",
    help="Holds the token that reads.  [default: $FEATSTORE_TOKEN, else a new one]",
)
@click.option(
    "--allow-model",
    metavar="MODEL",
    multiple=True,
    help="Clients may ask for builds of this model. Repeat it, or give a pattern, for several.",
)
@click.option(
    "--write-token-file",
    metavar="PATH",
    help="Holds the token that may ask for them.  [default: only you may]",
)
@cluster_options
@flags(Limits)
@results_option
@store_options
def serve(
    host: str,
    port: int,
    token_file: str | None,
    allow_model: tuple[str, ...],
    write_token_file: str | None,
    workers: int | None,
    scheduler: str | None,
    results: str | None,
    store: str | None,
    as_json: bool,
    **limits: Any,
) -> None:
    """Serve a store for others to slice and probe, with a page for a browser.

    It only reads, unless a model is allowed.

    \b
    Example:
      featstore serve --store /data/store --allow-model distilbert/distilgpt2
      featstore build --model distilgpt2 --corpus ud-ewt/ --store http://127.0.0.1:8750
      featstore probe --layer 4 --store http://127.0.0.1:8750
    """
    # It is here since it hands the service both the builds and the views of probes.
    for module in ("fastapi", "uvicorn"):
        require_extra(module, "serve", "featstore serve")
    from encoders.building.requests import AllowedBuilds
    from featstore.remote.http import given_tokens
    from featstore.service import app
    from featstore.store import layout_of
    from probes.reporting.views import ProbeViews

    layout, token, most = (
        layout_of(store, results),
        given_tokens(token_file).get(None),
        Limits.parse(**limits),
    )
    if not allow_model and (write_token_file or workers or scheduler or most.changed()):
        raise click.UsageError("These flags are for builds on request, which need --allow-model.")
    write_token = given_tokens(write_token_file).get(None) if write_token_file else None
    if write_token_file and not write_token:
        raise click.UsageError("--write-token-file must hold a token, without an address.")
    builds = None
    if allow_model:
        builds = AllowedBuilds.of(str(layout.root), allow_model, most, workers, scheduler)

    def announce(where: app.Addresses) -> None:
        if as_json:
            facts = {"store": str(layout), "token": True, "models": builds.models if builds else []}
            print_json({**where._asdict(), **facts}, one_line=True)
            return
        print_line(f"Serving {layout} at {where.url}")
        print_line(
            f"In a browser, open {where.page}" + " and give your token" * (where.page == where.url)
        )
        print_line(f"Your own commands on this machine find a token in {where.token_file}")
        if builds:
            who = "You, and whoever has the token that writes," if write_token else "Only you"
            print_line(f"{who} may ask for builds of: {listed(builds.models)}")

    app.serve(layout, ProbeViews(), host, port, token, write_token, builds, announce)
