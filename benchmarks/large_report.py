"""The time of a report on 500 checkpoints, against one on a quarter of them."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import print_machine, timed, verdict

import featstore
import probes

MODELS, FEW, LAYERS, TAGS, WIDTH = 500, 125, 3, 8, 8
SENTENCES = {"train": 250, "dev": 20, "test": 200}


def add_checkpoints(store: featstore.Store, steps: range, folder: Path) -> None:
    random = np.random.default_rng(0)
    tags = random.integers(TAGS, size=(sum(SENTENCES.values()), 10))
    lines = iter([[(f"w{random.integers(300)}", f"T{tag}") for tag in each] for each in tags])
    corpus = {split: [next(lines) for _ in range(count)] for split, count in SENTENCES.items()}
    for step in steps:
        signal = np.linspace(0.5, 1 + 3 * (step / MODELS) ** 0.5, LAYERS)[:, None, None]
        noise = np.random.default_rng(step).standard_normal((LAYERS, tags.size, WIDTH))
        files = [folder / f"layer{layer}.npy" for layer in range(LAYERS)]
        for file, values in zip(files, signal * np.eye(TAGS)[tags.ravel()] + noise, strict=True):
            np.save(file, values.astype(np.float32))
        names = {"model_name": f"checkpoint-{100 * step}", "meta": {"step": 100 * step}}
        probes.run(store.import_files(files, corpus, **names), probe="ridge")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a folder in which to keep the report")
    out, seconds = parser.parse_args().out, []
    print_machine()
    with TemporaryDirectory() as scratch:
        store, out = (
            featstore.open(Path(scratch, "store"), create=True),
            out or Path(scratch, "out"),
        )
        for steps in (range(2), range(2, FEW), range(FEW, MODELS)):  # The first pays for imports.
            add_checkpoints(store, steps, Path(scratch))
            seconds.append(timed(lambda: probes.report(store, out, x="step"))[1])
    few, many = seconds[1:]
    figure = f"{FEW} checkpoints: {few:.1f} s. {MODELS}: {many:.1f} s"
    return verdict(figure, f"{MODELS // FEW} times at most", many <= few * MODELS / FEW)


if __name__ == "__main__":
    sys.exit(not main())
