"""Runs functions in forks of a process that has every module loaded, so that each starts at once.

The parent only imports. It must never compute, since threads do not survive a fork.
"""

import gc
import importlib
import multiprocessing
import shlex
import sys
import traceback
from contextlib import suppress
from types import SimpleNamespace

from click.testing import CliRunner

import cli

_FORK = multiprocessing.get_context("fork")
_SECONDS_TO_HANG = 120


class Died(Exception):
    """By a signal, whose number is the argument."""


def in_child(function, *arguments, kill_after=None):
    ours, theirs = _FORK.Pipe(duplex=False)
    child = _FORK.Process(target=_report, args=(theirs, function, arguments))
    gc.freeze()  # A collection in the child would copy every page of the parent.
    child.start()
    theirs.close()
    answered = ours.poll(_SECONDS_TO_HANG if kill_after is None else kill_after)
    try:
        if answered:
            with suppress(EOFError):
                failure, value = ours.recv()
                assert not failure, failure
                return value
            child.join()
    finally:
        child.kill()
        child.join()
    assert answered or kill_after is not None, f"{function.__name__} hangs."
    raise Died(-child.exitcode)


def _report(pipe, function, arguments):
    try:
        pipe.send((None, function(*arguments)))
    except BaseException:
        pipe.send((traceback.format_exc(), None))


def run(line, code=0):
    """`featstore <line>`. With `code` None, any exit code will do."""
    result = CliRunner().invoke(cli.main, shlex.split(line), catch_exceptions=False)
    assert code in (None, result.exit_code), f"{line}: {result.output}"
    return SimpleNamespace(exit_code=result.exit_code, stdout=result.stdout, stderr=result.stderr)


def warmed_up(function, *arguments):
    """Runs it in a child, then imports here what it imported there."""

    def with_modules():
        return function(*arguments), list(sys.modules)

    value, modules = in_child(with_modules)
    for name in modules:
        with suppress(ImportError):
            importlib.import_module(name)
    return value
