"""What the service and its client agree on: addresses and headers."""

from featstore.storage.layout import name_key
from featstore.storage.names import EntryName, Layer
from featstore.storage.places import StorePath

NAMES = "v1/names"
RESULTS = "v1/results"
ZARR = "zarr"
CHECKSUM = "X-Checksum-CRC32C"
"""Of the whole body, as eight hex digits."""
MOST_ROW_BYTES = 16 << 20


def entry_key(name: EntryName) -> str:
    return name_key(name.model, name.corpus)


def layer_version(layer: Layer) -> str:
    """A repair keeps a generation, but may change its values."""
    return f"{layer.generation.id}-{layer.checksum}"


def layer(name: EntryName, number: int, stored: Layer) -> str:
    return f"v1/entries/{entry_key(name)}/layers/{number}/{layer_version(stored)}"


def rows_tag(version: str, rows: range) -> str:
    return f"{version}-{rows.start}-{rows.stop}"


def file_tag(path: StorePath, checksum: str) -> str:
    return f"{path.parent.name}-{path.name}-{checksum}"


def is_etag(header: str, tag: str) -> bool:
    """A proxy may make an ETag weak."""
    return header.strip().removeprefix("W/") == f'"{tag}"'


def table(owner: str, name: str) -> str:
    """`owner` is the id of the words, or for a vocabulary, of the entry."""
    return f"v1/tables/{owner}/{name}.parquet"
