"""What the cache holds, and filling and clearing it. Only filling asks a store."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from featstore import progress
from featstore.errors import DamageError, NotFoundError, SettingError, StoreError, UnreachableError
from featstore.remote import routes
from featstore.remote.blocks import block_rows, blocks_folder
from featstore.remote.bucket import BucketLayout
from featstore.remote.cache import Cache, listing_path, saved_listing, size_of
from featstore.remote.client import ServiceLayout
from featstore.remote.http import AT_ONCE
from featstore.remote.retrying import is_down
from featstore.storage.entry import OpenEntry
from featstore.storage.layout import Layout
from featstore.storage.names import EntryChoice, matching_names
from featstore.storage.paths import in_parallel
from featstore.storage.records import EntryName, Layer, Record, entry_name_from
from featstore.storage.results import FILES, load_file, results_of
from featstore.wording import size_text

log = logging.getLogger(__name__)


class Choice(NamedTuple):
    layout: ServiceLayout | BucketLayout | None
    """None for every store."""
    entries: EntryChoice
    layers: list[int] | None

    def takes(self, name: EntryName, layer: int) -> bool:
        return self.entries.takes(name) and layer in (self.layers or [layer])


def cached(layout: Layout) -> ServiceLayout | BucketLayout:
    if not isinstance(layout, ServiceLayout | BucketLayout):
        raise SettingError(
            "Only services and buckets are cached. Give one, as in --store http://host:8750."
        )
    return layout


def contents(choice: Choice) -> Record:
    cache = Cache.here()
    layers = [
        {"store": service, **name.parts}
        | {"layer": number, "blocks": -(-layer.generation.rows // block_rows(layer.generation))}
        | {"cached_blocks": blocks, "bytes": size_of(folder)}
        for service, name, number, layer in _known_layers(cache, choice)
        if (blocks := len(list((folder := blocks_folder(cache, service, layer)).glob("*.h5"))))
    ]
    held = sum(map(size_of, cache.services()))
    return {"path": str(cache.root), "bytes": held, "limit": cache.limit, "layers": layers}


def clear(choice: Choice) -> int:
    cache = Cache.here()
    if choice[1:] == (EntryChoice(), None):
        return cache.remove(_services(cache, choice))
    known = _known_layers(cache, choice)
    if not (folders := [blocks_folder(cache, store, layer) for store, *_, layer in known]):
        raise NotFoundError("The cache knows no such layer. featstore cache lists what it holds.")
    return cache.remove(folders)


def fill(choice: Choice) -> None:
    layout, cache = choice.layout, Cache.here()
    assert layout is not None
    layout.require()
    names = matching_names(layout, choice.entries)
    if is_down(str(layout)):
        raise UnreachableError(f"Nothing can be fetched while {layout} does not answer.")
    if not (entries := [OpenEntry(layout, name) for name in names if name.entry]):
        raise NotFoundError(f"{layout} has no such entry that is finished. See featstore ls.")
    readers = {
        entry.layer(number).version: layout.reader(entry.name, number, entry.tables)
        for entry in entries
        for number in choice.layers or entry.layers
    }.values()
    if (size := sum(reader.size for reader in readers)) > 0.9 * cache.limit:
        raise StoreError(
            f"These layers take {size_text(size)}, and the cache holds {size_text(cache.limit)}. "
            "Choose fewer with --model, --corpus and --layers, or raise $FEATSTORE_CACHE_SIZE."
        )
    for entry in entries:
        for table in entry.tables():
            table.keep()
        # Those of a bucket are read where they lie.
        for record in results_of(layout, entry.id).values() if layout.service else ():
            for file in FILES:
                try:
                    load_file(layout, record["id"], file)
                except DamageError as error:
                    log.warning("Left out: %s", error)
    with progress.track("Fetching", size, "bytes") as bar:
        blocks = [(reader, block) for reader in readers for block in reader.blocks]
        # Those that are here come first, or they could be evicted to make room for the rest.
        blocks.sort(key=lambda each: not each[0].block_path(cache, each[1]).exists())
        in_parallel(lambda each: bar.advance(each[0].keep(each[1])), blocks, AT_ONCE)


def _services(cache: Cache, choice: Choice) -> list[Path]:
    return [cache.of(str(choice.layout))] if choice.layout else cache.services()


def _known_layers(cache: Cache, choice: Choice) -> Iterator[tuple[str, EntryName, int, Layer]]:
    """As of the last contact with each service."""
    for folder in _services(cache, choice):
        if not (saved := saved_listing(listing_path(folder, routes.NAMES))):
            continue
        service, records = saved["service"], saved["records"]
        names = [entry_name_from(r) for p, r in records.items() if r and "/entries/" in p]
        for name in sorted(names, key=str):
            for number, layer in name.layers.items():
                if choice.takes(name, number):
                    yield service, name, number, layer
