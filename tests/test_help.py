"""What the commands say of themselves, and of each other."""

import re
import shlex

import click
import pytest

import cli


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_help_begins_with_an_example_that_parses_and_then_the_common_flags(name, command):
    text = command(f"{name} --help").stdout
    examples = text.partition("\n\n")[0].splitlines()
    assert examples[0] == "Example:"
    assert any(line.startswith(f"  featstore {name}") for line in examples)
    for _, called, *arguments in map(shlex.split, examples[1:]):
        cli.main.get_command(None, called).make_context(called, arguments).close()
    assert re.findall(r"^(\w[^:\n]*):$", text, re.MULTILINE)[1] == "Common"
    own = cli.main.get_command(None, name)
    for option in (each for each in own.params if isinstance(each, click.Option)):
        assert len(re.findall(rf"^  (\S+, )?{option.opts[-1]}[ ,\n]", text, re.MULTILINE)) == 1
    shown = sum(len(own.sections(click.Context(own))[heading]) for heading in own.groups)
    assert shown == len(" ".join(own.groups.values()).split()), "A group names no flag."


@pytest.mark.parametrize("name", ["lm", "-a b;$(c)'"])
def test_each_hint_is_a_command_that_works(name, model, corpus, command):
    line, ran = (
        f"build --model lm --corpus tiny --store 'a b' {shlex.quote(f'--model-name={name}')}",
        [],
    )
    while line:
        ran.append(line.split()[0])
        done = command(line)
        assert "Next:" not in done.stdout
        line = done.stderr.partition("Next: featstore ")[2]
    assert ran == ["build", "probe", "report"]
    assert "Next:" not in command("probe --layer 1 --store 'a b' --json").output
