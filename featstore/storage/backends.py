"""What a file format must do for the store, and the formats that do it."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from featstore.errors import StoreError
from featstore.storage.geometry import Generation
from featstore.storage.places import StorePath

ARRAY = "activations"

Stored = NDArray[np.floating]
ReadRows = Callable[[int, Stored], object]
"""Fills a contiguous array with whole chunks, from a row on that begins one."""


class Backend(Protocol):
    """Moves one generation's bytes. Checking them is the reader's job."""

    @property
    def public_path(self) -> StorePath:
        """What plain h5py or zarr opens to see the whole layer."""

    def part_path(self, part: int) -> StorePath: ...

    def create(self) -> None:
        """Write, or restore, whatever the format needs beside the parts."""

    def encode_part(self, values: Stored) -> bytes:
        """The content of a part's file."""

    def finish(self) -> None:
        """Write, or restore, what needs all the parts."""

    def damaged_metadata(self) -> StorePath | None:
        """A file of a finished layer that `create` or `finish` would have to restore."""

    def open_part(self, part: int) -> AbstractContextManager[ReadRows]:
        """Rows count within the part."""


def open_backend(folder: StorePath, generation: Generation) -> Backend:
    # Imported here, so that a store of one format never loads the other's library.
    if generation.format == "hdf5":
        if not isinstance(folder, Path):
            raise StoreError(
                f"{folder} is HDF5, and a bucket is read as Zarr. Download the store, and bring it "
                "to a bucket with featstore copy."
            )
        from featstore.storage.hdf5 import Hdf5Backend

        return Hdf5Backend(folder, generation)
    if generation.format == "zarr":
        from featstore.storage.zarr import ZarrBackend

        return ZarrBackend(folder, generation)
    raise StoreError(f"{folder} is stored as {generation.format!r}. Upgrade featstore to read it.")
