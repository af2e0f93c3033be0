"""Lists 1,000 entries of 13 layers, against importing pandas. --store may be a new s3:// prefix."""

import argparse
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from common import print_machine, timed, verdict

import encoders
import featstore
from featstore.storage.names import all_entry_names, write_entry_name
from featstore.storage.paths import in_bulk
from featstore.store import layout_of

ENTRIES, RUNS, TARGET = 1000, 5, 1.5
SAMPLE = Path(__file__).parents[1] / "examples" / "sample"


def seconds_of(*line: object) -> float:
    return timed(partial(subprocess.run, list(map(str, line)), check=True, capture_output=True))[1]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="default: a temporary folder")
    given = parser.parse_args().store
    print_machine()
    with TemporaryDirectory() as folder:
        store, os.environ["FEATSTORE_CACHE"] = given or f"{folder}/store", f"{folder}/cache"
        model = encoders.train(SAMPLE, f"{folder}/model", depth=12, width=8, epochs=0).path
        encoders.build(store, model, SAMPLE)
        (name,) = all_entry_names(layout := layout_of(store))
        others = [replace(name, model=f"model-{number}") for number in range(1, ENTRIES)]
        in_bulk(layout.root, partial(write_entry_name, layout), others)
        ls = Path(sys.executable).with_name("featstore"), "ls", "--store", store
        print(f"featstore ls, the first time: {seconds_of(*ls):.2f} s")
        times = {
            "featstore ls": lambda: seconds_of(*ls),
            "importing pandas": lambda: seconds_of(sys.executable, "-c", "import pandas"),
            "catalog()": lambda: timed(featstore.open(store).catalog)[1],
        }
        medians = {name: median(run() for _ in range(RUNS)) for name, run in times.items()}
        assert len(featstore.open(store).catalog()) == 13 * ENTRIES
    print(", ".join(f"{name}: {seconds:.2f} s" for name, seconds in medians.items()))
    seconds = medians["catalog()"]
    return verdict(f"the catalogue takes {seconds:.2f} s", "about a second", seconds < TARGET)


if __name__ == "__main__":
    sys.exit(not main())
