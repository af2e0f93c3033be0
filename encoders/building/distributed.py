"""A build on a Dask cluster. Each task is a part, which its worker writes into the store."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from encoders.building.plan import BuildPlan, memory_advice
from encoders.building.spec import BuildSpec
from encoders.models.folders import is_hub_name
from encoders.models.opening import open_model
from featstore import progress
from featstore.compute.cluster import Cluster
from featstore.compute.workers import worker_pool
from featstore.corpus.options import CorpusSpec
from featstore.errors import InputError, NotFoundError, WorkerError, listed
from featstore.paths import PathLike, absolute
from featstore.storage.row_table import Corpus
from featstore.storage.writing.entries import EntryWriter, SharedWriter

_SECONDS_FOR_THE_FIRST_PART = 3

Task = tuple[int, range, list[int]]
"""A part, its rows, and the layers that it lacks."""


def encode_on_cluster(cluster: Cluster, entry: EntryWriter, plan: BuildPlan) -> int:
    """As `encode_parts`, while this process holds the locks and imports no torch."""
    layout, corpus, made_from = plan.layout, plan.request.corpus, plan.request.model_fingerprint
    libraries = ["torch", "numpy", *["transformers", "tokenizers"] * ("tokenizer" in made_from)]
    spec, stored = _for_workers(plan.spec), Corpus.stored(layout, corpus.record)
    encoded = np.zeros(corpus.record.sentences, bool)
    with ExitStack() as stack:
        writer = stack.enter_context(entry.shared())
        workload = _Workload(spec, made_from, entry.widths, stored, writer)
        pool = stack.enter_context(worker_pool(cluster, "encode", workload, libraries))
        # A second round does the parts that came too early, or before a layer overflowed float16.
        while missing := entry.missing():
            tasks = [(part, entry.rows_of(part), layers) for part, layers in missing.items()]
            with progress.track("Encoding", sum(len(t[1]) for t in tasks), "words") as bar:
                for (_, rows, _), _ in pool.map(tasks):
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


def _for_workers(spec: BuildSpec) -> BuildSpec:
    """They have another working folder, and read the corpus from the store."""

    def anywhere(name: PathLike) -> str:
        return str(name if is_hub_name(name) else absolute(Path(name).expanduser()))

    tokenizer = spec.running.tokenizer
    running = replace(spec.running, tokenizer=tokenizer and anywhere(tokenizer))
    return replace(spec, model=anywhere(spec.model), running=running, corpus=CorpusSpec())


@dataclass
class _Workload:
    spec: BuildSpec
    made_from: Mapping[str, object]
    widths: list[int]
    corpus: Corpus
    writer: SharedWriter

    def prepare(self) -> None:
        from encoders.building.parts import Buffers

        self.writer.check()
        name = self.spec.model
        with memory_advice(name):
            try:
                with open_model(name, self.spec.running) as model:
                    found = model.fingerprint(self.corpus)
            except NotFoundError as error:
                raise NotFoundError(f"It cannot see the model. {error}") from None
            keys = sorted({*found, *self.made_from})
            if other := [key for key in keys if found.get(key) != self.made_from.get(key)]:
                raise InputError(
                    f"It has another model as {name} (changed: {listed(other)}). Give every "
                    "worker the same files, or for a name on the Hub, a commit as --revision."
                )
            model.load(self.corpus)
        self._model, self._buffers = model, Buffers(self.widths)

    def run(self, item: Task, threads: int) -> None:
        import torch

        from encoders.building.parts import encode_rows

        part, rows, wanted = item
        if layers := self.writer.lacking(part, wanted):
            torch.set_num_threads(threads)
            started = time.monotonic()
            values = self._buffers.of(layers, len(rows))
            with memory_advice(self.spec.model):
                encode_rows(self._model, self.corpus, rows, values)
            # Not for ever: that part's worker may have died, and its task be next in line here.
            patience = time.monotonic() - started + _SECONDS_FOR_THE_FIRST_PART
            if part == 0 or self.writer.await_dtypes(patience):
                self.writer.write(part, values, self._buffers.to_float16)
