"""The queue of requested builds. Each is a process of its own, which hands its work to Dask."""

import json
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from fastapi import HTTPException

from featstore.corpus.upload import Header
from featstore.fingerprints import random_id
from featstore.paths import scratch_folder
from featstore.remote.routes import ACTIVE
from featstore.service.limits import Limits
from featstore.storage.records import Record

_ENDED_KEPT = 100
_MOST_NOTICES = 200
_DIED = "The build's process died, most likely for lack of memory. Ask again, and it goes on."


class Builder(Protocol):
    """featstore cannot import the encoders, so the command hands this in."""

    @property
    def models(self) -> Sequence[str]:
        """As clients name them."""

    @property
    def limits(self) -> Limits: ...

    def check(self, header: Header) -> None:
        """Raises for settings that a request may not have. It must be quick."""

    def command(self, upload: Path) -> list[str]:
        """A program that prints its events as JSON lines, and stops when its input is closed."""


@dataclass
class Job:
    id: str
    """The fingerprint of its upload, so equal requests are one job."""
    model: str
    corpus: str
    words: int
    upload: Path
    state: str = "queued"
    asked: float = field(default_factory=time.time)
    notices: list[Record] = field(default_factory=list)
    said: Record = field(default_factory=dict)
    """The latest of each other event: progress, result and error."""

    def summary(self) -> Record:
        """For anyone who may read. Notices and errors may quote a corpus that was never stored."""
        names = ("id", "model", "corpus", "words", "state", "asked")
        progress = self.said.get("progress") if self.state == "running" else None
        return {name: getattr(self, name) for name in names} | {"progress": progress}

    def details(self) -> Record:
        said = {name: self.said.get(name) for name in ("result", "error")}
        return self.summary() | said | {"notices": list(self.notices)}


class Jobs:
    """One runs at a time, as each has all the workers."""

    def __init__(self, builder: Builder, folder: Path) -> None:
        self.builder, self._folder = builder, folder
        self._jobs, self._changed = dict[str, Job](), threading.Condition()
        self._running: tuple[Job, subprocess.Popen[bytes]] | None = None
        self._arriving, self._is_open = 0, True

    @classmethod
    @contextmanager
    def opened(cls, builder: Builder) -> Iterator["Jobs"]:
        with scratch_folder() as folder:
            jobs = cls(builder, folder)
            (runner := threading.Thread(target=jobs._run_each, daemon=True)).start()
            try:
                yield jobs
            finally:
                with jobs._changed:
                    jobs._is_open = False
                    for job in jobs.every():
                        jobs.cancel(job)
                    jobs._changed.notify()
                runner.join()

    def every(self) -> list[Job]:
        """In the order in which they were asked for."""
        with self._changed:
            return list(self._jobs.values())

    def find(self, job_id: str) -> Job | None:
        return self._jobs.get(job_id)

    def ahead_of(self, job: Job) -> int:
        return sum(each.state in ACTIVE and each.asked < job.asked for each in self.every())

    @contextmanager
    def arrival(self, job_id: str) -> Iterator[Path]:
        """A place in the queue, and a file for its upload, which `add` keeps."""
        with self._changed:
            others = sum(job.state in ACTIVE and job.id != job_id for job in self._jobs.values())
            if others + self._arriving >= (most := self.builder.limits.max_queue):
                raise HTTPException(
                    409,
                    f"Its queue is full (--max-queue {most}). Ask again when a build has ended.",
                )
            self._arriving += 1
        try:
            yield (path := self._folder / random_id())
        finally:
            path.unlink(missing_ok=True)
            with self._changed:
                self._arriving -= 1

    def add(self, job_id: str, upload: Path, header: Header) -> Job:
        with self._changed:
            if (job := self._jobs.get(job_id)) and job.state in ACTIVE:
                return job
            self._jobs.pop(job_id, None)
            ended = [job.id for job in self._jobs.values() if job.state not in ACTIVE]
            for old in ended[:-_ENDED_KEPT]:
                del self._jobs[old]
            corpus = header.settings.get("corpus_name") or header.name
            kept = upload.rename(self._folder / random_id())
            job = Job(job_id, header.settings["model"], corpus, header.total("words"), kept)
            self._jobs[job_id] = job
            self._changed.notify()
            return job

    def cancel(self, job: Job) -> None:
        """Its finished parts stay, for the same request to go on from."""
        with self._changed:
            if job.state == "queued":
                job.upload.unlink()
            if job.state in ACTIVE:
                job.state = "cancelled"
            if self._running and self._running[0] is job and self._running[1].stdin:
                self._running[1].stdin.close()

    def _run_each(self) -> None:
        def waiting() -> Job | None:
            return next((job for job in self._jobs.values() if job.state == "queued"), None)

        while True:
            with self._changed:
                self._changed.wait_for(lambda: waiting() or not self._is_open)
                if (job := waiting()) is None:
                    return
                job.state = "running"
            try:
                self._run(job)
            except (OSError, ValueError) as error:
                problem = f"The service could not run the build ({type(error).__name__})."
                job.said.setdefault("error", {"kind": "WorkerError", "message": problem})
            job.upload.unlink(missing_ok=True)
            with self._changed:
                job.said.setdefault("error", {"kind": "WorkerError", "message": _DIED})
                if "result" in job.said:
                    job.state, job.said["error"] = "done", None
                elif job.state == "running":
                    job.state = "failed"

    def _run(self, job: Job) -> None:
        line, pipe = self.builder.command(job.upload), subprocess.PIPE
        with subprocess.Popen(line, stdin=pipe, stdout=pipe) as process:
            with self._changed:
                self._running = job, process
                if job.state != "running":
                    self.cancel(job)
            for event in map(json.loads, process.stdout or ()):
                if (notice := event.pop("notice", None)) and len(job.notices) < _MOST_NOTICES:
                    job.notices.append(notice)
                job.said.update(event)
