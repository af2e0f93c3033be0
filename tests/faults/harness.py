"""Breaks build, probe and train at seeded moments, runs each again, and checks the outcome.

    python tests/faults/harness.py kill
    unshare --map-root-user --mount python tests/faults/harness.py full-disk

Half of the kills come from a timer. The other faults come just before a file is made, renamed or
deleted. For a full disk, a small tmpfs is filled to within a few pages at that moment.
"""

import argparse
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import torch
from forking import Died, in_child, run, warmed_up
from scenarios import MODELS, outcome, scenarios, stored_layers

from encoders.training import trainer
from featstore.storage.writing import layers as layer_writing

_CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir"}
_PAGE = 4096


class Trials:
    """Of one scenario. Each starts from a copy of the same folder."""

    def __init__(self, scenario, home):
        self._scenario = scenario
        self._start, self._tally = home / scenario.name, home / "tally"
        self._disk = home / "disk"
        self._ballast, self._work = self._disk / "ballast", self._disk / "work"
        (self._start / "temp").mkdir(parents=True)
        with chdir(self._start):
            for line in scenario.before:
                in_child(run, line)
            self._old_layers = in_child(stored_layers)
        for call in (warmed_up, in_child):
            with self._from_the_start():
                self._seconds, self._changes = call(self._measure)
                self._units, self._expected = self._units_done(), call(outcome)

    def killed(self, number, draw):
        """The pieces of work that were done twice, or None if the command ended first."""
        timer = draw.uniform(0, self._seconds) if number % 2 else None
        moment = None if number % 2 else draw.randrange(self._changes)
        die = lambda: os.kill(os.getpid(), signal.SIGKILL)  # noqa: E731
        with self._from_the_start():
            try:
                in_child(self._broken, moment, die, kill_after=timer)
            except Died as death:
                if death.args != (signal.SIGKILL,):
                    raise
                return self._resumed()
        return None

    def out_of_space(self, _, draw):
        fill = partial(self._fill_disk, draw.choice([0, 0, 1, 2, 4, 8]) * _PAGE)
        with self._from_the_start():
            code, said = in_child(self._broken, draw.randrange(self._changes), fill)
            self._ballast.unlink(missing_ok=True)
            if not code:
                assert in_child(outcome) == self._expected, "It ended well with another outcome."
                return None
            last = said.splitlines()[-1]
            assert last.startswith(("Error: The disk is full", "Error: Not enough disk")), said
            assert "Traceback" not in said, said
            return self._resumed()

    def _resumed(self):
        layers, files = self._expected
        assert in_child(stored_layers) in (self._old_layers, layers), "Layers are mixed."
        code, said = in_child(self._broken, None, None)
        assert code == 0, said
        new_layers, new_files = in_child(outcome)
        assert new_layers == layers, "The values differ."
        differing = [p for p in {*files, *new_files} if files.get(p, 0) != new_files.get(p, 0)]
        assert not differing, f"Litter, or missing or other files: {sorted(differing)}"
        redone = self._units_done() - self._units
        assert 0 <= redone <= self._scenario.in_flight, f"{redone} pieces of work were redone."
        return redone

    def _from_the_start(self):
        shutil.rmtree(self._work, ignore_errors=True)
        self._tally.write_bytes(b"")
        return chdir(shutil.copytree(self._start, self._work))

    def _units_done(self):
        return self._tally.stat().st_size

    def _measure(self):
        started, changes = time.perf_counter(), itertools.count()
        code, said = self._broken(None, None, changes)
        assert code == 0, said
        return time.perf_counter() - started, next(changes)

    def _broken(self, moment, fault, changes=None):
        """In a child: the command, with `fault` before change number `moment`."""
        tempfile.tempdir, changes = str(self._work / "temp"), changes or itertools.count()
        self._count_units()

        def watch(event, arguments):
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if (writes or event in _CHANGES) and next(changes) == moment:
                fault()

        sys.addaudithook(watch)
        result = run(self._scenario.line, code=None)
        return result.exit_code, result.stderr

    def _count_units(self):
        module, _, name = self._scenario.unit.partition(":")
        owner, _, name = name.rpartition(".")
        owner = resolve_name(f"{module}:{owner}")
        work, tally = getattr(owner, name), self._tally.open("ab", buffering=0)

        def counted(*arguments):
            tally.write(b".")
            return work(*arguments)

        setattr(owner, name, counted)

    def _fill_disk(self, spare):
        with self._ballast.open("wb") as file, suppress(OSError):
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(self._disk).free - spare)


def break_often(trials, fault, name, moments, seed):
    redone = Counter()
    attempt = trials.killed if fault == "kill" else trials.out_of_space
    for number in range(10 * moments):
        try:
            redone[attempt(redone.total(), random.Random(f"{seed} {name} {number}"))] += 1
        except (AssertionError, Died) as error:
            raise SystemExit(f"{name}, attempt {number} of seed {seed}: {error!s}") from error
        del redone[None]
        if redone.total() == moments:
            return redone
    raise SystemExit(f"{name} ended before nearly every fault.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("fault", choices=["kill", "full-disk"])
    parser.add_argument("--builds", type=int, default=100, help="faults for each kind of build")
    parser.add_argument("--others", type=int, default=20, help="faults for probe, and for train")
    parser.add_argument("--only", default="", help="scenarios whose name has this")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    # Small parts and a save after each step put many moments of danger into a short run.
    layer_writing.PART_ROWS = (512, 512)
    trainer.SECONDS_BETWEEN_SAVES, trainer._MOST_TIME_SAVING = 0, 1e9
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, chdir(home := Path(folder).resolve()):
        (home / "disk").mkdir()
        if options.fault == "full-disk":
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "none", "disk"], check=True)
        try:
            for line in MODELS:
                warmed_up(run, line)
            for scenario in (each for each in scenarios(home) if options.only in each.name):
                moments = options.builds if "--corpus" in scenario.line else options.others
                trials, name = Trials(scenario, home), scenario.name
                redone = break_often(trials, options.fault, name, moments, options.seed)
                counts = ", ".join(f"{work} in {n}" for work, n in sorted(redone.items()))
                print(f"{name}: {moments} faults passed. Work redone: {counts}.", flush=True)
        finally:
            if options.fault == "full-disk":
                subprocess.run(["umount", "disk"], check=True)


if __name__ == "__main__":
    main()
