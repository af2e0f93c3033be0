"""A worker's share of a build: it adds parts, while the build that sent it holds the entry."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from featstore.errors import StoreError
from featstore.rows import Vectors
from featstore.storage.layer_writer import LayerWriter, Narrow
from featstore.storage.layout import Layout
from featstore.storage.places import StorePath

_SECONDS_BETWEEN_LOOKS = 0.1


def run_path(layout: Layout, entry_id: str) -> StorePath:
    """It names the run whose workers may write. The next build removes it."""
    return layout.entry(entry_id) / "run"


@dataclass(frozen=True)
class SharedWriter:
    layout: Layout
    entry_id: str
    run: str
    layers: Mapping[int, LayerWriter]

    def check(self) -> None:
        """That this is the very store, and not a copy under the same path, and can be written."""
        self._require_current()
        self.write(0, {}, np.asarray)

    def lacking(self, part: int, layers: Iterable[int]) -> list[int]:
        """A task that is run twice finds none the second time."""
        for layer in layers:
            self.layers[layer].catch_up()
        return [layer for layer in layers if not self.layers[layer].has(part)]

    def await_dtypes(self, seconds: float) -> bool:
        """Which the first part decides, as it does in one process. False if they did not come."""
        deadline = time.monotonic() + seconds
        for writer in self.layers.values():
            while writer.is_undecided:
                if time.monotonic() > deadline:
                    return False
                time.sleep(_SECONDS_BETWEEN_LOOKS)
                self._require_current()
                writer.catch_up()
        return True

    def write(self, part: int, values: Mapping[int, Vectors], narrow: Narrow) -> None:
        # A worker that was given up for dead may still be at work on the same part.
        with self.layout.part_lock(self.entry_id, part):
            self._require_current()
            for layer in self.lacking(part, values):
                self.layers[layer].write(part, values[layer], narrow)

    def _require_current(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            if run_path(self.layout, self.entry_id).read_bytes() == self.run.encode():
                return
        raise StoreError(
            f"It does not see this build in {self.layout}. Put the store on a file system that "
            "every worker has under the same path, or in a bucket."
        )
