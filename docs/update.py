"""Rewrites what the manual takes from featstore itself. The tests check the manual through it.

A `console` block has commands with their output, a `bash` block has commands alone, and both are
run, as is a `python` block. `sh` and `py` blocks need the reader's own files or machines.
"""

import argparse
import re
import shlex
import shutil
from collections.abc import Iterable
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from click.testing import CliRunner

import cli

DOCS = Path(__file__).parent
README, COMMANDS = DOCS.parent / "README.md", DOCS / "reference" / "commands.md"
START = "<!-- docs/update.py writes from here -->\n"
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_WIDTH = 100
_LEAST_SHARED = 3
"""Flags in a group, for it to be printed only once."""


def pages() -> list[Path]:
    """In the order of the site, since later pages use the tutorial's store."""
    names = re.findall(r"[\w/-]+\.md", (DOCS.parent / "mkdocs.yml").read_text("utf-8"))
    return [DOCS / name for name in names]


def with_help(page: str) -> str:
    """A group of flags that an earlier command has too is only named."""
    parts, seen = [page.partition(START)[0] + START], dict[object, str]()
    for name in cli.COMMANDS:
        group = click.Context(cli.main, None, "featstore", **cli.main.context_settings)
        command = cli.main.get_command(group, name)
        context = click.Context(command, group, name, terminal_width=_WIDTH)
        text, shared = command.get_help(context) + "\n\n", []
        for heading, records in command.sections(context).items():
            first = seen.setdefault((heading, *records), name)
            if first != name and len(records) >= _LEAST_SHARED:
                text = re.sub(rf"^{heading}:\n.*?\n\n", "", text, flags=re.DOTALL | re.MULTILINE)
                shared.append(f"[{heading.lower()}](#{first})")
        also = f"\nIt also has the flags for: {'; '.join(shared)}.\n" * bool(shared)
        parts.append(f"## {name}\n\n```text\n{text.strip()}\n```\n{also}")
    return "\n".join(parts)


def printed(line: str) -> str:
    program, *arguments = shlex.split(line, comments=True)
    result = CliRunner().invoke(cli.main, arguments, catch_exceptions=False)
    if program != "featstore" or result.exit_code:
        raise RuntimeError(f"{line}\n{result.output}")
    return result.stdout


def with_outputs(page: Path) -> str:
    """Runs its examples in the current folder. An output that ends in ... keeps its length."""
    names: dict[str, object] = {}

    def run(block: re.Match[str]) -> str:
        language, code = block.groups()
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for line in code.splitlines() if language == "bash" else ():
            printed(line)
        if language != "console":
            return block[0]
        lines = []
        for line, *before in map(str.splitlines, re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]):
            output = printed(line).splitlines()
            is_cut = before[-1:] == ["..."]
            lines += [f"$ {line}", *([*output[: len(before) - 1], "..."] if is_cut else output)]
        return "\n".join(["```console", *lines, "```"])

    return BLOCK.sub(run, page.read_text("utf-8"))


def run_examples(chosen: Iterable[Path], folder: Path) -> dict[Path, str]:
    """As a reader does, in one folder that has the repository's examples."""
    shutil.copytree(DOCS.parent / "examples", folder / "examples")
    with chdir(folder):
        return {page: with_outputs(page) for page in chosen}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outputs", action="store_true", help="also run the examples")
    COMMANDS.write_text(with_help(COMMANDS.read_text("utf-8")), "utf-8")
    for chosen in [pages(), [README]] if parser.parse_args().outputs else ():
        with TemporaryDirectory() as scratch:
            for path, text in run_examples(chosen, Path(scratch)).items():
                path.write_text(text, "utf-8")
