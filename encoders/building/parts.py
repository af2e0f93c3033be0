"""Encodes the parts that an entry lacks, and checks that each row comes exactly once, and finite.

That happens here or on Dask's workers. Only a process that encodes imports torch.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from encoders.building.buffers import Buffers, MissingPart, PartBuffer, needs_disk
from encoders.building.plan import BuildPlan, memory_advice
from encoders.models.folders import is_hub_name
from encoders.models.protocol import Activations, Capture, Edit, HookPoint, Model
from encoders.models.saved import open_saved
from encoders.spec import BuildSpec
from featstore import progress
from featstore.compute.cluster import Cluster
from featstore.corpus.options import CorpusSpec
from featstore.errors import InputError, NotFoundError, WorkerError, listed
from featstore.paths import PathLike, absolute
from featstore.rows import Indices, Vectors
from featstore.storage.layout import Layout
from featstore.storage.options import DECODER
from featstore.storage.row_table import Corpus, RowTable
from featstore.storage.writing.entries import EntryWriter, SharedWriter
from featstore.storage.writing.requests import Needed, require_space

_SECONDS_FOR_THE_FIRST_PART = 3

Task = list[MissingPart]
"""What one pass over some rows gives. A part of one site may span several of another."""
Entries = Mapping[str, EntryWriter]
"""By their sites. All have the same rows."""
OnWords = Callable[[int], None]
Encode = Callable[[list[Task], OnWords], None]


def encode_missing(entries: Entries, plan: BuildPlan, cluster: Cluster | None) -> int:
    """Returns how many different sentences were encoded."""
    if not (tasks := missing_tasks(entries)):
        return 0
    if len(entries) > 1 or needs_disk(tasks[0]):  # Each entry has checked only its own.
        require_space(plan.layout.root, needed_space(entries))
    table = next(iter(entries.values())).table(plan.corpus)
    encoded, unit = np.zeros(table.sentence_count, bool), f"{table.kind}s"
    with _on_cluster(cluster, entries, plan) if cluster else _here(entries, plan, table) as encode:
        # A second round does the parts that came too early, or before a layer overflowed float16.
        while tasks := missing_tasks(entries):
            spans = list(map(_rows_of, tasks))
            with progress.track("Encoding", sum(map(len, spans)), unit) as bar:
                encode(tasks, bar.advance)
            for rows in spans:
                encoded[table.sentence_numbers(rows)] = True
    return int(encoded.sum())


def missing_tasks(entries: Entries) -> list[Task]:
    step, tasks = max(entry.part_rows for entry in entries.values()), dict[int, Task]()
    for site, entry in entries.items():
        for number, layers in entry.missing().items():
            rows, widths = entry.rows_of(number), {n: entry.widths[n] for n in layers}
            tasks.setdefault(rows.start // step, []).append(MissingPart(site, number, rows, widths))
    return [tasks[number] for number in sorted(tasks)]


def needed_space(entries: Entries) -> Needed:
    """With the buffers on disk, of which there are two at a time."""
    least, most = zip(*(entry.needed() for entry in entries.values()), strict=True)
    tasks = filter(needs_disk, missing_tasks(entries)[:2])
    buffers = 4 * sum(part.size for task in tasks for part in task)
    return Needed(sum(least) + buffers, sum(most) + buffers)


def _rows_of(task: Task) -> range:
    return range(min(part.rows.start for part in task), max(part.rows.stop for part in task))


def _buffers_beside(layout: Layout) -> Buffers:
    """The system's temporary folder is often small, or in memory."""
    return Buffers(layout.root if isinstance(layout.root, Path) else None)


@contextmanager
def _here(entries: Entries, plan: BuildPlan, table: RowTable) -> Iterator[Encode]:
    """A thread writes one task's parts while the next is encoded, so two are held at most."""
    buffers = _buffers_beside(plan.layout)
    plan.model.load(table.corpus)
    edit = plan.edit()

    def write(filled: list[PartBuffer], files: ExitStack) -> None:
        with files:
            for each in filled:
                entries[each.part.site].write(each.part.number, each, buffers.to_float16)

    def encode(tasks: list[Task], on_words: OnWords) -> None:
        writing: Future[None] | None = None
        for task in tasks:
            with ExitStack() as files:
                own, in_the_way = buffers.of(task, files), None if needs_disk(task) else writing
                encode_rows(plan.model, table, own, edit, on_words, in_the_way)
                if writing:
                    writing.result()
                writing = writer.submit(write, own, files.pop_all())
        if writing:
            writing.result()

    with ThreadPoolExecutor(1) as writer:
        yield encode


def encode_rows(
    model: Model,
    table: RowTable,
    buffers: Sequence[PartBuffer],
    edit: Edit | None = None,
    on_words: OnWords = lambda _: None,
    writing: Future[None] | None = None,
) -> None:
    """Fill the buffers, once `writing` is done with their memory.

    A sentence that crosses either end of their rows is encoded whole.
    """
    from featstore.compute.runtime import exact_inference

    parts = [buffer.part for buffer in buffers]
    sentences = table.sentences_over(rows := _rows_of(parts))
    covered = table.rows_of(sentences)
    times_seen = np.zeros(len(covered), np.int64)
    widths = {_point(part, layer): width for part in parts for layer, width in part.widths.items()}
    with exact_inference():
        coming = model.run(table.inputs(sentences), Capture(list(widths), edit))
        for words, found in _after(writing, coming) if writing else coming:
            np.add.at(times_seen, words, 1)
            if times_seen[words].max(initial=0) > 1:
                break
            own = words + covered.start
            for point, width in widths.items():
                _require_sound(found[point], point.layer, width, own, table)
            for buffer, part in zip(buffers, parts, strict=True):
                if (inside := (own >= part.rows.start) & (own < part.rows.stop)).any():
                    kept = slice(None) if inside.all() else inside
                    layers = {layer: found[_point(part, layer)][kept] for layer in part.widths}
                    buffer.put(own[kept] - part.rows.start, layers)
            on_words(int(((own >= rows.start) & (own < rows.stop)).sum()))
    if (times_seen != 1).any():
        wrong = int(times_seen.argmax() if times_seen.max() > 1 else times_seen.argmin())
        raise InputError(
            f"The model gave {times_seen[wrong]} rows instead of one for a {table.kind} of "
            f"{_name_sentence(table, covered[wrong])}. Nothing of it was stored."
        )


def _point(part: MissingPart, layer: int) -> HookPoint:
    return HookPoint(layer) if part.site == DECODER else HookPoint(layer, part.site)


def _require_sound(
    vectors: Vectors, layer: int, width: int, rows: Indices, table: RowTable
) -> None:
    if vectors.shape != (len(rows), width):
        raise InputError(
            f"The model gave shape {vectors.shape} for {len(rows)} rows in layer {layer}, which "
            f"is {width} wide. Nothing of it was stored."
        )
    if not np.isfinite(vectors).all():
        row = rows[~np.isfinite(vectors).all(axis=1)].min()
        raise InputError(
            f"The model gave NaN or infinity in layer {layer} for {_name_sentence(table, row)}. "
            "Check its weights or retrain it. If it runs in float16, use --weights bfloat16."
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
def _on_cluster(cluster: Cluster, entries: Entries, plan: BuildPlan) -> Iterator[Encode]:
    """Each worker writes its parts into the store, while this process holds the locks."""
    from featstore.compute.workers import worker_pool

    made_from = plan.model_fingerprint
    libraries = ["torch", "numpy", *["transformers", "tokenizers"] * ("tokenizer" in made_from)]
    stored = next(iter(entries.values())).table(Corpus.stored(plan.layout, plan.corpus.record))

    def encode(tasks: list[Task], on_words: OnWords) -> None:
        for task, _ in pool.map(tasks):
            on_words(len(_rows_of(task)))
        for entry in entries.values():
            entry.catch_up()
        if missing_tasks(entries) == tasks:
            raise WorkerError(
                f"What the workers wrote does not show in {plan.layout} here. If its file system "
                "is slow to show new files, run the build again in a minute."
            )

    with ExitStack() as stack:
        writers = {site: stack.enter_context(entry.shared()) for site, entry in entries.items()}
        workload = _Workload(
            _for_workers(plan.spec), made_from, plan.edit(), plan.layout, stored, writers
        )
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
    edit: Edit | None
    layout: Layout
    table: RowTable
    writers: Mapping[str, SharedWriter]

    def prepare(self) -> None:
        for writer in self.writers.values():
            writer.check()
        name = self.spec.model
        with memory_advice(name):
            try:
                model = open_saved(name, self.spec.running, self.spec.depth)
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
        self._model, self._buffers = model, _buffers_beside(self.layout)

    def run(self, item: Task, threads: int) -> None:
        import torch

        if not (task := [part for part in map(self._still_missing, item) if part.widths]):
            return
        torch.set_num_threads(threads)
        started = time.monotonic()
        with ExitStack() as files:
            with memory_advice(self.spec.model):
                filled = self._buffers.of(task, files)
                encode_rows(self._model, self.table, filled, self.edit)
            # Not for ever: that part's worker may have died, and its task be next in line here.
            patience = time.monotonic() - started + _SECONDS_FOR_THE_FIRST_PART
            for each, part in zip(filled, task, strict=True):
                writer = self.writers[part.site]
                if part.number and not writer.await_dtypes(patience):
                    return
                writer.write(part.number, each, self._buffers.to_float16)

    def _still_missing(self, part: MissingPart) -> MissingPart:
        layers = self.writers[part.site].lacking(part.number, part.widths)
        return part._replace(widths={layer: part.widths[layer] for layer in layers})
