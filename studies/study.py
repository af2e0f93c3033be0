"""What both studies share: their arguments, their folders, and one job for each encoder."""

import argparse
import gzip
import json
import logging
import multiprocessing
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

import encoders
import featstore
import probes

log = logging.getLogger("study")

SCALES = ("smoke", "small", "paper")
_SMOKE_LINES = 300
_SMOKE_TEST_LINES = 20

Job = TypeVar("Job")


@dataclass(frozen=True)
class Study:
    scale: str
    data: Path
    out: Path
    jobs: int

    @classmethod
    def from_arguments(cls, description: str | None, needs: dict[str, Iterable[str]]) -> "Study":
        """`needs` has what each scale reads in --data. smoke reads the start of small's files."""
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--scale", choices=SCALES, required=True)
        parser.add_argument("--data", type=Path, required=True, help="see docs/studies.md")
        parser.add_argument("--out", type=Path, required=True, help="run again to resume")
        parser.add_argument("--jobs", type=int, default=2, help="encoders at a time (default: 2)")
        given = parser.parse_args()
        data, out = given.data.resolve(), given.out.resolve()
        wanted = list(needs[given.scale])
        if absent := [name for name in wanted if not (data / name).exists()]:
            parser.error(f"{data} lacks {', '.join(absent)}. docs/studies.md has the layout.")
        if given.jobs < 1:
            parser.error("--jobs must be 1 or more.")
        stamp = out / "study.txt"
        this = f"{parser.prog} --scale {given.scale}"
        if stamp.exists() and stamp.read_text() != this:
            parser.error(f"{out} holds {stamp.read_text()}. Choose another --out.")
        (out / "notes").mkdir(parents=True, exist_ok=True)
        stamp.write_text(this)
        featstore.open(out / "store", create=True)
        if given.scale == "smoke":
            data = _excerpt(data, wanted, out / "data")
        _show_progress()
        return cls(given.scale, data, out, given.jobs)

    @property
    def store(self) -> featstore.Store:
        return featstore.open(self.out / "store")

    def report(self, folder: str, smoke_corpus: str, **choices: Any) -> Path:
        """Drawing would take half of a smoke run, so that shows one corpus."""
        corpus = smoke_corpus if self.scale == "smoke" else None
        return probes.report(self.store, self.out / folder, corpus=corpus, **choices)

    def model(self, name: str) -> Path:
        return self.out / "models" / name

    def text(self, folder: str, name: str) -> Path:
        """Compressed or not."""
        plain = self.data / folder / name
        return next(plain.parent.glob(f"{name}.[gbx]z*"), plain)

    def each(self, work: Callable[["Study", Job], list[str]], jobs: Iterable[Job]) -> pd.DataFrame:
        """The results whose ids the jobs return. Others in the store must not enter a finding."""
        ids = [each for done in self._run(work, jobs) for each in done]
        results = probes.results(self.store)
        return results[results["id"].isin(ids)].copy()

    def _run(
        self, work: Callable[["Study", Job], list[str]], jobs: Iterable[Job]
    ) -> list[list[str]]:
        """In order, several at a time. Narrow models use single cores far better than many."""
        os.environ.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // self.jobs, 1)))
        if self.jobs == 1:
            return [work(self, job) for job in jobs]
        os.environ["TERM"] = "dumb"  # Lines, as several progress bars would overwrite each other.
        # Or glibc hands back each step's memory, which then has to be faulted in again.
        for limit in ("MMAP", "TRIM"):
            os.environ.setdefault(f"MALLOC_{limit}_THRESHOLD_", str(2**30))
        spawn = multiprocessing.get_context("spawn")
        pool = ProcessPoolExecutor(self.jobs, spawn, _show_progress)
        try:
            return list(pool.map(partial(work, self), jobs))
        finally:
            pool.shutdown(cancel_futures=True)

    def train(self, name: str, source: Path, **settings: Any) -> Path:
        log.info("%s", name)
        trained = encoders.train(source, self.model(name), **settings)
        fields = ("sentences", "words", "dev_perplexity", "unigram_perplexity")
        self.note(name, **{field: getattr(trained, field) for field in fields})
        return trained.path

    def evaluate(self, name: str, source: Path, target: Path | None, **settings: Any) -> None:
        scores = encoders.evaluate(self.model(name), source, target, store=self.store, **settings)
        self.note(name, perplexity=scores.perplexity, bleu=scores.bleu)

    def build(self, name: str, corpus: str, **settings: Any) -> featstore.Features:
        built = encoders.build(self.store, self.model(name), self.data / corpus, **settings)
        self.note(name, **{f"unknown in {corpus}": built.unknown_share})
        return built.features

    def note(self, name: str, **facts: Any) -> None:
        path = self.out / "notes" / f"{name}.json"
        earlier = json.loads(path.read_text()) if path.exists() else {}
        path.with_suffix(".new").write_text(json.dumps(earlier | facts))
        path.with_suffix(".new").replace(path)

    def notes(self) -> pd.DataFrame:
        """A row for each encoder."""
        paths = sorted((self.out / "notes").glob("*.json"))
        return pd.DataFrame([{"model": p.stem, **json.loads(p.read_text())} for p in paths])


def _show_progress() -> None:
    logging.basicConfig(format="%(asctime)s %(process)d %(message)s", datefmt="%H:%M:%S")
    for name in ("study", "featstore", "encoders", "probes"):
        logging.getLogger(name).setLevel(logging.INFO)


def _excerpt(data: Path, names: Iterable[str], folder: Path) -> Path:
    for name in names:
        source = data / name
        for path in source.iterdir() if source.is_dir() else [source]:
            with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
                text = b"".join(islice(file, _SMOKE_LINES))
            if b"\t" in text and b"\n\n" in text:  # A word a line: more, and whole sentences.
                with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
                    text = b"".join(islice(file, 5 * _SMOKE_LINES)).rpartition(b"\n\n")[0] + b"\n"
            elif path.name.startswith("test."):  # Each is translated by every model.
                text = b"".join(text.splitlines(keepends=True)[:_SMOKE_TEST_LINES])
            copy = folder / str(path.relative_to(data)).removesuffix(".gz")
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(text)
    return folder
