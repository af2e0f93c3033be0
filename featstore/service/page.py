"""The page at /, its viewer of sentences, and the reports from which it takes its charts."""

import json
import mimetypes
import shlex
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any, NamedTuple, Protocol

import jinja2
import numpy as np
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse

from featstore.errors import FeatstoreError
from featstore.fingerprints import ID, fingerprint
from featstore.results.metrics import right_words
from featstore.service.routes import Id
from featstore.service.store import ServedStore, by_state
from featstore.storage.entry import OpenEntry
from featstore.storage.layout import Layout
from featstore.storage.names import all_entry_names
from featstore.storage.options import WORD
from featstore.storage.records import EntryName
from featstore.storage.results import load_predictions
from featstore.wording import format_layers, html_environment, size_text

_REPORTS_KEPT = 4

OptionalId = Annotated[str | None, Query(pattern=f"^{ID}$")]


class Chart(NamedTuple):
    section: str
    title: str
    note: str
    file: str
    """Among the report's files."""


class Report(NamedTuple):
    files: Mapping[str, bytes]
    """index.html, and all that it links to."""
    charts: Sequence[Chart]


class Tagging(NamedTuple):
    """Results that answer one question about the same test words, each from other layers."""

    entry: str
    """The key of its name."""
    title: str
    results: Mapping[str, tuple[str, float]]
    """By the name of its layers, each one's id and test accuracy."""


class Views(Protocol):
    """What the page shows of probes. featstore cannot import them, so the command hands this in."""

    def taggings(self, layout: Layout) -> Sequence[Tagging]: ...

    def report(self, layout: Layout, corpus: str) -> Report:
        """Of every model on a corpus. Without results, it has no files."""


def page_router(served: ServedStore, views: Views) -> APIRouter:
    router, layout = APIRouter(include_in_schema=False), served.layout
    template, taggings = _template(), by_state(views.taggings)
    # Drawn one at a time, as matplotlib's settings are global.
    drawn = by_state(views.report, _REPORTS_KEPT)

    def report_on(key: str) -> Report:
        return drawn(served.state(), layout, served.name(key).corpus)

    def about(name: EntryName, probe: str | None, sentence: int) -> dict[str, Any]:
        """As much as damage leaves."""
        shown: dict[str, Any] = {}
        try:
            entry = shown["entry"] = served.entry(name.key)
            every = taggings(served.state(), layout)
            own = {fingerprint(t.title): t for t in every if t.entry == name.key}
            if chosen := probe if probe in own else next(iter(own), None):
                shown |= {"taggings": own, "probe": chosen, "sentence": sentence}
                shown["viewed"] = _tagged_sentence(entry, own[chosen], sentence)
        except FeatstoreError as error:
            shown["problem"] = served.public(error)
        return shown

    @router.get("/")
    def page(
        request: Request,
        entry: OptionalId = None,
        probe: OptionalId = None,
        sentence: Annotated[int, Query(ge=0, lt=2**48)] = 0,
    ) -> Response:
        names = all_entry_names(layout, skip_damaged=True)
        finished = {name.key: name for name in names if name.entry}
        name = finished.get(entry or next(iter(finished), ""))
        shown = about(name, probe, sentence) if name else {}
        if entry and not name:
            shown["problem"] = "That entry is no longer in the store."
        address = str(request.base_url).rstrip("/")
        return HTMLResponse(template.render(names=names, address=address, **shown))

    @router.get("/page.js")
    async def script() -> Response:
        return Response(_read("page.js"), media_type="text/javascript")

    @router.get("/charts/{key}")
    def charts(key: Id) -> Response:
        """Apart from the page, which need not wait for their drawing."""
        return HTMLResponse(template.module.charts(key, report_on(key).charts))  # type: ignore[attr-defined]

    @router.get("/report/{key}/{file:path}")
    def report(key: Id, file: str) -> Response:
        if (data := report_on(key).files.get(file)) is None:
            raise HTTPException(404, "The report has no such file.")
        return Response(data, media_type=mimetypes.guess_type(file)[0] or "text/plain")

    return router


def _template() -> jinja2.Template:
    environment = html_environment()
    environment.filters |= {
        "layers": format_layers,
        "size": size_text,
        "python": lambda text: json.dumps(text, ensure_ascii=False),
        "shell": shlex.quote,
        "count": "{:,}".format,
    }
    return environment.from_string(_read("page.html"), {"version": version("featstore")})


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _tagged_sentence(entry: OpenEntry, tagging: Tagging, wanted: int) -> dict[str, Any]:
    """The first scored sentence from `wanted` on, or else the last, with each layer's tags."""
    words = entry.table
    tables = [load_predictions(entry.layout, result) for result, _ in tagging.results.values()]
    rows = [table["row"].to_numpy() for table in tables]
    scored = np.unique(words.sentence_numbers(rows[0]))
    place = min(int(np.searchsorted(scored, wanted)), len(scored) - 1)
    number = int(scored[place])
    span = words.rows_of(range(number, number + 1))

    def tags(index: int, column: str) -> list[str | None]:
        """None for a word that was not scored."""
        here = np.flatnonzero((rows[index] >= span.start) & (rows[index] < span.stop))
        values = tables[index][column].take(here).to_pylist()
        found = dict(zip(rows[index][here], values, strict=True))
        return [found.get(row) for row in span]

    wrong = np.concatenate([r[~right_words(t)] for r, t in zip(rows, tables, strict=True)])
    later = words.sentence_numbers(wrong[wrong >= span.stop])
    forms = words.column("form", span).to_pylist()
    return {
        "number": number,
        "text": " ".join(forms)
        if words.kind == WORD
        else words.texts(range(number, number + 1))[0],
        "forms": ["text"] if words.kind == "text" else forms,
        "gold": tags(0, "label"),
        "predictions": [
            {"layers": layers, "accuracy": accuracy, "tags": tags(index, "predicted")}
            for index, (layers, (_, accuracy)) in enumerate(tagging.results.items())
        ],
        "first": int(scored[0]),
        "last": int(scored[-1]),
        "links": {
            "Previous": int(scored[place - 1]) if place else None,
            "Next": int(scored[place + 1]) if place + 1 < len(scored) else None,
            "Next with an error": int(later.min()) if len(later) else None,
        },
    }
