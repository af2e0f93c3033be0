"""Peak memory of a training on one million sentences, and on many more. Linux only."""

import argparse
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from common import peak_in, print_machine, verdict
from peak_memory import MOST_GROWTH

from featstore.corpus.lines import read_lines

FEW = 1_000_000
NEW_WORD_EVERY = 10
LOG_LINES = 6


def write_text(source: Path, path: Path, sentences: int) -> Path:
    """The source again and again. New words keep coming, as they do in real text."""
    lines = cycle([line for _, line in read_lines(source) if line])
    with path.open("w", encoding="utf-8") as file:
        for number, line in enumerate(islice(lines, sentences)):
            file.write(f"{line}\n" if number % NEW_WORD_EVERY else f"w{number} {line}\n")
    return path


def peak_megabytes(text: Path, out: Path) -> float:
    """Up to the first 300 steps, which come after all work on the text."""
    flags = ["--objective", "skipthought", "--tokenize", "none", "--device", "cpu"]
    command = [Path(sys.executable).with_name("featstore"), "train", *flags]
    log = out / "log.jsonl"
    with subprocess.Popen([*command, "--source", text, "--out", out]) as process:
        while not log.exists() or log.read_text().count("\n") < LOG_LINES:
            if process.poll() is not None:
                sys.exit("The training ended early.")
            time.sleep(1)
        peak = peak_in(Path(f"/proc/{process.pid}/status").read_text())
        process.kill()
    return peak


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, required=True, help="a sentence a line")
    parser.add_argument("--sentences", type=int, default=63_000_000)
    arguments = parser.parse_args()
    print_machine()
    peaks = []
    for sentences in (FEW, arguments.sentences):
        with TemporaryDirectory() as folder:
            text = write_text(arguments.text, Path(folder, "text"), sentences)
            peaks.append(peak_megabytes(text, Path(folder, "model")))
    growth = peaks[1] / peaks[0] - 1
    figure = f"{peaks[0]:.0f} MB, then {peaks[1]:.0f} MB, {growth:+.0%}"
    return verdict(figure, f"under {MOST_GROWTH:+.0%}", growth < MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(not main())
