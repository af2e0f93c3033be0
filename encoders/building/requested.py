"""The program that a service starts for a requested build. It prints its events as JSON lines."""

import json
import logging
import os
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import IO

from encoders.building.build import BuildResult, run_build
from encoders.building.parts import needed_space
from encoders.building.plan import BuildPlan
from encoders.building.requests import AllowedBuilds
from featstore import progress
from featstore.compute.cluster import Cluster, cluster_of
from featstore.corpus.upload import read_header, source_of
from featstore.errors import ConflictError, FeatstoreError, StoreError, listed
from featstore.packages import PACKAGES
from featstore.service.limits import Limits
from featstore.storage.names import read_corpus_name, read_entry_name
from featstore.storage.writing.entries import EntryWriter
from featstore.storage.writing.requests import free_bytes
from featstore.store import layout_of
from featstore.wording import size_text

log = logging.getLogger(__name__)

_SECONDS_TO_STOP = 15
_SECONDS_BETWEEN_REPORTS = 0.2


class _Events(logging.Handler):
    def __init__(self, out: IO[str], hidden: dict[str, str]) -> None:
        """`hidden` has the paths that a client is not told, each with what stands for it."""
        super().__init__()
        self._out, self._hidden, self._reported = out, hidden, ("", 0.0)

    def send(self, **event: object) -> None:
        print(json.dumps(event) + "\n", end="", file=self._out, flush=True)

    def public(self, text: str) -> str:
        for path in sorted(self._hidden, key=len, reverse=True):
            text = text.replace(path, self._hidden[path])
        return text

    def emit(self, record: logging.LogRecord) -> None:
        text = self.public(record.getMessage())
        self.send(notice={"warns": record.levelno >= logging.WARNING, "text": text})

    def report(self, title: str, done: int, total: int, unit: str) -> None:
        last, then = self._reported
        if title != last or time.monotonic() - then > _SECONDS_BETWEEN_REPORTS:
            self._reported = title, time.monotonic()
            now = {"title": title, "done": int(done), "total": int(total), "unit": unit}
            self.send(progress=now if title else None)


def main() -> None:
    given, upload = json.loads(sys.argv[1]), Path(sys.argv[2])
    builds = AllowedBuilds(**given | {"limits": Limits(**given["limits"])})
    hidden = {model: name for model, name in builds.allowed.values() if Path(model).is_absolute()}
    hidden |= {builds.store: "<store>", f"{tempfile.gettempdir()}/": "", f"{Path.home()}/": "~/"}
    hidden.pop("//", None)
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # So that no library or worker can print among the events.
    events = _Events(out, hidden)
    for logger in map(logging.getLogger, PACKAGES):
        logger.setLevel(logging.INFO)
        logger.addHandler(events)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_stop_with_the_service, daemon=True).start()
    try:
        with (
            cluster_of(builds.workers, builds.scheduler) as cluster,
            progress.reported(events.report),
        ):
            events.send(result=build_upload(builds, upload, cluster).facts())
    except FeatstoreError as error:
        events.send(error={"kind": type(error).__name__, "message": events.public(str(error))})
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    except Exception as error:
        message = f"The build failed ({type(error).__name__}). The service's own output says where."
        events.send(error={"kind": "WorkerError", "message": message})
        raise


def _stop_with_the_service() -> None:
    """Its input closes when the job is cancelled, and also when the service is killed."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(_SECONDS_TO_STOP)
    os._exit(1)


def build_upload(builds: AllowedBuilds, upload: Path, cluster: Cluster | None) -> BuildResult:
    header = read_header(upload)
    spec = builds.spec_for(header, corpus=source_of(upload, header))

    def at_first(plan: BuildPlan) -> None:
        _refuse_changes(plan)
        _require_room(builds.limits, plan)

    return run_build(spec, layout_of(builds.store), cluster, at_first, _refuse_changes)


def _require_room(limits: Limits, plan: BuildPlan) -> None:
    """Even if every layer turns out to need float32."""
    entries = {site: EntryWriter(plan.layout, *each) for site, each in plan.entries.items()}
    needed, free = needed_space(entries), free_bytes(plan.layout.root)
    advice = "Choose fewer --layers or texts, or ask its owner."
    if needed.most > limits.max_disk:
        raise StoreError(
            f"This build needs {needed}, and the service allows {size_text(limits.max_disk)} for "
            f"one (--max-disk). {advice}"
        )
    if needed.most and free is not None and free - needed.most < limits.min_free:
        raise StoreError(
            f"This build needs {needed}, and would leave the service less than "
            f"{size_text(limits.min_free)} of its disk (--min-free). {advice}"
        )


def _refuse_changes(plan: BuildPlan) -> None:
    """The owner's own build may change these without --overwrite, but they may be another's."""
    new = plan.corpus.record
    if old := read_corpus_name(plan.layout, new.name, new.words_id):
        known = {name: (table, old.corrected.get(name)) for name, table in old.labels.items()}
        changed = [
            name for name, table in new.labels.items() if table not in known.get(name, [table])
        ]
        if (old.word_table, old.sentence_table) != (new.word_table, new.sentence_table):
            changed.append("splits, documents or spacing")
        if changed:
            raise ConflictError(
                f"The store holds a corpus named {new.name} already, with other {listed(changed)}. "
                "A request cannot replace those. Give a new --corpus-name."
            )
    for request, _ in plan.entries.values():
        if name := read_entry_name(plan.layout, request.name):
            meta, asked = request.options.meta or {}, request.options.format
            changed = [
                f"--meta {key}" for key in meta if name.meta.get(key, meta[key]) != meta[key]
            ]
            formats = {layer.generation.format for layer in name.layers.values()}
            if changed := changed + ["--format"] * bool(asked and formats - {asked}):
                raise ConflictError(
                    f"The store holds {name} already, with another {listed(changed)}. A request "
                    "cannot change that. Leave it out."
                )
