"""A lock in a bucket: an object that its holder rewrites, and others replace once it is stale.

Every step is a conditional write, so of two that try, one fails. No two clocks are compared.
"""

import os
import random
import threading
import time
from contextlib import suppress

from featstore.errors import ConflictError, StoreError
from featstore.fingerprints import random_id
from featstore.storage.paths import Bucket, BucketPath

SECONDS = 30.0
"""After so long without a renewal, its holder counts as dead."""

_FREE = b"free"
_LONGEST_POLL = 2.0

_held: set["Lease"] = set()
_vetted: set[Bucket] = set()


class Lease:
    def __init__(self, path: BucketPath) -> None:
        self.path, self.process = path, os.getpid()
        self._etag: str | None = None
        self._renewed = 0.0
        self._renewing, self._ended = threading.Lock(), threading.Event()

    def acquire(self, *, blocking: bool = True) -> bool:
        pause = 0.05
        while not self._take():
            if not blocking:
                return False
            time.sleep(pause * random.uniform(0.5, 1.5))
            pause = min(1.5 * pause, _LONGEST_POLL)
        _held.add(self)
        threading.Thread(target=self._keep, daemon=True).start()
        return True

    def release(self) -> None:
        _held.discard(self)
        self._ended.set()
        with self._renewing, suppress(StoreError):  # Then it runs out.
            if self._etag:
                self.path.bucket.put(self.path.key, _FREE, self._etag)
            self._etag = None

    def require(self) -> None:
        """Raises unless nobody else can take it for a good while yet."""
        if time.time() - self._renewed > SECONDS / 2:
            self._renew()
        if self._etag is None and not self._ended.is_set():
            raise ConflictError(
                f"Another process took {self.path} over, as this one was silent for {SECONDS:g} s. "
                "This one stops, and nothing is lost. Run it again when the other has ended."
            )

    def _take(self) -> bool:
        there = self.path.bucket.get(self.path.key)
        if there and there.data != _FREE and there.age <= SECONDS:
            return False
        if not self._write(there.etag if there else None):
            return False
        self._require_conditions()
        return True

    def _write(self, replacing: str | None) -> bool:
        # The time of day, because the monotonic clock stands still while a laptop sleeps.
        asked = time.time()
        self._etag = self.path.bucket.put(self.path.key, random_id().encode(), replacing)
        self._renewed = asked
        return self._etag is not None

    def _renew(self) -> None:
        with self._renewing:
            if self._etag:
                self._write(self._etag)

    def _keep(self) -> None:
        while not self._ended.wait(SECONDS / 6):
            with suppress(StoreError):  # The next write reports it.
                self._renew()

    def _require_conditions(self) -> None:
        """Some servers take a condition and ignore it."""
        bucket, wrong = self.path.bucket, (None, f'"{"0" * 32}"')
        if bucket not in _vetted and any(bucket.put(self.path.key, _FREE, tag) for tag in wrong):
            raise StoreError(
                f"{bucket} ignores conditional writes, which keep two writers apart. Upgrade the "
                "server, or build into a folder and upload that with its own tools."
            )
        _vetted.add(bucket)


def require_held(bucket: Bucket) -> None:
    for lease in list(_held):
        if (lease.path.bucket, lease.process) == (bucket, os.getpid()):
            lease.require()
