"""Builds and probes a layer of over 5 million words and 4 GB, and a tenth of it. Linux only."""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from common import parse_arguments, peak_in, timed, verdict
from dask_processes import cluster
from peak_memory import peak_megabytes

import encoders
import featstore
from featstore.corpus.folders import find_files
from featstore.corpus.options import ReadOptions

WORDS, BYTES, WIDTH = 5_000_000, 4e9, 400
MOST_MEGABYTES, MOST_SLOWING = 1500, 0.2


def write_corpus(corpus: Path, folder: Path, least_words: int) -> Path:
    """Its forms and upos, repeated. A repeat lies in another part, so each is encoded."""
    texts = dict.fromkeys(("train", "dev", "test"), "")
    for split, file in find_files([corpus], {}, ReadOptions()):
        sentences = file.sentences(lambda _: None)
        words = (zip(each.forms, each.labels["upos"], strict=True) for each in sentences)
        texts[str(split)] += "".join("".join(f"{f}\t{t}\n" for f, t in s) + "\n" for s in words)
    times = -(-least_words // sum(text.count("\t") for text in texts.values()))
    folder.mkdir()
    for split, text in texts.items():
        (folder / f"{split}.tsv").write_text(text * times, encoding="utf-8")
    return folder


def main() -> bool:
    arguments = parse_arguments(__doc__)
    per_word: dict[str, list[float]] = {"build": [], "probe": []}
    peaks: dict[str, float] = {}
    with TemporaryDirectory() as folder, cluster(2) as (_, scheduler, processes):
        model = Path(folder, "model")
        encoders.train(arguments.corpus, model, depth=1, width=WIDTH, epochs=0)
        for words in (WORDS // 10, WORDS):
            corpus = write_corpus(arguments.corpus, Path(folder, f"corpus-{words}"), words)
            store = Path(folder, f"store-{words}")
            shared = ("--layer", 1, "--store", store, "--scheduler", scheduler)
            jobs = {
                "build": ("--model", model, "--corpus", corpus, "--columns", "form,upos"),
                # With a cache, the smaller layer would be read only once.
                "probe": ("--epochs", 2, "--memory", 0),
            }
            for job, flags in jobs.items():
                peak, seconds = timed(partial(peak_megabytes, job, *flags, *shared))
                (row,) = featstore.open(store).catalog().to_dict("records")
                peaks[f"the {job} command"] = peak
                per_word[job].append(seconds / row["words"])
                print(
                    f"{job}: {row['words']:,} words, {row['bytes'] / 1e9:.2f} GB, {seconds:.1f} s"
                )
        for name, process in zip(("scheduler", "worker 1", "worker 2"), processes, strict=True):
            peaks[name] = peak_in(Path(f"/proc/{process}/status").read_text())
    assert row["bytes"] >= BYTES
    met = [
        verdict(f"{name}: {peak:.0f} MB", f"under {MOST_MEGABYTES}", peak < MOST_MEGABYTES)
        for name, peak in peaks.items()
    ]
    for job, (small, large) in per_word.items():
        figure = f"{job}: {small * 1e6:.1f} us a word, then {large * 1e6:.1f}"
        met.append(
            verdict(figure, f"+{MOST_SLOWING:.0%} at most", large / small <= 1 + MOST_SLOWING)
        )
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
