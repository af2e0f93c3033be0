"""Peak memory of a build and of a probe, on a corpus and on ten times as much. Linux only."""

import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from common import measured, model_folder, parse_arguments, verdict

from featstore.corpus.folders import find_files
from featstore.corpus.lines import read_lines
from featstore.corpus.options import ReadOptions

TIMES = 10
MOST_GROWTH = 0.25


def peak_megabytes(*arguments: object) -> float:
    return measured("cli", *arguments, "--device", "cpu")[1]


def repeat_corpus(corpus: Path, folder: Path, times: int) -> Path:
    folder.mkdir()
    for split, file in find_files([corpus], {}, ReadOptions()):
        text = "".join(f"{line}\n" for _, line in read_lines(file.path)) + "\n"
        with (folder / f"{split}.conllu").open("a", encoding="utf-8") as out:
            out.writelines([text] * times)
    return folder


def main() -> bool:
    arguments = parse_arguments(__doc__)
    met = []
    with TemporaryDirectory() as folder:
        model = model_folder(arguments, Path(folder))
        corpora = [repeat_corpus(arguments.corpus, Path(folder, f"x{n}"), n) for n in (1, TIMES)]
        for format in ("hdf5", "zarr"):
            peaks = defaultdict(list)
            for corpus in corpora:
                with TemporaryDirectory() as store:
                    build = ("build", "--model", model, "--corpus", corpus, "--format", format)
                    peaks["build"].append(peak_megabytes(*build, "--store", store))
                    # Without a cache too, as a cache that is full at both sizes dilutes growth.
                    for layer, memory in enumerate(["256MB", "0"]):
                        probe = ("probe", "--layer", layer, "--memory", memory, "--store", store)
                        peaks[f"probe --memory {memory}"].append(peak_megabytes(*probe))
            for name, (small, large) in peaks.items():
                growth = large / small - 1
                figure = f"{format} {name}: {small:.0f} MB, then {large:.0f} MB, {growth:+.0%}"
                met.append(verdict(figure, f"under {MOST_GROWTH:+.0%}", growth < MOST_GROWTH))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
