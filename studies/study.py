"""What the studies share: their arguments, their folder, and one job for each encoder."""

import argparse
import logging
import multiprocessing
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import corpora
import pandas as pd

import encoders
import featstore
import probes
from probes.estimators.hyperparameters import PRESETS

log = logging.getLogger("study")

SEEDS = {"smoke": [0], "small": [0, 1, 2], "paper": [0, 1, 2]}
"""Each draws an encoder, its probes and their samples, so an interval covers all three."""
SENTENCES = {"smoke": 400, "small": 60_000}
_WORDS = {
    "smoke": {size: {"train": 1000, "dev": 200, "test": 200} for size in ("", "-less")},
    "small": {"": {"train": 50_000}, "-less": {"train": 15_000, "dev": 3_000, "test": 8_000}},
}

_SHARED = {"tokenize": "none", "truecase": True, "schedule": "plateau", "keep": "best"}
TRAINING: dict[str, dict[str, Any]] = {
    "smoke": _SHARED | {"width": 8, "vocab_size": 100, "epochs": 1},
    "small": _SHARED | {"width": 256, "vocab_size": 12_000, "epochs": 40, "validate_every": 30_000},
}
DECODER: dict[str, dict[str, Any]] = {
    "smoke": {"decoder_depth": 1, "batch_size": 128},
    "small": {"decoder_depth": 1, "decoder_width": 256, "batch_size": 128},
    "paper": {},
}
_FIXED_EPOCHS = "belinkov2017"
"""That paper's encoders and probes have no rule for stopping, and keep the best of their epochs."""

Job = TypeVar("Job")
Done = tuple[dict[str, Any], pd.DataFrame]
"""What is known of an encoder, and the results of its probes."""


@dataclass(frozen=True)
class Study:
    name: str
    scale: str
    data: Path
    out: Path
    jobs: int

    @classmethod
    def from_arguments(cls, description: str | None, licensed: Iterable[str] = ()) -> "Study":
        """`licensed` is what `--scale paper` reads in --data."""
        parser = argparse.ArgumentParser(description=description)
        scales = [scale for scale in SEEDS if licensed or scale != "paper"]
        parser.add_argument("--scale", choices=scales, required=True)
        parser.add_argument("--data", type=Path, required=True, help="see docs/studies/index.md")
        parser.add_argument("--out", type=Path, required=True, help="run again to resume")
        parser.add_argument("--jobs", type=int, default=2, help="encoders at a time (default: 2)")
        given = parser.parse_args()
        scale, data, out = given.scale, given.data.resolve(), given.out.resolve()
        wanted = licensed if scale == "paper" else corpora.NEEDS
        if absent := [name for name in wanted if not corpora.existing(data / name).exists()]:
            parser.error(f"{data} lacks {', '.join(absent)}. docs/studies/index.md has the layout.")
        if given.jobs < 1:
            parser.error("--jobs must be 1 or more.")
        stamp, this = out / "study.txt", f"--scale {scale}"
        if stamp.exists() and stamp.read_text() != this:
            parser.error(f"{out} holds {stamp.read_text()}. Choose another --out.")
        out.mkdir(parents=True, exist_ok=True)
        stamp.write_text(this)
        featstore.open(out / "store", create=True)
        _show_progress()
        if scale != "paper":
            corpora.prepare(data, out / "data", SENTENCES[scale], _WORDS[scale])
            data = out / "data"
        return cls(Path(parser.prog).stem, scale, data, out, given.jobs)

    @property
    def store(self) -> featstore.Store:
        return featstore.open(self.out / "store")

    @property
    def seeds(self) -> list[int]:
        return SEEDS[self.scale]

    def each(
        self, work: Callable[["Study", Job], Done], jobs: Iterable[Job]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A row for each encoder, and one for each probe."""
        facts, results = zip(*self._run(work, jobs), strict=True)
        return pd.DataFrame(facts), pd.concat(results, ignore_index=True)

    def _run(self, work: Callable[["Study", Job], Done], jobs: Iterable[Job]) -> list[Done]:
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

    def train(
        self, name: str, text: str, language: str | None, **settings: Any
    ) -> tuple[Path, dict[str, Any]]:
        """On the English of the folder `text`, translating if there is a `language`."""

        def sides(split: str) -> tuple[Path, Path | None]:
            english, other = (self.data / text / f"{split}.{each}" for each in ("en", language))
            return corpora.existing(english), corpora.existing(other) if language else None

        log.info("%s", name)
        source, target = sides("train")
        settings |= {"target": target} if target else {"cut_lines": False}
        trained = encoders.train(source, self.out / "models" / name, **settings)
        facts: dict[str, Any] = {"model": name, "sentences": trained.sentences, "converged": True}
        if trained.epochs:
            scores = encoders.evaluate(trained.path, *sides("test"), beam=5 if language else 1)
            is_settled = trained.converged or settings.get("recipe") == _FIXED_EPOCHS
            facts |= {"epochs": trained.epochs, "converged": bool(is_settled)}
            facts |= {"dev_perplexity": trained.dev_perplexity, "test_bleu": scores.bleu}
            facts |= {"unigram_perplexity": trained.unigram_perplexity}
        return trained.path, facts

    def probe(
        self, features: featstore.Features, labels: Mapping[str, Any], **settings: Any
    ) -> pd.DataFrame:
        """The results, with `labels` as columns. Its `converged` is that of the encoder."""
        rows = probes.run(features, **settings)
        stopped = rows["epochs"] < rows["probe"].map(lambda name: PRESETS[name].max_epochs)
        settled = stopped | (rows["probe"] == _FIXED_EPOCHS)
        return rows.assign(**{**labels, "converged": settled & labels.get("converged", True)})


def _show_progress() -> None:
    logging.basicConfig(format="%(asctime)s %(process)d %(message)s", datefmt="%H:%M:%S")
    for name in ("study", "featstore", "encoders", "probes"):
        logging.getLogger(name).setLevel(logging.INFO)
