"""A store under a prefix of a bucket. Its keys are the paths that it would have in a folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from featstore.bucket.addresses import bucket_path
from featstore.bucket.known import KnownRecords, known_records
from featstore.bucket.leases import Lease
from featstore.bucket.paths import BucketPath
from featstore.bucket.reading import BucketLayer, BucketTable
from featstore.errors import REPAIR, SettingError
from featstore.remote import routes
from featstore.remote.cache import Cache
from featstore.storage.layout import Layout
from featstore.storage.names import NAME_FILES
from featstore.storage.places import StorePath, in_bulk, lies_in
from featstore.storage.records import Record, read_record
from featstore.storage.results import RESULT_FILES

if TYPE_CHECKING:
    from featstore.reading.entry import OpenEntry
    from featstore.storage.tables import Table

_ENOUGH_TO_TELL = 100


@dataclass(frozen=True)
class BucketLayout(Layout):
    root: BucketPath

    @classmethod
    def of(cls, address: str, own_results: Path | None, endpoint: str | None) -> "BucketLayout":
        return cls(bucket_path(address, endpoint), own_results)

    def usual_format(self, asked: str | None) -> str:
        if asked not in (None, "zarr"):
            raise SettingError(f"A bucket holds Zarr, and no {asked}. Leave --format out.")
        return "zarr"

    def exists(self) -> bool:
        return read_record(self.marker) is not None or super().exists()

    def _top_names(self) -> set[str]:
        depth = len(self.root.parts)
        return {path.parts[depth] for path in self.root.below(most=_ENOUGH_TO_TELL)}

    def find(self, folder: StorePath, pattern: str) -> list[StorePath]:
        if not isinstance(folder, BucketPath):
            return super().find(folder, pattern)
        found = folder.glob(pattern)
        if pattern.endswith(".json"):
            all_of = folder if pattern in (NAME_FILES, RESULT_FILES) else None
            self._known(folder).fetch_new(found, all_of=all_of)
        return [*found]

    def record(self, path: StorePath, advice: str = REPAIR) -> Record | None:
        known = self._known(path).as_listed(path) if isinstance(path, BucketPath) else None
        return known or super().record(path, advice)

    def table(self, folder: StorePath, name: str) -> "Table":
        assert isinstance(folder, BucketPath)
        return BucketTable(str(self), folder, name)

    def reader(self, entry: "OpenEntry", layer: int) -> BucketLayer:
        name, stored = entry.name, entry.layers[layer]
        # So that featstore cache can say whose blocks these are.
        self.find(self.entry_names, self.entry_name(name.model, name.corpus).name)
        parts = self.parts(entry.id, layer, stored.generation)
        return BucketLayer(str(self), name, layer, stored, parts)

    def delete(self, path: StorePath) -> None:
        if isinstance(path, BucketPath):
            in_bulk(path, BucketPath.unlink, [*path.below(), path])
        else:
            super().delete(path)

    def _lock(self, key: str) -> Lease:
        return Lease(self.root / "locks" / f"{key}.lock")

    def _known(self, path: BucketPath) -> KnownRecords:
        route = routes.RESULTS if lies_in(path, self.results) else routes.NAMES
        return known_records(Cache.here(), self.root, route)
