"""The store that a service serves, and finding in it what an address names."""

from typing import Annotated

import anyio
from fastapi import Depends, HTTPException, Path, Request

from featstore.fingerprints import ID
from featstore.reading.entry import OpenEntry
from featstore.service.confined import ConfinedLayout
from featstore.service.listings import Listings
from featstore.storage.names import EntryName, entry_name_at

_READS_AT_ONCE = 4
"""More would only wait for each other, each with its own buffers."""

Id = Annotated[str, Path(pattern=f"^{ID}$")]


class Served:
    def __init__(self, layout: ConfinedLayout) -> None:
        self.layout, self.listings = layout, Listings(layout)
        self.reads = anyio.CapacityLimiter(_READS_AT_ONCE)

    def public(self, error: Exception) -> str:
        """Its message, without saying where the store lies."""
        text = str(error)
        for folder in filter(None, (self.layout.root, self.layout.own_results)):
            text = text.replace(str(folder), "<store>")
        return text

    def find(self, key: str) -> EntryName | None:
        return entry_name_at(self.layout, self.layout.entry_names / f"{key}.json")

    def name(self, key: str) -> EntryName:
        if (name := self.find(key)) is None:
            raise HTTPException(404, "There is no such entry. The catalogue lists them.")
        return name

    def entry(self, key: str) -> OpenEntry:
        return OpenEntry(self.layout, self.name(key))


async def _served(request: Request) -> Served:
    served: Served = request.app.state.served
    return served


ServedStore = Annotated[Served, Depends(_served)]
