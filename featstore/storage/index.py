"""Says which names or results point at an id, so that a write need not read them all.

It holds nothing that they do not, and counts only while their folder has had no other change.
"""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from featstore.errors import DamageError
from featstore.storage.layout import Layout
from featstore.storage.paths import StorePath
from featstore.storage.records import read_record, write_record

_COARSEST_CLOCK = 2 * 10**9


class Index:
    """Of the items in one folder. Whoever changes it holds the names lock.

    A bucket has none, as nothing there tells that a folder has changed. A failure to write it
    only leaves it out of date, so a full disk stops no removal.
    """

    def __init__(self, layout: Layout, folder: StorePath) -> None:
        self._folder, self._home = folder, layout.root / "index" / folder.name
        self._is_kept = isinstance(folder, Path) and not layout.service

    def items(self, target: str) -> list[str] | None:
        """Perhaps with some that point there no longer. None if it cannot tell."""
        with suppress(DamageError, OSError):
            if self._is_current() and (record := read_record(self._path(target))):
                return list(record["items"]) if record.get("target") == target else None
        return None

    @contextmanager
    def changing(
        self, changed: Collection[str], before: Collection[str], after: Collection[str]
    ) -> Iterator[None]:
        """Around a change of these items, with the ids that they point at before and after it."""
        known = {target: self.items(target) for target in {*before, *after}}
        is_whole = self._is_current() and None not in known.values()
        with suppress(OSError):  # For a kill: not every change shows in the folder's times.
            self._stamp(is_whole=False)
        yield
        with suppress(OSError):
            for target, items in known.items() if is_whole else ():
                others = set(items or ()).difference(changed)
                self._write(target, others.union(changed if target in after else ()), items)
            self._stamp(is_whole)

    def begin(self, target: str) -> None:
        """For an id that has no data yet. What it lists of any other is taken to be lost."""
        with suppress(OSError):
            if self._is_current() and not self._path(target).exists():
                self._write(target, (), None)

    def forget(self, target: str) -> None:
        with suppress(OSError):
            if self._is_kept:
                self._path(target).unlink()

    def rebuild(self, targets: Mapping[str, Collection[str]], also: Collection[str] = ()) -> None:
        """From what every item points at. `also` has ids that are listed even if none does."""
        items = defaultdict[str, set[str]](set, {target: set() for target in also})
        for item, own in targets.items():
            for target in own:
                items[target].add(item)
        with suppress(OSError):
            for target, found in items.items() if self._is_kept else ():
                known = None
                with suppress(DamageError):
                    known = read_record(self._path(target))
                if known != {"target": target, "items": sorted(found)}:
                    self._write(target, found, None)
            self._stamp(is_whole=True)

    def _write(self, target: str, items: Collection[str], known: list[str] | None) -> None:
        if known != sorted(items):
            write_record(self._path(target), {"target": target, "items": sorted(items)})

    def _path(self, target: str) -> StorePath:
        return self._home / f"{target}.json"

    def _is_current(self) -> bool:
        with suppress(OSError):
            if self._is_kept:
                return (
                    not self._folder.exists() or self._path("state").read_bytes() == self._state()
                )
        return False

    def _state(self) -> bytes:
        """A backup that is restored brings back its time of modification, but not of change."""
        status = os.stat(str(self._folder))  # noqa: PTH116
        return f"[{status.st_ino}, {status.st_mtime_ns}, {status.st_ctime_ns}]".encode()

    def _stamp(self, is_whole: bool) -> None:
        if not self._is_kept:
            return
        self._path("state").unlink(missing_ok=True)
        if not is_whole:
            return
        # Or a change within the same tick of the clock would go unseen. Only its owner may.
        with suppress(PermissionError):
            os.utime(str(self._folder), ns=(then := time.time_ns() - _COARSEST_CLOCK, then))
        self._path("state").write_bytes(self._state())
