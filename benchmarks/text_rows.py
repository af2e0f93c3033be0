"""Disk space and peak memory of `--rows text`, on a table and ten times its texts. Linux only."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from common import measured, print_machine, verdict

import featstore

TIMES = 10
MOST_GROWTH = 0.25
MOST_OVERHEAD = 0.1


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="a CSV: statement and label")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    print_machine()
    table, peaks, met = pd.read_csv(arguments.corpus), {"build": [], "probe": []}, []
    for times in (1, TIMES):
        with TemporaryDirectory() as folder:
            # Each copy is other text, or it would be encoded only once.
            marks = ["", *(f" ({n})" for n in range(1, times))]
            copies = (table.assign(statement=table["statement"] + mark) for mark in marks)
            pd.concat(copies).to_csv(corpus := Path(folder, "texts.csv"), index=False)
            where = ("--store", store := Path(folder, "store"), "--device", "cpu")
            build = ("build", "--model", arguments.model, "--corpus", corpus, "--rows", "text")
            peaks["build"].append(measured("cli", *build, *where)[1])
            size = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
            layers = featstore.open(store).catalog()
            least = 2 * (layers["words"] * layers["width"]).sum()
            figure = f"{len(table) * times:,} texts: {size / 1e6:.1f} MB"
            target = f"a tenth over two bytes a value, {least / 1e6:.1f} MB, at most"
            met.append(verdict(figure, target, size <= (1 + MOST_OVERHEAD) * least))
            peaks["probe"].append(measured("cli", "probe", "--layer", len(layers) // 2, *where)[1])
    for name, (small, large) in peaks.items():
        figure = f"{name}: {small:.0f} MB, then {large:.0f} MB, {large / small - 1:+.0%}"
        met.append(verdict(figure, f"under {MOST_GROWTH:+.0%}", large < (1 + MOST_GROWTH) * small))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
