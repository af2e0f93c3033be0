"""The store as the service reads it: never through a link that leads out."""

from dataclasses import dataclass

from featstore.bucket.layout import BucketLayout
from featstore.errors import REPAIR, StoreError
from featstore.rows import Indices
from featstore.storage.backends import Stored
from featstore.storage.geometry import Generation
from featstore.storage.layout import Layout
from featstore.storage.parts import Parts
from featstore.storage.places import StorePath
from featstore.storage.records import Record
from featstore.storage.tables import Table


class OutsideError(StoreError):
    """A link in the store leads to something that is not served."""


@dataclass(frozen=True)
class ConfinedLayout(Layout):
    @property
    def service(self) -> str:
        """Addresses in answers are relative, since only the client knows how it got here."""
        return ""

    def inside(self, path: StorePath) -> StorePath:
        if not self.encloses(path):
            raise OutsideError(
                f"{path} is reached by a link that leads out of the store, and is not served. "
                "Move the data into the store, or mount its disk there."
            )
        return path

    def record(self, path: StorePath, advice: str = REPAIR) -> Record | None:
        return super().record(self.inside(path), advice)

    def result_file(self, path: StorePath, checksum: int) -> bytes:
        return super().result_file(self.inside(path), checksum)

    def table(self, folder: StorePath, name: str) -> Table:
        table = super().table(folder, name)
        self.inside(table.path)
        self.inside(table.record_path)
        return table

    def parts(self, entry_id: str, layer: int, generation: Generation) -> Parts:
        return _ConfinedParts(self, self.layer(entry_id, layer) / generation.id, generation)


@dataclass(frozen=True)
class _ConfinedBucket(ConfinedLayout, BucketLayout):
    pass


def confined(layout: Layout) -> ConfinedLayout:
    if isinstance(layout, BucketLayout):
        return _ConfinedBucket(layout.root, layout.own_results)
    return ConfinedLayout(layout.root, layout.own_results)


class _ConfinedParts(Parts):
    def __init__(self, layout: ConfinedLayout, folder: StorePath, generation: Generation) -> None:
        super().__init__(folder, generation)
        self._layout = layout

    def fill(self, rows: Indices, values: Stored) -> None:
        first, last = rows[[0, -1]] // self.generation.part_rows
        for part in range(first, last + 1):
            self._layout.inside(self.record_path(part))
            self._layout.inside(self.backend.part_path(part))
        super().fill(rows, values)
