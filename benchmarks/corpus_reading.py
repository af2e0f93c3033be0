"""Reading a corpus takes linear time in every format, and what is over a limit is refused early."""

import gzip
import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import print_machine, timed, verdict

import encoders
from featstore import InputError

WORDS, GROWTH = 48_000, 8
# Quadratic time would give 8 and 2,400. Python's garbage collector slows down in huge sentences.
MOST_FOR_MORE, MOST_FOR_LONGER = 1.5, 5
Words = list[str]


def rows(line: str) -> Callable[[Words], str]:
    return lambda words: "".join(line.format(n=n, w=w) for n, w in enumerate(words, 1)) + "\n"


FORMATS: dict[str, Callable[[Words], str]] = {
    "conllu": rows("{n}\t{w}\t_\tNOUN\tNN\tNumber=Sing\t0\troot\t_\t_\n"),
    "columns": rows("{w} NN B-NP\n"),
    "csv": rows('"{w}","NN"\n'),
    "slash": rows("{w}/NN "),
    "ptb": lambda words: "( (S " + rows("(NP (NN {w}))\n")(words) + "))\n",
    "ccgbank": lambda words: "(<T S 0 2> " + rows("(<L N NN NN {w} N>) ")(words)[:-1] + ")\n",
    "jsonl": lambda words: json.dumps({"tokens": words, "pos": ["NN"] * len(words)}) + "\n",
    "text": rows("{w} "),
}


def seconds_per_word(folder: Path, format: str, words: int, length: int) -> float:
    starts = range(0, words, length)
    sentences = ([f"w{n}" for n in range(start, start + length)] for start in starts)
    (path := folder / format).write_text("".join(map(FORMATS[format], sentences)), "utf-8")
    read = partial(encoders.preview, folder / "store", corpus=path, corpus_format=format)
    runs = [timed(read) for _ in range(3)]
    assert runs[0][0].words == words
    return min(seconds for _, seconds in runs) / words


def seconds_to_refuse(folder: Path, piece: bytes) -> float:
    """A gigabyte of the piece, compressed."""
    (path := folder / "endless").write_bytes(gzip.compress(piece * (2**22 // len(piece))) * 256)

    def refuse() -> None:
        try:
            encoders.preview(folder / "store", corpus=path)
        except InputError as error:
            if "limit" in str(error):
                return
        raise SystemExit(f"An endless run of {piece!r} met no limit.")

    return timed(refuse)[1]


def main() -> None:
    print_machine()
    met, most = [], f"at most {MOST_FOR_MORE} and {MOST_FOR_LONGER}"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for format in FORMATS:
            cost = partial(seconds_per_word, folder, format)
            usual = cost(WORDS, 20)
            more, longer = cost(GROWTH * WORDS, 20) / usual, cost(GROWTH * WORDS, WORDS) / usual
            figure = (
                f"{format}: {1 / usual:,.0f} words/s. Time per word with {GROWTH} times the words: "
                f"{more:.2f}, and in sentences of {WORDS:,}: {longer:.2f}"
            )
            met.append(verdict(figure, most, more <= MOST_FOR_MORE and longer <= MOST_FOR_LONGER))
        million = 1e6 * seconds_per_word(folder, "conllu", WORDS, 20)
        for piece in (b"a", b"dog\tNN\n", b"(S (NN dog)\n", b"\n"):
            seconds = seconds_to_refuse(folder, piece)
            figure = f"1 GB of {piece!r}: refused in {seconds:.2f} s, {seconds / million:.0%}"
            met.append(verdict(figure, "less than a million words take", seconds < million))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
