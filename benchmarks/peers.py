"""featstore beside its peers, in one run. This is `make bench`."""

import argparse
import os
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from common import machine
from races import large_store, lstm, probing, prompts, reading, transformer, whole_job
from races.inputs import Inputs
from races.scoring import HEADER

RACES = {
    "prompts": prompts.rows,
    "table": whole_job.rows,
    "transformer": transformer.rows,
    "lstm": lstm.rows,
    "probes": probing.rows,
    "reading": reading.rows,
    "store": large_store.rows,
}
LIBRARIES = ("torch", "transformers", "numpy", "h5py", "dask", "scikit-learn", "neurox", "lmprobe")
START, END = "<!-- make bench writes from here -->", "<!-- to here -->"


def setting(inputs: Inputs) -> str:
    gpu = f" and an {torch.cuda.get_device_name()}" if inputs.device == "cuda" else ""
    versions = ", ".join(f"{library} {version(library)}" for library in LIBRARIES)
    return (
        f"{machine()}{gpu}, {inputs.rounds} rounds.\n"
        f"Python {platform.python_version()}, {versions}."
    )


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True, help="the English Web Treebank")
    parser.add_argument("--cities", type=Path, help="cities.csv of Marks and Tegmark (2023)")
    parser.add_argument("--bert", default="google-bert/bert-base-cased", help="or its folder")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=2, help="quick races get more (default: 2)")
    chosen = parser.add_mutually_exclusive_group()
    chosen.add_argument("--only", nargs="+", choices=RACES, default=list(RACES))
    chosen.add_argument("--page", type=Path, help="a page whose table is to be replaced")
    given = parser.parse_args()
    if not any(given.corpus.glob("*dev.conllu*")):
        parser.error(f"{given.corpus} lacks the treebank. Name its folder: make bench CORPUS=...")
    if "prompts" in given.only and not (given.cities and given.cities.is_file()):
        parser.error("The statements are missing. Name their file: make bench CITIES=...")
    if given.page and not re.search(f"{START}.*{END}", given.page.read_text(), re.DOTALL):
        parser.error(f"{given.page} has no place for the table. Add {START} and {END}.")
    if given.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # NeuroX's probe takes any GPU that it finds.
    with TemporaryDirectory() as folder:
        inputs = Inputs(
            given.corpus, given.bert, given.device, given.rounds, Path(folder), given.cities
        )
        lines, is_met = [setting(inputs), "", HEADER], True
        print(*lines, sep="\n", flush=True)
        for name in given.only:
            for row in RACES[name](inputs):
                print(row, flush=True)
                lines.append(row.figures)
                is_met &= row.is_met is not False
    if given.page:
        before, _, rest = given.page.read_text().partition(START)
        given.page.write_text("\n".join([before + START, *lines, END + rest.partition(END)[2]]))
    return is_met


if __name__ == "__main__":
    sys.exit(not main())
