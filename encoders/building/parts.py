"""Encodes the parts that an entry lacks, and checks that each row comes exactly once, and finite.

That happens here or on Dask's workers. Only a process that encodes imports torch.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from encoders.building.plan import BuildPlan, memory_advice
from encoders.models.folders import is_hub_name
from encoders.models.protocol import Activations, Capture, Model
from encoders.models.saved import open_saved
from encoders.spec import BuildSpec
from featstore import progress
from featstore.compute.cluster import Cluster
from featstore.corpus.options import CorpusSpec
from featstore.errors import InputError, NotFoundError, WorkerError, listed
from featstore.paths import PathLike, absolute
from featstore.rows import Vectors
from featstore.storage.row_table import Corpus, RowTable
from featstore.storage.writing.entries import EntryWriter, SharedWriter

_SECONDS_FOR_THE_FIRST_PART = 3

Task = tuple[int, range, list[int]]
"""A part, its rows, and the layers that it lacks."""
OnWords = Callable[[int], None]
Encode = Callable[[list[Task], OnWords], None]


def encode_missing(entry: EntryWriter, plan: BuildPlan, cluster: Cluster | None) -> int:
    """Returns how many different sentences were encoded."""
    if not entry.missing():
        return 0
    table = entry.table(plan.request.corpus)
    encoded, unit = np.zeros(table.sentence_count, bool), f"{table.kind}s"
    with _on_cluster(cluster, entry, plan) if cluster else _here(entry, plan, table) as encode:
        # A second round does the parts that came too early, or before a layer overflowed float16.
        while missing := entry.missing():
            tasks = [(part, entry.rows_of(part), layers) for part, layers in missing.items()]
            with progress.track("Encoding", sum(len(rows) for _, rows, _ in tasks), unit) as bar:
                encode(tasks, bar.advance)
            for _, rows, _ in tasks:
                encoded[table.sentence_numbers(rows)] = True
    return int(encoded.sum())


@contextmanager
def _here(entry: EntryWriter, plan: BuildPlan, table: RowTable) -> Iterator[Encode]:
    """A thread writes one part while the next is encoded, so memory holds two at most."""
    buffers = Buffers(entry.widths)
    plan.model.load(table.corpus)

    def encode(tasks: list[Task], on_words: OnWords) -> None:
        writing: Future[None] | None = None
        for part, rows, layers in tasks:
            values = buffers.of(layers, len(rows))
            encode_rows(plan.model, table, rows, values, on_words, writing)
            writing = writer.submit(entry.write, part, values, buffers.to_float16)
        if writing:
            writing.result()

    with ThreadPoolExecutor(1) as writer:
        yield encode


class Buffers:
    """For one part after another. Reusing their memory saves page faults."""

    def __init__(self, widths: Sequence[int]) -> None:
        self._widths = widths
        self._arrays: dict[int, Vectors] = {}
        self._narrow = np.empty(0, np.float16)

    def of(self, layers: list[int], rows: int) -> dict[int, Vectors]:
        for layer in layers:
            if len(self._arrays.get(layer, ())) < rows:
                self._arrays[layer] = np.empty((rows, self._widths[layer]), np.float32)
        return {layer: self._arrays[layer][:rows] for layer in layers}

    def to_float16(self, values: Vectors) -> NDArray[np.float16]:
        """The same bits as NumPy's cast gives, several times faster. Valid until the next call."""
        import torch

        if self._narrow.size < values.size:
            self._narrow = np.empty(values.size, np.float16)
        narrow = self._narrow[: values.size].reshape(values.shape)
        torch.from_numpy(narrow).copy_(torch.from_numpy(values))
        return narrow


def encode_rows(
    model: Model,
    table: RowTable,
    rows: range,
    values: dict[int, Vectors],
    on_words: OnWords = lambda _: None,
    writing: Future[None] | None = None,
) -> None:
    """Fill `values`, once `writing` is done with them.

    A sentence that crosses either end of `rows` is encoded whole.
    """
    from featstore.compute.runtime import exact_inference

    sentences = table.sentences_over(rows)
    covered = table.rows_of(sentences)
    times_seen = np.zeros(len(covered), np.int64)
    with exact_inference():
        coming = model.run(table.inputs(sentences), Capture(list(values)))
        for words, layers in _after(writing, coming) if writing else coming:
            np.add.at(times_seen, words, 1)
            places = words + (covered.start - rows.start)
            inside = (places >= 0) & (places < len(rows))
            kept = slice(None) if inside.all() else inside
            for layer, buffer in values.items():
                vectors, width = layers[layer], buffer.shape[1]
                if vectors.shape != (len(words), width):
                    raise InputError(
                        f"The model gave shape {vectors.shape} for {len(words)} rows in layer "
                        f"{layer}, which is {width} wide. Nothing of it was stored."
                    )
                if not np.isfinite(vectors).all():
                    word = words[~np.isfinite(vectors).all(axis=1)].min()
                    raise InputError(
                        f"The model gave NaN or infinity in layer {layer} for "
                        f"{_name_sentence(table, covered[word])}. Check its weights or retrain it."
                    )
                buffer[places[kept]] = vectors[kept]
            on_words(int(inside.sum()))
    if wrong := np.flatnonzero(times_seen != 1).tolist():
        raise InputError(
            f"The model gave {times_seen[wrong[0]]} rows instead of one for a {table.kind} of "
            f"{_name_sentence(table, covered[wrong[0]])}. Nothing of it was stored."
        )


def _after(writing: Future[None], batches: Iterable[Activations]) -> Iterator[Activations]:
    """The model does not wait meanwhile: its batches do."""
    coming, waiting = iter(batches), deque[Activations]()
    while not writing.done() and (batch := next(coming, None)) is not None:
        waiting.append(batch)
    writing.result()
    while waiting:
        yield waiting.popleft()
    yield from coming


def _name_sentence(table: RowTable, row: int) -> str:
    return table.name_sentence(table.sentence_numbers(range(row, row + 1))[0])


@contextmanager
def _on_cluster(cluster: Cluster, entry: EntryWriter, plan: BuildPlan) -> Iterator[Encode]:
    """Each worker writes its parts into the store, while this process holds the locks."""
    from featstore.compute.workers import worker_pool

    made_from = plan.model_fingerprint
    libraries = ["torch", "numpy", *["transformers", "tokenizers"] * ("tokenizer" in made_from)]
    stored = entry.table(Corpus.stored(plan.layout, plan.request.corpus.record))

    def encode(tasks: list[Task], on_words: OnWords) -> None:
        for (_, rows, _), _ in pool.map(tasks):
            on_words(len(rows))
        entry.catch_up()
        if entry.missing() == {part: layers for part, _, layers in tasks}:
            raise WorkerError(
                f"What the workers wrote does not show in {plan.layout} here. If its file system "
                "is slow to show new files, run the build again in a minute."
            )

    with entry.shared() as writer:
        workload = _Workload(_for_workers(plan.spec), made_from, entry.widths, stored, writer)
        with worker_pool(cluster, "encode", workload, libraries) as pool:
            yield encode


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
    table: RowTable
    writer: SharedWriter

    def prepare(self) -> None:
        self.writer.check()
        name = self.spec.model
        with memory_advice(name):
            try:
                model = open_saved(name, self.spec.running)
                found = model.fingerprint(self.table.corpus)
            except NotFoundError as error:
                raise NotFoundError(f"It cannot see the model. {error}") from None
            keys = sorted({*found, *self.made_from})
            if other := [key for key in keys if found.get(key) != self.made_from.get(key)]:
                raise InputError(
                    f"It has another model as {name} (changed: {listed(other)}). Give every "
                    "worker the same files, or for a name on the Hub, a commit as --revision."
                )
            model.load(self.table.corpus)
        self._model, self._buffers = model, Buffers(self.widths)

    def run(self, item: Task, threads: int) -> None:
        import torch

        part, rows, wanted = item
        if layers := self.writer.lacking(part, wanted):
            torch.set_num_threads(threads)
            started = time.monotonic()
            values = self._buffers.of(layers, len(rows))
            with memory_advice(self.spec.model):
                encode_rows(self._model, self.table, rows, values)
            # Not for ever: that part's worker may have died, and its task be next in line here.
            patience = time.monotonic() - started + _SECONDS_FOR_THE_FIRST_PART
            if part == 0 or self.writer.await_dtypes(patience):
                self.writer.write(part, values, self._buffers.to_float16)
