"""The routes of /v1: the catalogue, tables, results, and a layer's rows as bytes or as Zarr."""

import mmap
import pathlib
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Annotated, Any, Literal

import anyio
import numpy as np
import pyarrow as pa
from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request, Response
from fastapi.responses import FileResponse, StreamingResponse

from featstore.errors import StoreError
from featstore.fingerprints import ID
from featstore.remote import routes
from featstore.remote.http import HEALTH
from featstore.rows import as_indices, part_numbers, rows_of_part, rows_within
from featstore.service.store import ServedStore
from featstore.storage.chunks import ARRAY, Stored
from featstore.storage.names import all_entry_names
from featstore.storage.options import with_meta
from featstore.storage.parts import Parts
from featstore.storage.paths import StorePath
from featstore.storage.records import Generation, crc32c
from featstore.storage.results import has_result, load_file
from featstore.store import describe, layer_records

BYTES = "application/octet-stream"
MOST_WORDS = 10_000
ZARR_CHUNK_BYTES = 1 << 20

_FRAGMENT_BYTES = 1 << 20
"""Sent one at a time, so that no copy of a whole body waits in a buffer for a slow client."""


def unchanged(request: Request, tag: str) -> Response | None:
    known = request.headers.get("if-none-match", "").split(",")
    if any(routes.is_etag(each, tag) for each in known):
        return Response(status_code=304, headers={"ETag": f'"{tag}"'})
    return None


def checked(data: Any, tag: str, media_type: str = BYTES) -> Response:
    """`data` is bytes, or an array of them."""
    view = memoryview(data)

    async def fragments() -> AsyncIterator[memoryview]:
        for start in range(0, len(view), _FRAGMENT_BYTES):
            yield view[start : start + _FRAGMENT_BYTES]

    return StreamingResponse(fragments(), 200, _headers(len(view), crc32c(data), tag), media_type)


def checked_file(path: StorePath, checksum: int, tag: str) -> Response:
    if not isinstance(path, pathlib.Path):
        data = path.read_bytes()
        return Response(data, 200, _headers(len(data), checksum, tag), BYTES)
    return FileResponse(path, 200, _headers(path.stat().st_size, checksum, tag), BYTES)


def _headers(size: int, checksum: int, tag: str) -> dict[str, str]:
    return {"Content-Length": str(size), "ETag": f'"{tag}"', routes.CHECKSUM: f"{checksum:08x}"}


router = APIRouter()


async def _served(request: Request) -> ServedStore:
    served: ServedStore = request.app.state.served
    return served


StoreParameter = Annotated[ServedStore, Depends(_served)]
Id = Annotated[str, Path(pattern=f"^{ID}$")]


@router.get(f"/{HEALTH}")
async def health() -> dict[str, str]:
    """Needs no token."""
    return {"status": "ok", "version": version("featstore")}


@router.get("/v1/catalog")
def catalog(store: StoreParameter) -> list[dict[str, Any]]:
    """A row per model, corpus and layer, as `featstore ls --json` has them, with `links`."""
    rows = []
    for name in all_entry_names(store.layout):
        for row in layer_records(name):
            links = {"entry": f"/v1/entries/{name.key}"}
            if row["layer"] in name.layers:
                base = routes.layer(name, row["layer"])
                links |= {"words": f"{links['entry']}/words", "rows": f"/{base}/rows"}
                links |= {"zarr": f"/{base}/{routes.ZARR}"}
            rows.append(with_meta({"links": links}, row))
    return rows


@router.get("/v1/entries/{key}")
def entry(store: StoreParameter, key: Id) -> dict[str, Any]:
    """As `featstore info --json`. Its paths are routes."""
    return describe(store.layout, store.name(key))


@router.get("/v1/entries/{key}/words")
def words(
    store: StoreParameter,
    key: Id,
    start: Annotated[int, Query(ge=0)] = 0,
    stop: Annotated[int | None, Query(ge=0, description="Default: 1,000 rows on.")] = None,
) -> list[dict[str, Any]]:
    """What each row is, with its split, sentence and labels."""
    opened = store.entry(key)
    rows = opened.table.rows[start : start + 1000 if stop is None else stop]
    if len(rows) > MOST_WORDS or (stop is not None and stop < start):
        raise HTTPException(400, f"Ask for 0 to {MOST_WORDS:,} words, or for the tables.")
    names = opened.table.shown_columns
    return pa.table({name: opened.column(name, rows) for name in names}).to_pylist()  # type: ignore[no-any-return]


@router.get("/v1/tables/{owner}/{name}.parquet", response_class=Response)
def table(
    store: StoreParameter,
    request: Request,
    owner: Id,
    name: Annotated[str, Path(pattern=f"^[a-z]{{1,20}}-{ID}$")],
) -> Response:
    """A whole table of a corpus or of an entry."""
    layout = store.layout
    is_shared = name.partition("-")[0] in ("words", "sentences", "label")
    folder = layout.corpus(owner) if is_shared else layout.entry(owner)
    stored = layout.table(folder, name)
    if not (stored.path.exists() or stored.record_path.exists()):
        raise HTTPException(404, "There is no such table. Its entry may have been replaced.")
    checksum = stored.checksum()
    tag = routes.file_tag(stored.path, f"{checksum:08x}")
    return unchanged(request, tag) or checked_file(stored.path, checksum, tag)


@router.get(f"/{routes.NAMES}")
def names(store: StoreParameter, request: Request) -> Response:
    """All names and plans, by their path in the store format. A damaged one is null."""
    return _listed(request, *store.names())


@router.get(f"/{routes.RESULTS}")
def results(store: StoreParameter, request: Request) -> Response:
    """The record of each stored result, by its path in the store format."""
    return _listed(request, *store.results())


@router.get(f"/{routes.RESULTS}/{{id}}/{{file}}", response_class=Response)
def result_file(
    store: StoreParameter,
    request: Request,
    id: Id,
    file: Literal["predictions.parquet", "weights.safetensors"],
) -> Response:
    if not has_result(store.layout, id):
        raise HTTPException(404, "There is no such result.")
    data = load_file(store.layout, id, file)
    tag = routes.file_tag(store.layout.results / id / file, f"{crc32c(data):08x}")
    return unchanged(request, tag) or checked(data, tag)


def _listed(request: Request, body: bytes, tag: str) -> Response:
    return unchanged(request, tag) or checked(body, tag, "application/json")


# The addresses of a layer hold its version, so a reader never mixes rows of two builds.
layer_router = APIRouter(prefix="/v1/entries/{key}/layers/{layer}/{version}")


@dataclass
class _LayerAddress:
    store: ServedStore
    key: str
    layer: int
    version: str

    def parts(self) -> Parts:
        name = self.store.find(self.key)
        layer = name.layers.get(self.layer) if name else None
        # Never 404, which zarr would take for a chunk of fill values.
        if not (name and layer and layer.version == self.version):
            raise HTTPException(410, "This layer was removed or replaced. See the catalogue.")
        return self.store.layout.parts(name, self.layer)

    def fill(self, parts: Parts, rows: range, values: Stored) -> None:
        try:
            if rows:
                parts.fill(as_indices(rows), values)
        except StoreError:
            self.parts()  # It may be gone, and not damaged.
            raise
        self.parts()  # A repair may have put other values there meanwhile.


async def _layer_address(
    store: StoreParameter,
    key: Id,
    layer: Annotated[int, Path(ge=0)],
    version: Annotated[str, Path(pattern=f"^{ID}-{ID}$")],
) -> _LayerAddress:
    return _LayerAddress(store, key, layer, version)


LayerParameter = Annotated[_LayerAddress, Depends(_layer_address)]


@layer_router.get("/rows", response_class=Response)
async def rows(
    address: LayerParameter,
    request: Request,
    start: Annotated[int, Query(ge=0)],
    stop: Annotated[int, Query(ge=0)],
) -> Response:
    """Rows start to stop - 1: little-endian, in the catalogue's dtype, at most 16 MiB."""

    def answer() -> Response:
        parts = address.parts()
        generation, span = parts.generation, range(start, stop)
        if not start <= stop <= generation.rows:
            raise HTTPException(400, f"Keep to 0 <= start <= stop <= {generation.rows}.")
        if len(span) > (most := routes.MOST_ROW_BYTES // generation.row_bytes):
            raise HTTPException(400, f"Ask for at most {most} rows of this layer at a time.")
        tag = routes.rows_tag(address.version, span)
        if known := unchanged(request, tag):
            return known
        memory = _fresh_memory(len(span) * generation.row_bytes)
        values = np.ndarray((len(span), generation.width), generation.stored_dtype, memory)
        address.fill(parts, span, values)
        return checked(values.view(np.uint8).ravel(), tag)

    return await anyio.to_thread.run_sync(answer, limiter=address.store.reads)


@layer_router.get(f"/{routes.ZARR}/zarr.json")
def zarr_group(address: LayerParameter) -> dict[str, Any]:
    """A group with one array. Its metadata is consolidated, as HTTP cannot list a folder."""
    listed = {"kind": "inline", "must_understand": False, "metadata": {ARRAY: zarr_array(address)}}
    return {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": {},
        "consolidated_metadata": listed,
    }


@layer_router.get(f"/{routes.ZARR}/{ARRAY}/zarr.json")
def zarr_array(address: LayerParameter) -> dict[str, Any]:
    generation = address.parts().generation
    chunk = [_chunk_rows(generation), generation.width]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [generation.rows, generation.width],
        "data_type": _zarr_dtype(generation).name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": "NaN",
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
        "dimension_names": ["word", f"unit_{generation.width}"],
        "attributes": {},
    }


@layer_router.get(f"/{routes.ZARR}/{ARRAY}/c/{{chunk}}/0", response_class=Response)
async def zarr_chunk(address: LayerParameter, chunk: Annotated[int, Path(ge=0)]) -> Response:
    def answer() -> Response:
        parts = address.parts()
        generation, step = parts.generation, _chunk_rows(parts.generation)
        if chunk not in part_numbers(generation.rows, step):
            raise HTTPException(400, "This chunk lies past the array's end.")
        span = rows_of_part(chunk, generation.rows, step)
        values = np.full((step, generation.width), np.nan, _zarr_dtype(generation))
        address.fill(parts, span, values[: len(span)])
        data = (values * generation.scale if generation.scale != 1 else values).tobytes()
        return checked(data + crc32c(data).to_bytes(4, "little"), f"{address.version}-c{chunk}")

    return await anyio.to_thread.run_sync(answer, limiter=address.store.reads)


def _zarr_dtype(generation: Generation) -> np.dtype[np.floating]:
    return generation.stored_dtype if generation.scale == 1 else np.dtype("<f4")


def _chunk_rows(generation: Generation) -> int:
    return min(rows_within(ZARR_CHUNK_BYTES, generation.row_bytes), generation.part_rows)


def _fresh_memory(size: int) -> mmap.mmap:
    """It goes back to the system with its answer. malloc's would fragment, and the process grow."""
    memory = mmap.mmap(-1, size or 1, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # Only Linux has it.
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory
