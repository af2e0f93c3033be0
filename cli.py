"""The `featstore` command: finds each package's commands and turns errors into exit codes."""

import errno
import logging
import sys
from functools import partial
from pkgutil import resolve_name
from typing import Any

import click

from featstore.errors import DISK_FULL, FeatstoreError, SettingError
from featstore.packages import PACKAGES
from featstore.terminal import DEBUG, debug_option
from featstore.wording import printable

COMMANDS = {
    "train": "encoders.commands:train",
    "evaluate": "encoders.commands:evaluate",
    "build": "encoders.commands:build",
    "probe": "probes.commands:probe",
    "compare": "probes.commands:compare",
    "neurons": "probes.commands:neurons",
    "similarity": "probes.commands:similarity",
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
        flags = [argument.partition("=")[0] for argument in rest]
        for option in command.params if command else []:
            if not option.multiple and sum(map(flags.count, option.opts)) > 1:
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
