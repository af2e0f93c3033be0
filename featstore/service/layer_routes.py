"""Routes for a layer's values: rows as raw bytes, and the same as a Zarr v3 array.

Their addresses hold the layer's version, so a reader never mixes rows of two builds.
"""

import mmap
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import anyio
import numpy as np
from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request, Response

from featstore.errors import StoreError
from featstore.fingerprints import ID
from featstore.remote import routes
from featstore.rows import as_indices
from featstore.service.answers import checked, unchanged
from featstore.service.served import Id, ServedStore
from featstore.storage.backends import ARRAY, Stored
from featstore.storage.geometry import Generation, part_numbers, rows_of_part, rows_within
from featstore.storage.parts import Parts
from featstore.storage.records import crc32c

ZARR_CHUNK_BYTES = 1 << 20

router = APIRouter(prefix="/v1/entries/{key}/layers/{layer}/{version}")


@dataclass
class _Asked:
    store: ServedStore
    key: str
    layer: int
    version: str

    def parts(self) -> Parts:
        name = self.store.find(self.key)
        layer = name.entry.layers.get(self.layer) if name and name.entry else None
        # Never 404, which zarr would take for a chunk of fill values.
        if not (name and name.entry and layer and routes.layer_version(layer) == self.version):
            raise HTTPException(410, "This layer was removed or replaced. See the catalogue.")
        return self.store.layout.parts(name.entry.id, self.layer, layer.generation)

    def fill(self, parts: Parts, rows: range, values: Stored) -> None:
        try:
            if rows:
                parts.fill(as_indices(rows), values)
        except StoreError:
            self.parts()  # It may be gone, and not damaged.
            raise
        self.parts()  # A repair may have put other values there meanwhile.


async def _asked(
    store: ServedStore,
    key: Id,
    layer: Annotated[int, Path(ge=0)],
    version: Annotated[str, Path(pattern=f"^{ID}-{ID}$")],
) -> _Asked:
    return _Asked(store, key, layer, version)


Asked = Annotated[_Asked, Depends(_asked)]


@router.get("/rows", response_class=Response)
async def rows(
    asked: Asked,
    request: Request,
    start: Annotated[int, Query(ge=0)],
    stop: Annotated[int, Query(ge=0)],
) -> Response:
    """Rows start to stop - 1: little-endian, in the catalogue's dtype, at most 16 MiB."""

    def answer() -> Response:
        parts = asked.parts()
        generation, span = parts.generation, range(start, stop)
        if not start <= stop <= generation.rows:
            raise HTTPException(400, f"Keep to 0 <= start <= stop <= {generation.rows}.")
        if len(span) > (most := routes.MOST_ROW_BYTES // generation.row_bytes):
            raise HTTPException(400, f"Ask for at most {most} rows of this layer at a time.")
        tag = routes.rows_tag(asked.version, span)
        if known := unchanged(request, tag):
            return known
        memory = _fresh_memory(len(span) * generation.row_bytes)
        values = np.ndarray((len(span), generation.width), generation.stored_dtype, memory)
        asked.fill(parts, span, values)
        return checked(values.view(np.uint8).ravel(), tag)

    return await anyio.to_thread.run_sync(answer, limiter=asked.store.reads)


@router.get(f"/{routes.ZARR}/zarr.json")
def zarr_group(asked: Asked) -> dict[str, Any]:
    """A group with one array. Its metadata is consolidated, as HTTP cannot list a folder."""
    listed = {"kind": "inline", "must_understand": False, "metadata": {ARRAY: zarr_array(asked)}}
    return {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": {},
        "consolidated_metadata": listed,
    }


@router.get(f"/{routes.ZARR}/{ARRAY}/zarr.json")
def zarr_array(asked: Asked) -> dict[str, Any]:
    generation = asked.parts().generation
    chunk = [_chunk_rows(generation), generation.width]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [generation.rows, generation.width],
        "data_type": generation.dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": "NaN",
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
        "dimension_names": ["word", f"unit_{generation.width}"],
        "attributes": {},
    }


@router.get(f"/{routes.ZARR}/{ARRAY}/c/{{chunk}}/0", response_class=Response)
async def zarr_chunk(asked: Asked, chunk: Annotated[int, Path(ge=0)]) -> Response:
    def answer() -> Response:
        parts = asked.parts()
        generation, step = parts.generation, _chunk_rows(parts.generation)
        if chunk not in part_numbers(generation.rows, step):
            raise HTTPException(400, "This chunk lies past the array's end.")
        span = rows_of_part(chunk, generation.rows, step)
        values = np.full((step, generation.width), np.nan, generation.stored_dtype)
        asked.fill(parts, span, values[: len(span)])
        data = values.tobytes()
        return checked(data + crc32c(data).to_bytes(4, "little"), f"{asked.version}-c{chunk}")

    return await anyio.to_thread.run_sync(answer, limiter=asked.store.reads)


def _chunk_rows(generation: Generation) -> int:
    return min(rows_within(ZARR_CHUNK_BYTES, generation.row_bytes), generation.part_rows)


def _fresh_memory(size: int) -> mmap.mmap:
    """It goes back to the system with its answer. malloc's would fragment, and the process grow."""
    memory = mmap.mmap(-1, size or 1, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # Only Linux has it.
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory
