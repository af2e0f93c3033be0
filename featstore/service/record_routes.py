"""Routes for the catalogue, tables and results."""

from importlib.metadata import version
from typing import Annotated, Any, Literal

import pyarrow as pa
from fastapi import APIRouter, HTTPException, Path, Query, Request, Response

from featstore.fingerprints import ID
from featstore.meta import with_meta
from featstore.reading.catalog import describe, layer_records
from featstore.remote import routes
from featstore.service.answers import checked, checked_file, unchanged
from featstore.service.guard import HEALTH
from featstore.service.listings import Listing
from featstore.service.served import Id, ServedStore
from featstore.storage.names import all_entry_names
from featstore.storage.records import crc32c
from featstore.storage.results import has_result, load_file

MOST_WORDS = 10_000

router = APIRouter()


@router.get(HEALTH)
async def health() -> dict[str, str]:
    """Needs no token."""
    return {"status": "ok", "version": version("featstore")}


@router.get("/v1/catalog")
def catalog(store: ServedStore) -> list[dict[str, Any]]:
    """A row per model, corpus and layer, as `featstore ls --json` has them, with `links`."""
    rows = []
    for name in all_entry_names(store.layout):
        layers = name.entry.layers if name.entry else {}
        for row in layer_records(name):
            links = {"entry": f"/v1/entries/{routes.entry_key(name)}"}
            if layer := layers.get(row["layer"]):
                base = routes.layer(name, row["layer"], layer)
                links |= {"words": f"{links['entry']}/words", "rows": f"/{base}/rows"}
                links |= {"zarr": f"/{base}/{routes.ZARR}"}
            rows.append(with_meta({"links": links}, row))
    return rows


@router.get("/v1/entries/{key}")
def entry(store: ServedStore, key: Id) -> dict[str, Any]:
    """As `featstore info --json`. Its paths are routes."""
    return describe(store.layout, store.name(key))


@router.get("/v1/entries/{key}/words")
def words(
    store: ServedStore,
    key: Id,
    start: Annotated[int, Query(ge=0)] = 0,
    stop: Annotated[int | None, Query(ge=0, description="Default: 1,000 rows on.")] = None,
) -> list[dict[str, Any]]:
    """Each row's split, sentence, position, form and labels."""
    opened = store.entry(key)
    rows = opened.corpus.rows[start : start + 1000 if stop is None else stop]
    if len(rows) > MOST_WORDS or (stop is not None and stop < start):
        raise HTTPException(400, f"Ask for 0 to {MOST_WORDS:,} words, or for the tables.")
    names = opened.corpus.shown_columns
    return pa.table({name: opened.column(name, rows) for name in names}).to_pylist()  # type: ignore[no-any-return]


@router.get("/v1/tables/{owner}/{name}.parquet", response_class=Response)
def table(
    store: ServedStore,
    request: Request,
    owner: Id,
    name: Annotated[str, Path(pattern=f"^[a-z]{{1,20}}-{ID}$")],
) -> Response:
    """A whole table of words, sentences, labels or vocabulary ids."""
    layout = store.layout
    folder = layout.entry(owner) if name.startswith("vocabulary") else layout.corpus(owner)
    stored = layout.table(folder, name)
    if not (stored.path.exists() or stored.record_path.exists()):
        raise HTTPException(404, "There is no such table. Its entry may have been replaced.")
    checksum = stored.checksum()
    tag = routes.file_tag(stored.path, f"{checksum:08x}")
    return unchanged(request, tag) or checked_file(stored.path, checksum, tag)


@router.get(f"/{routes.NAMES}")
def names(store: ServedStore, request: Request) -> Response:
    """All names and plans, by their path in the store format. A damaged one is null."""
    return _listed(request, store.listings.names())


@router.get(f"/{routes.RESULTS}")
def results(store: ServedStore, request: Request) -> Response:
    """The record of each stored result, by its path in the store format."""
    return _listed(request, store.listings.results())


@router.get(f"/{routes.RESULTS}/{{id}}/{{file}}", response_class=Response)
def result_file(
    store: ServedStore,
    request: Request,
    id: Id,
    file: Literal["predictions.parquet", "weights.safetensors"],
) -> Response:
    if not has_result(store.layout, id):
        raise HTTPException(404, "There is no such result.")
    data = load_file(store.layout, id, file)
    tag = routes.file_tag(store.layout.results / id / file, f"{crc32c(data):08x}")
    return unchanged(request, tag) or checked(data, tag)


def _listed(request: Request, listing: Listing) -> Response:
    return unchanged(request, listing.tag) or checked(*listing, "application/json")
