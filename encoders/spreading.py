"""A build on a Dask cluster. Each task is a part, which its worker writes into the store."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from encoders.batching import memory_explained
from encoders.config import ModelConfig
from encoders.filling import Buffers, encode_rows
from encoders.huggingface.hub import is_hub_name
from encoders.opening import open_model
from encoders.preparing import MEMORY_ADVICE, Prepared
from featstore import progress
from featstore.compute.cluster import Cluster
from featstore.compute.workers import team_for
from featstore.errors import InputError, NotFoundError, WorkerError, listed
from featstore.paths import PathLike, absolute
from featstore.storage.row_table import Corpus
from featstore.storage.writing.entries import EntryWriter, SharedWriter

_SECONDS_FOR_THE_FIRST_PART = 3

Order = tuple[int, range, list[int]]
"""A part, its rows, and the layers that it lacks."""


def fill_on(
    cluster: Cluster, entry: EntryWriter, model: PathLike, config: ModelConfig, prepared: Prepared
) -> int:
    """As `fill_entry`."""
    layout, request, facts, _ = prepared
    corpus = request.corpus
    if config.tokenizer:
        config = replace(config, tokenizer=_anywhere(config.tokenizer))
    reads_pieces = "tokenizer" in request.model_fingerprint
    libraries = ["torch", "numpy", *["transformers", "tokenizers"] * reads_pieces]
    encoded = np.zeros(corpus.record.sentences, bool)
    with ExitStack() as stack:
        assignment = _Encoding(
            *(_anywhere(model), config, request.model_fingerprint, facts.widths),
            Corpus.stored(layout, corpus.record),
            stack.enter_context(entry.shared()),
        )
        team = stack.enter_context(team_for(cluster, "encode", assignment, libraries))
        # A second round does the parts that came too early, or before a layer overflowed float16.
        while missing := entry.missing():
            tasks = [(part, entry.rows_of(part), layers) for part, layers in missing.items()]
            with progress.track("Encoding", sum(len(t[1]) for t in tasks), "words") as bar:
                for (_, rows, _), _ in team.map(tasks):
                    sentences = corpus.sentences_over(rows)
                    encoded[sentences.start : sentences.stop] = True
                    bar.advance(len(rows))
            entry.catch_up()
            if entry.missing() == missing:
                raise WorkerError(
                    f"What the workers wrote does not show in {layout} here. If its file system "
                    "is slow to show new files, run the build again in a minute."
                )
    return int(encoded.sum())


def _anywhere(name: PathLike) -> str:
    """A worker has another working folder."""
    return str(name if is_hub_name(name) else absolute(Path(name).expanduser()))


@dataclass
class _Encoding:
    model: str
    config: ModelConfig
    made_from: Mapping[str, Any]
    widths: list[int]
    corpus: Corpus
    writer: SharedWriter

    def prepare(self) -> None:
        self.writer.check()
        with memory_explained(f"{self.model}, {MEMORY_ADVICE}"):
            try:
                with open_model(self.model, self.config) as producer:
                    found = producer.fingerprint(self.corpus)
            except NotFoundError as error:
                raise NotFoundError(f"It cannot see the model. {error}") from None
            keys = sorted({*found, *self.made_from})
            if other := [key for key in keys if found.get(key) != self.made_from.get(key)]:
                raise InputError(
                    f"It has another model as {self.model} (changed: {listed(other)}). Give every "
                    "worker the same files, or for a name on the Hub, a commit as --revision."
                )
            producer.load(self.corpus)
        self._producer, self._buffers = producer, Buffers(self.widths)

    def run(self, item: Order, threads: int) -> None:
        import torch

        from featstore.compute.exactness import exact_inference

        part, rows, wanted = item
        if layers := self.writer.lacking(part, wanted):
            torch.set_num_threads(threads)
            started = time.monotonic()
            values = self._buffers.of(layers, len(rows))
            with memory_explained(f"{self.model}, {MEMORY_ADVICE}"), exact_inference():
                encode_rows(self._producer, self.corpus, rows, values)
            # Not for ever: that part's worker may have died, and its task be next in line here.
            patience = time.monotonic() - started + _SECONDS_FOR_THE_FIRST_PART
            if part == 0 or self.writer.await_dtypes(patience):
                self.writer.write(part, values, self._buffers.to_float16)
