"""What a sweep shares, and what comparisons cost, on layers 3 and 4.

Each timed run starts from a store without its results. Commands are timed whole, as a user waits
for them, and the same calls are also timed within one process, where nothing is spent on imports.
"""

import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
from common import model_folder, parse_arguments, timed, verdict

import encoders
import featstore
import probes
import probes.estimators.fitting  # Loaded before the clock starts.
from featstore.rows import as_indices
from featstore.storage.parts import Parts

MOST_SHARE = 0.6
MOST_PROBES = 10
COMPARISONS = 100


def main() -> bool:
    arguments = parse_arguments(__doc__)
    with TemporaryDirectory() as folder:
        store, model = Path(folder) / "store", model_folder(arguments, Path(folder))
        features = encoders.build(store, model, arguments.corpus, layers="3,4").features

        def command(task: str, control: bool) -> None:
            run_command(store, "probe", "--layer", "4", "--task", task, *["--control"] * control)

        def call(task: str, control: bool) -> None:
            probes.run(features, 4, task, control=control)

        figure, share = shared(store, command)
        met = verdict(f"Commands: {figure}", f"at most {MOST_SHARE:.0%}", share <= MOST_SHARE)
        print(f"In one process: {shared(store, call)[0]}")
        return all([met, reads_once(store, features), comparisons(store, features)])


def run_command(store: Path, *words: str) -> None:
    script = Path(sys.executable).with_name("featstore")
    subprocess.run([script, *words, "--store", store], check=True, capture_output=True)


def shared(store: Path, probe: Callable[..., None]) -> tuple[str, float]:
    """With its task's result stored, --control trains only the control. So each run has one."""
    shutil.rmtree(store / "results", ignore_errors=True)
    _, together = timed(partial(probe, task="upos,xpos", control=True))
    shutil.rmtree(store / "results")
    runs = [partial(probe, task=t, control=c) for t in ("upos", "xpos") for c in (False, True)]
    apart = [timed(run)[1] for run in runs]
    share, parts = together / sum(apart), " + ".join(f"{seconds:.1f}" for seconds in apart)
    return f"together {together:.1f} s, apart {parts} s, {share:.0%}", share


def reads_once(store: Path, features: featstore.Features) -> bool:
    shutil.rmtree(store / "results")
    counts: dict[Path, Any] = {}
    read = Parts.read

    def counting(parts: Parts, rows: Any) -> Any:
        counts.setdefault(parts.folder, np.zeros(len(features), int))[as_indices(rows)] += 1
        return read(parts, rows)

    with mock.patch.object(Parts, "read", counting):
        probes.run(features, "3,4", "upos,Number", seed=[0, 1], train_fraction=[0.1, 1])
    times = Counter(int(n) for layer in counts.values() for n in layer)
    figure = f"16 probes on {len(counts)} layers: rows by the times they were read, {dict(times)}"
    return verdict(figure, "each once", set(times) == {1})


def comparisons(store: Path, features: featstore.Features) -> bool:
    shutil.rmtree(store / "results")
    _, probe = timed(partial(run_command, store, "probe", "--layer", "4"))
    # 101 different results. Few training words only make them quick to train: each is scored on
    # the whole test split, and they disagree more than full probes would.
    fractions = ",".join(f"{n / 2000:g}" for n in range(1, COMPARISONS + 1))
    probes.run(features, 4, train_fraction=fractions)
    line = ("compare", "--layer", "4", "--against", f"train-fraction={fractions}", "--json")
    _, seconds = timed(partial(run_command, store, *line))
    ratio = seconds / probe
    figure = f"{COMPARISONS} comparisons: {seconds:.1f} s, one probe {probe:.1f} s, {ratio:.1f}x"
    return verdict(figure, f"under {MOST_PROBES}x", ratio < MOST_PROBES)


if __name__ == "__main__":
    sys.exit(not main())
