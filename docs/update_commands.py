"""Rewrites the help texts in commands.md from the commands themselves."""

import re
from pathlib import Path

import click

import cli

PAGE = Path(__file__).with_name("commands.md")


def help_text(name: str) -> str:
    group = click.Context(
        cli.main, None, "featstore", terminal_width=96, **cli.main.context_settings
    )
    command = cli.main.get_command(group, name)
    assert command is not None, f"commands.md describes {name}, which is no command."
    context = click.Context(command, group, name, **command.context_settings)
    return command.get_help(context)


def updated(page: str) -> str:
    block = re.compile(r"^Usage: featstore (\w+).*?(?=\n```)", re.DOTALL | re.MULTILINE)
    return block.sub(lambda match: help_text(match[1]), page)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
