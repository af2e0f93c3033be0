"""The page at /. It is sent at once, and fetches what depends on results when that is ready."""

import json
import mimetypes
import shlex
from importlib.metadata import version
from importlib.resources import files
from typing import Annotated, Any, Literal

import anyio
import jinja2
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse

from featstore.errors import FeatstoreError
from featstore.fingerprints import ID
from featstore.remote.builds import state_text
from featstore.service.jobs import Jobs
from featstore.service.routes import Id
from featstore.service.store import ServedStore
from featstore.service.viewer import Search
from featstore.service.views import PageWork
from featstore.storage.entry import OpenEntry
from featstore.storage.index import Index
from featstore.storage.layout import Layout
from featstore.storage.names import all_entry_names
from featstore.storage.options import USUAL_TASKS
from featstore.storage.paths import BucketPath
from featstore.storage.records import EntryName
from featstore.wording import format_layers, html_environment, in_number_order, size_text

_MOST_ENTRIES = 200
_WITHOUT_CONTROL = ("lemma", "head")

OptionalId = Annotated[str | None, Query(pattern=f"^{ID}$")]


async def _search(
    sentence: Annotated[int | None, Query(ge=0, lt=2**48)] = None,
    find: Literal["word", "error", "difference"] | None = None,
    word: str = "",
    layer: str | None = None,
    other: str | None = None,
) -> Search | None:
    return None if sentence is None else Search(sentence, find, word, layer, other)


SearchParameter = Annotated[Search | None, Depends(_search)]


def page_router(served: ServedStore, work: PageWork, jobs: Jobs | None, token: str) -> APIRouter:
    """`token` only reads, as whoever sees the page may already."""
    router, layout, templates = APIRouter(include_in_schema=False), served.layout, _templates()
    templates.globals |= {
        **{"version": version("featstore"), "token": token, "chart": work.offer_chart},
        **{"store": _store_flags(layout), "own_results": layout.own_results},
        "without_control": _WITHOUT_CONTROL,
        "buildable": jobs.builder.models if jobs else [],
    }

    def html(name: str, request: Request, **shown: Any) -> Response:
        shown |= {"address": str(request.base_url).rstrip("/"), "query": request.url.query}
        shown["jobs"] = [job.summary() for job in jobs.every()] if jobs else []
        return HTMLResponse(templates.get_template(name).render(shown))

    def about(name: EntryName) -> dict[str, Any]:
        """As much as damage leaves."""
        try:
            entry = served.entry(name.key)
            return {"entry": entry, "task": _likely_task(entry)}
        except FeatstoreError as error:
            return {"problem": served.public(error)}

    def listing(key: str | None, model: str, corpus: str) -> dict[str, Any]:
        every = all_entry_names(layout, skip_damaged=True)
        every.sort(key=lambda name: in_number_order(name.model))
        names = [n for n in every if model in ("", n.model) and corpus in ("", n.corpus)]
        shown = {"every": every, "names": names[:_MOST_ENTRIES], "matching": len(names)}
        finished = [name for name in (every if key else names) if name.entry]
        name = next((n for n in finished if n.key == key or not (key or _is_bare(layout, n))), None)
        if key and not name:
            return shown | {"problem": "That entry is no longer in the store."}
        return shown | (about(name or finished[0]) if finished else {})

    @router.get("/")
    async def page(
        request: Request,
        _: SearchParameter,
        entry: OptionalId = None,
        probe: OptionalId = None,
        model: str = "",
        corpus: str = "",
    ) -> Response:
        shown = await anyio.to_thread.run_sync(listing, entry, model, corpus)
        if "entry" in shown and (summary := work.last_summary(shown["entry"].name)):
            shown |= {"summary": summary, "answer": summary.chosen(probe)}
        return html("page.html", request, model=model, corpus=corpus, **shown)

    @router.get("/results/{key}")
    async def results(
        request: Request, key: Id, search: SearchParameter, probe: OptionalId = None
    ) -> Response:
        entry = await anyio.to_thread.run_sync(served.entry, key)
        summary, viewed = await work.results(entry.name, probe, search)
        shown = {"summary": summary, "answer": summary.chosen(probe), "viewed": viewed}
        return html("results.html", request, entry=entry, task=_likely_task(entry), **shown)

    @router.get("/jobs")
    async def running(request: Request) -> Response:
        return html("jobs.html", request)

    @router.get("/page.js")
    async def script() -> Response:
        return Response(_read("page.js"), media_type="text/javascript")

    @router.get("/charts/{version}.png")
    async def chart(version: Id) -> Response:
        if (drawn := await work.chart(version)) is None:
            raise HTTPException(404, "There is no such chart. Load the page again.")
        return Response(drawn, media_type="image/png")

    @router.get("/report/{key}/{file:path}")
    async def report(key: Id, file: str) -> Response:
        name = await anyio.to_thread.run_sync(served.name, key)
        if (data := await work.report_file(name.corpus, file)) is None:
            raise HTTPException(404, "The report has no such file.")
        return Response(data, media_type=mimetypes.guess_type(file)[0] or "text/plain")

    return router


def _store_flags(layout: Layout) -> str:
    """For a command on the store's own machine."""
    flags = ["--store", str(root := layout.root)]
    if isinstance(root, BucketPath) and (endpoint := getattr(root.bucket, "endpoint", None)):
        flags += ["--endpoint", endpoint]
    return shlex.join(flags)


def _is_bare(layout: Layout, name: EntryName) -> bool:
    """Whether it is known to have no result."""
    return bool(name.entry) and Index(layout, layout.results).items(name.states[0].id) == []


def _likely_task(entry: OpenEntry) -> str | None:
    """As `--task` takes it."""
    table = entry.table
    tasks = [task for task in table.tasks if table.kind != "text" or task in table.sentence_labels]
    tasks.sort(key=lambda task: task in _WITHOUT_CONTROL)
    found = next((task for task in (*USUAL_TASKS, *tasks) if task in tasks), None)
    return found and found.replace(",", "\\,")


def _templates() -> jinja2.Environment:
    environment = html_environment()
    environment.loader = jinja2.FunctionLoader(_read)
    environment.filters |= {
        "layers": format_layers,
        "size": size_text,
        "python": lambda text: json.dumps(text, ensure_ascii=False),
        "shell": lambda text: shlex.quote(str(text)),
        "count": "{:,}".format,
        "percent": lambda share: f"{100 * share:z.1f}",
        "state": state_text,
    }
    return environment


def _read(name: str) -> str:
    return files(__package__).joinpath("templates", name).read_text("utf-8")
