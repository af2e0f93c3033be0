"""What the page shows of results, and the processes that work it out away from the requests."""

import asyncio
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, NamedTuple, Protocol, TypeVar

from featstore import progress
from featstore.errors import StoreError
from featstore.fingerprints import fingerprint
from featstore.packages import prefer_our_modules
from featstore.service.store import state_of
from featstore.service.viewer import Search, viewed
from featstore.storage.entry import OpenEntry
from featstore.storage.layout import Layout
from featstore.storage.records import EntryName, Record

T = TypeVar("T")

_KEPT = 256


class Score(NamedTuple):
    layers: str
    result: str
    """The id of that of the first seed."""
    score: float
    interval: tuple[float, float] | None
    control: float | None


class Answer(NamedTuple):
    """Results that answer one question about the same test rows, each from other layers."""

    title: str
    metric: str
    scores: Sequence[Score]
    best: Score
    """By dev."""
    baselines: dict[str, float]
    seeds: int
    has_predictions: bool
    task: str

    @property
    def id(self) -> str:
        return fingerprint(self.title)

    @property
    def version(self) -> str:
        return fingerprint(repr(self))

    @property
    def baseline(self) -> tuple[str, float] | None:
        """The hardest to beat."""
        return max(self.baselines.items(), key=lambda pair: pair[1], default=None)


class Summary(NamedTuple):
    """Of one entry."""

    answers: Sequence[Answer]
    edits: Sequence[tuple[str, Sequence[str], Sequence[Sequence[str]]]]
    """For each intervention: a title, and a table's headers and rows."""

    def chosen(self, answer_id: str | None) -> Answer | None:
        every = (*(each for each in self.answers if each.id == answer_id), *self.answers)
        return next(iter(every), None)


class Views(Protocol):
    """featstore cannot import the probes, so the command hands this in. It must pickle.

    `state` changes with any name or result, so what was read under it can be used again.
    """

    def summary(self, layout: Layout, state: str, name: EntryName) -> Summary: ...

    def chart(self, answer: Answer) -> bytes:
        """As PNG."""

    def report_file(self, layout: Layout, state: str, corpus: str, file: str) -> bytes | None:
        """index.html, or what that links to, of the report on every model of a corpus."""


class PageWork:
    """Only the event loop calls it. One process reads results, and another draws."""

    def __init__(self, layout: Layout, views: Views) -> None:
        self._layout, self._views = layout, views
        self._reading, self._drawing = _Process(), _Process()
        self._summaries, self._answers = dict[str, Summary](), dict[str, Answer]()
        self._charts: dict[str, bytes] = {}

    def close(self) -> None:
        self._reading.close()
        self._drawing.close()

    def last_summary(self, name: EntryName) -> Summary | None:
        """At once, but perhaps out of date."""
        return self._summaries.get(_version_of(name))

    async def results(
        self, name: EntryName, answer_id: str | None, search: Search | None
    ) -> tuple[Summary, Record | None]:
        """With the sentence that was searched for."""
        given = self._layout, self._views, name, answer_id, search
        summary, sentence = await self._reading.run(_results, *given)
        _keep(self._summaries, _version_of(name), summary)
        return summary, sentence

    def offer_chart(self, answer: Answer) -> str:
        _keep(self._answers, version := answer.version, answer)
        return version

    async def chart(self, version: str) -> bytes | None:
        if version not in self._charts and (answer := self._answers.get(version)):
            _keep(self._charts, version, await self._drawing.run(self._views.chart, answer))
        return self._charts.get(version)

    async def report_file(self, corpus: str, file: str) -> bytes | None:
        return await self._drawing.run(_report_file, self._layout, self._views, corpus, file)


def _version_of(name: EntryName) -> str:
    return f"{name.key} {name.entry and name.entry.id}"


def _keep(kept: dict[str, T], key: str, value: T) -> None:
    kept.pop(key, None)
    kept[key] = value
    for old in list(kept)[:-_KEPT]:
        del kept[old]


class _Process:
    """In a thread, this work would hold the interpreter's lock against every read of rows."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    async def run(self, work: Callable[..., T], *given: Any) -> T:
        if (pool := self._pool) is None:
            context = multiprocessing.get_context("spawn")
            pool = self._pool = ProcessPoolExecutor(1, context, _start)
        try:
            coming: Future[T] = pool.submit(_quietly, work, *given)
            return await asyncio.wrap_future(coming)
        except BrokenProcessPool:
            self._pool = None if self._pool is pool else self._pool
            raise StoreError("The process that reads results died. Load the page again.") from None

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


# The rest runs in those processes.


def _start() -> None:
    def end_with_the_service() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    prefer_our_modules()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.disable(logging.WARNING)
    threading.Thread(target=end_with_the_service, daemon=True).start()


def _quietly(work: Callable[..., T], *given: Any) -> T:
    with progress.hidden():
        return work(*given)


def _results(
    layout: Layout, views: Views, name: EntryName, answer_id: str | None, search: Search | None
) -> tuple[Summary, Record | None]:
    summary = views.summary(layout, state_of(layout), name)
    if not (search and (answer := summary.chosen(answer_id)) and answer.has_predictions):
        return summary, None
    results = {each.layers: each.result for each in answer.scores}
    return summary, viewed(OpenEntry(layout, name), results, answer.best.layers, search)


def _report_file(layout: Layout, views: Views, corpus: str, file: str) -> bytes | None:
    return views.report_file(layout, state_of(layout), corpus, file)
