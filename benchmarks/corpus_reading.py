"""Reading a corpus: against an earlier commit, at ten times the size, and past the limits."""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from common import print_machine, verdict

WORDS, GROWTH = 100_000, 10
LEAST_GAIN = {"conllu": 5, "csv": 5}
MOST_FOR_MORE, MOST_FOR_LONGER, MOST_MEGABYTES = 1.5, 5, 1000
ROOT = Path(__file__).resolve().parents[1]
Words = list[str]

# In a process of its own, whose current folder decides which featstore it imports.
READ = """
import json, sys, time
import encoders.building.build, featstore, pandas, scipy.sparse.csgraph
seconds = []
for _ in range(int(sys.argv[2])):
    started = time.perf_counter()
    try:
        said = encoders.preview(sys.argv[1] + ".store", corpus=sys.argv[1]).words
    except featstore.InputError as error:
        said = str(error)
    seconds.append(time.perf_counter() - started)
peak = int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
print(json.dumps([said, min(seconds), peak]))
"""


def rows(line: str, end: str = "\n") -> Callable[[Words], str]:
    return lambda words: "".join(line.format(n=n, w=w) for n, w in enumerate(words, 1)) + end


FORMATS: dict[str, Callable[[Words], str]] = {
    "conllu": rows("{n}\t{w}\t_\tNOUN\tNN\tNumber=Sing\t0\troot\t_\t_\n"),
    "csv": rows('"{w}","NN"\n'),
    "texts.csv": lambda words: f'"{" ".join(words)}",{len(words[0]) % 2}\n',
    "conll": rows("{w} NN B-NP\n"),
    "slash": rows("{w}/NN "),
    "mrg": lambda words: "( (S " + rows("(NP (NN {w}))\n")(words) + "))\n",
    "auto": lambda words: "(<T S 0 2> " + rows("(<L N NN NN {w} N>) ", ")\n")(words),
    "jsonl": lambda words: json.dumps({"tokens": words, "pos": ["NN"] * len(words)}) + "\n",
    "txt": rows("{w} "),
}
ENDLESS = [
    *((b"", piece) for piece in (b"a", b"dog\tNN\n", b"(S (NN dog)\n", b"-DOCSTART-\n", b",\n")),
    *((b"a\tDT\n\n", piece) for piece in (b"\n", b"-DOCSTART-\n", b"# note\n")),
    (b"word,pos\na,DT\n", b",\n"),
    (b"text,label\nit was a dog,1\n", b",\n"),
    (b"text,label\nit was a dog,1\n", b",1\n"),
    (b"text,label\nit was a dog,1\n", b'"",1\n'),
    (b'{"tokens": ["a"]}\n', b'{"tokens": []}\n'),
]


def read(path: Path, code: Path = ROOT, rounds: int = 3) -> tuple[int | str, float, float]:
    """The words or the error, the seconds, and the peak of memory in MB."""
    command = [sys.executable, "-c", READ, str(path), str(rounds)]
    return json.loads(subprocess.check_output(command, cwd=code, stderr=subprocess.DEVNULL))


def written(folder: Path, format: str, words: int, length: int = 20) -> Path:
    sentences = ([f"w{n}" for n in range(s, s + length)] for s in range(0, words, length))
    header = "text,label\n" if format == "texts.csv" else ""
    path = folder / f"{words}-{length}.{format}"
    path.write_text(header + "".join(map(FORMATS[format], sentences)), "utf-8")
    return path


def race(name: str, path: Path, earlier: Path) -> bool:
    (words, ours, _), (same, theirs, _) = read(path), read(path, earlier)
    assert words == same, (words, same)
    figure = f"{name}: {words / ours:,.0f} words/s, {theirs / ours:.1f} times as many"
    return verdict(
        figure, f"{LEAST_GAIN.get(name, 1)} times", theirs / ours >= LEAST_GAIN.get(name, 1)
    )


def growth(folder: Path, format: str) -> bool:
    sizes = ((WORDS, 20), (GROWTH * WORDS, 20), (GROWTH * WORDS, WORDS // 4))
    usual, more, longer = (read(written(folder, format, *size), rounds=2) for size in sizes)
    assert more[0] == longer[0] == GROWTH * usual[0], (usual, more, longer)
    slower, slowest = (each[1] / usual[1] / GROWTH for each in (more, longer))
    figure = (
        f"{format}, {GROWTH} times the words: {slower:.2f} times the time per word "
        f"({slowest:.2f} in sentences of {WORDS // 4:,}), {more[2]:.0f} MB against {usual[2]:.0f}"
    )
    met = slower <= MOST_FOR_MORE and slowest <= MOST_FOR_LONGER and more[2] <= 2 * usual[2]
    return verdict(figure, f"at most {MOST_FOR_MORE} and {MOST_FOR_LONGER}, twice the MB", met)


def refusal(folder: Path, start: bytes, piece: bytes, million: float) -> bool:
    block = gzip.compress(piece * (2**22 // len(piece)))
    (path := folder / "endless").write_bytes(gzip.compress(start) + block * 256)
    said, seconds, peak = read(path, rounds=1)
    assert isinstance(said, str), "It was read."
    figure = f"1 GB of {piece!r} after {start!r}: refused in {seconds:.1f} s and {peak:.0f} MB"
    met = seconds <= 3 * million and peak <= MOST_MEGABYTES
    return verdict(figure, f"the time of three million words, {MOST_MEGABYTES:,} MB", met)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="6adc9bf", help="a commit")
    parser.add_argument("--corpus", type=Path, help="a real one to race on as well")
    given = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as name:
        (earlier := (folder := Path(name)) / "earlier").mkdir()
        archive = subprocess.check_output(["git", "archive", given.against], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=earlier, check=True)
        met = [race(format, written(folder, format, WORDS), earlier) for format in FORMATS]
        met += [race(given.corpus.name, given.corpus.resolve(), earlier)] if given.corpus else []
        met += [growth(folder, format) for format in FORMATS]
        million = read(written(folder, "conllu", 1_000_000), rounds=1)[1]
        met += [refusal(folder, *endless, million) for endless in ENDLESS]
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
