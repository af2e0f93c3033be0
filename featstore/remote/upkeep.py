"""What the cache holds, and filling and clearing it. Only filling asks a service."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from featstore import progress
from featstore.errors import DamageError, NotFoundError, SettingError, StoreError, UnreachableError
from featstore.reading.catalog import matching_names
from featstore.reading.entry import OpenEntry
from featstore.remote import routes
from featstore.remote.blocks import RemoteLayer, in_parallel
from featstore.remote.cache import Cache, size_of
from featstore.remote.connection import is_down
from featstore.remote.hosts import service_address
from featstore.remote.layout import RemoteLayout
from featstore.remote.listings import listing_path, saved_listing
from featstore.storage.layout import Layout
from featstore.storage.names import EntryName, entry_name_from
from featstore.storage.records import Record
from featstore.storage.results import FILES, load_file, results_of
from featstore.wording import size_text

log = logging.getLogger(__name__)


class Choice(NamedTuple):
    store: str | None
    model: str | None
    corpus: str | None
    layers: list[int] | None

    def takes(self, name: EntryName, layer: int) -> bool:
        is_entry = self.model in (None, name.model) and self.corpus in (None, name.corpus)
        return is_entry and layer in (self.layers or [layer])


def contents(choice: Choice) -> Record:
    cache = Cache.here()
    layers = [
        {"store": service, "model": name.model, "corpus": name.corpus, "layer": number}
        | {"blocks": len(reader.blocks), "cached_blocks": blocks, "bytes": size_of(folder)}
        for service, name, number, reader in _known_layers(cache, choice)
        if (blocks := len(list((folder := reader.folder(cache)).glob("*.h5"))))
    ]
    held = sum(map(size_of, cache.services()))
    return {"path": str(cache.root), "bytes": held, "limit": cache.limit, "layers": layers}


def clear(choice: Choice) -> int:
    cache = Cache.here()
    if choice[1:] == (None, None, None):
        return cache.remove(_services(cache, choice))
    if not (folders := [reader.folder(cache) for *_, reader in _known_layers(cache, choice)]):
        raise NotFoundError("The cache knows no such layer. featstore cache lists what it holds.")
    return cache.remove(folders)


def fill(choice: Choice) -> Choice:
    """Returns the choice with its service named."""
    layout, cache = Layout.at(choice.store), Cache.here()
    if not isinstance(layout, RemoteLayout):
        raise _needs_address()
    names = matching_names(layout, choice.model, choice.corpus)
    if is_down(layout.service):
        raise UnreachableError(f"Nothing can be fetched while {layout} does not answer.")
    if not (entries := [OpenEntry(layout, name) for name in names if name.entry]):
        raise NotFoundError(f"{layout} has no such entry that is finished. See featstore ls.")
    readers = {
        routes.layer_version(entry.layer(number)): layout.reader(entry, number)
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
            table.verify()
        for record in results_of(layout, entry.id).values():
            for file in FILES:
                try:
                    load_file(layout, record["id"], file)
                except DamageError as error:
                    log.warning("Left out: %s", error)
    with progress.track("Fetching", size, "bytes") as bar:
        blocks = [(reader, block) for reader in readers for block in reader.blocks]
        # Those that are here come first, or they could be evicted to make room for the rest.
        blocks.sort(key=lambda each: not each[0].block_path(cache, each[1]).exists())
        in_parallel(lambda each: bar.advance(each[0].keep(each[1])), blocks)
    return choice._replace(store=layout.service)


def _services(cache: Cache, choice: Choice) -> list[Path]:
    if choice.store and "://" not in choice.store:
        raise _needs_address()
    return [cache.of(service_address(choice.store))] if choice.store else cache.services()


def _known_layers(
    cache: Cache, choice: Choice
) -> Iterator[tuple[str, EntryName, int, RemoteLayer]]:
    """As of the last contact with each service."""
    for folder in _services(cache, choice):
        if not (saved := saved_listing(listing_path(folder, routes.NAMES))):
            continue
        service, records = saved["service"], saved["records"]
        names = [entry_name_from(r) for p, r in records.items() if r and "/entries/" in p]
        for name in sorted(names, key=str):
            for number, layer in name.entry.layers.items() if name.entry else ():
                if choice.takes(name, number):
                    yield service, name, number, RemoteLayer(service, name, number, layer, ())


def _needs_address() -> SettingError:
    return SettingError("Only services are cached. Give one, as in --store http://host:8750.")
