"""The routes of /v1/builds, by which a client asks for a build, follows it, or cancels it."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Depends, HTTPException, Request
from starlette.requests import ClientDisconnect

from featstore.corpus.upload import read_header
from featstore.errors import DISK_FULL, FeatstoreError
from featstore.fingerprints import file_fingerprint
from featstore.remote import routes
from featstore.service.guard import MAY_WRITE
from featstore.service.jobs import Job, Jobs
from featstore.service.routes import Id

_SECONDS_OF_SILENCE = 60

build_router = APIRouter(prefix=f"/{routes.BUILDS}")


async def _jobs(request: Request) -> Jobs:
    jobs: Jobs | None = request.app.state.jobs
    if jobs is None:
        raise HTTPException(404, routes.NO_BUILDS)
    if not request.scope[MAY_WRITE]:
        raise HTTPException(403, routes.ONLY_READS)
    return jobs


JobsParameter = Annotated[Jobs, Depends(_jobs)]


@build_router.get("")
async def builds(request: Request) -> dict[str, Any]:
    """The models that it builds on request, its limits, and its jobs."""
    jobs: Jobs | None = request.app.state.jobs
    return {
        "models": list(jobs.builder.models) if jobs else [],
        "limits": asdict(jobs.builder.limits) if jobs else {},
        "may_write": bool(jobs) and request.scope[MAY_WRITE],
        "jobs": [job.summary() for job in jobs.every()] if jobs else [],
    }


@build_router.get("/{id}")
def job(jobs: JobsParameter, id: Id) -> dict[str, Any]:
    """Its progress and notices, and in the end its result or its error."""
    return _shown(jobs, jobs.find(id))


@build_router.delete("/{id}")
def cancel(jobs: JobsParameter, id: Id) -> dict[str, Any]:
    if found := jobs.find(id):
        jobs.cancel(found)
    return _shown(jobs, found)


@build_router.put("/{id}")
async def ask(jobs: JobsParameter, id: Id, request: Request) -> dict[str, Any]:
    """The body is a parsed corpus with its settings, and `id` is the start of its SHA-256."""
    limits = asdict(jobs.builder.limits)

    def add(upload: Path) -> Job:
        if file_fingerprint(upload) != id:
            raise HTTPException(408, "The upload did not arrive whole.")
        routes.require_within(limits, 0, (header := read_header(upload)).total("words"))
        jobs.builder.check(header)
        return jobs.add(id, upload, header)

    try:
        routes.require_within(limits, int(request.headers.get("content-length", 0)), 0)
        with jobs.arrival(id) as path:
            await _receive(request, path, limits)
            return _shown(jobs, await anyio.to_thread.run_sync(add, path))
    except routes.LimitError as error:
        raise HTTPException(413, str(error)) from None
    except FeatstoreError as error:
        raise HTTPException(422, str(error)) from None
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "The upload did not arrive whole.") from None
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise HTTPException(413, "It has no room for the upload. Tell its owner.") from None


async def _receive(request: Request, path: Path, limits: dict[str, int]) -> None:
    size, fragments = 0, request.stream()
    async with await anyio.open_file(path, "wb") as file:
        while True:
            with anyio.fail_after(_SECONDS_OF_SILENCE):
                if (fragment := await anext(fragments, None)) is None:
                    return
            routes.require_within(limits, size := size + len(fragment), 0)
            await file.write(fragment)


def _shown(jobs: Jobs, job: Job | None) -> dict[str, Any]:
    if job is None:
        raise HTTPException(404, "There is no such job. featstore jobs lists them.")
    return job.details() | {"ahead": jobs.ahead_of(job)}
