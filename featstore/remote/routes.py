"""What the service and its client agree on: routes, headers, and the form of listed records."""

import re
from collections.abc import Callable
from typing import Any

from featstore.fingerprints import ID, is_id
from featstore.storage.options import ROW_KINDS, SITES
from featstore.storage.paths import StorePath
from featstore.storage.records import SCALES, EntryName, is_table_name

NAMES = "v1/names"
RESULTS = "v1/results"
ZARR = "zarr"
CHECKSUM = "X-Checksum-CRC32C"
"""Of the whole body, as eight hex digits."""
MOST_ROW_BYTES = 16 << 20


def layer(name: EntryName, number: int) -> str:
    return f"v1/entries/{name.key}/layers/{number}/{name.layers[number].version}"


def rows_tag(version: str, rows: range) -> str:
    return f"{version}-{rows.start}-{rows.stop}"


def file_tag(path: StorePath, checksum: str) -> str:
    return f"{path.parent.name}-{path.name}-{checksum}"


def is_etag(header: str, tag: str) -> bool:
    """A proxy may make an ETag weak."""
    return header.strip().removeprefix("W/") == f'"{tag}"'


def table(owner: str, name: str) -> str:
    """`owner` is the id of the words, or of the entry whose own table it is."""
    return f"v1/tables/{owner}/{name}.parquet"


Shape = Any
"""A type, a test, [shape] for a list, or a dict of shapes, in which `str` stands for any key."""


def _or_none(shape: Shape) -> Callable[[Any], bool]:
    return lambda value: value is None or _fits(value, shape)


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**48


def _is_table(value: Any) -> bool:
    return isinstance(value, str) and value.isascii() and len(value) < 60 and is_table_name(value)


def _is_generation(value: Any) -> bool:
    sizes = ("rows", "width", "part_rows", "chunk_rows")
    return (
        _fits(value, {"id": is_id, "format": str, **dict.fromkeys(sizes, _is_count)})
        and value.get("dtype") in list(SCALES)
        and all(value[size] for size in sizes)
        and value["part_rows"] % value["chunk_rows"] == 0
        and 4 * value["width"] * value["chunk_rows"] <= MOST_ROW_BYTES
    )


def _is_entry(value: Any) -> bool:
    layer = {"generation": _is_generation, "checksum": is_id, "bytes": _is_count}
    counts = {"words": _is_count, "sentences": _is_count}
    return _fits(value, {"id": is_id, "words_id": is_id, "layers": {str: layer}, **counts}) and all(
        re.fullmatch("[0-9]{1,4}", number) and each["generation"]["rows"] == value["words"]
        for number, each in value["layers"].items()
    )


_ROWS: Shape = {
    **{"kind": ROW_KINDS.__contains__, "id": is_id, "pooling": _or_none(str)},
    **dict.fromkeys(("count", "tokens", "side_by_side"), _is_count),
    **{key: _or_none(_is_table) for key in ("row_table", "label_table")},
    "text_table": _is_table,
}
_SHAPES: dict[str, Shape] = {
    f"names/entries/{ID}.json": {
        **{"model": str, "corpus": str, "meta": dict, "entry": _or_none(_is_entry)},
        "pending": _or_none({"id": is_id, "words_id": is_id, "format": str, "layers": [_is_count]}),
        "rows": (None, *ROW_KINDS).__contains__,
        "site": (None, *SITES).__contains__,
    },
    f"names/corpora/{ID}-{ID}.json": {
        **{"name": str, "words_id": is_id, "words": _is_count, "sentences": _is_count},
        **{"word_table": _is_table, "sentence_table": _is_table, "labels": {str: _is_table}},
        **{"splits": {str: [_is_count]}, "source_id": str},
        **{key: [str] for key in ("files", "notes", "warnings")},
    },
    f"features/{ID}/entry.json": {
        **{"fingerprint": dict, "description": {str: dict}, "audit": dict},
        **{"widths": [_is_count], "part_rows": _is_count, "vocabulary_table": _or_none(_is_table)},
        "rows": _or_none(_ROWS),
    },
    f"results/{ID}/result.json": {
        **{"id": is_id, "key": {"entry": is_id, "layers": [_is_count]}},
        **{"scores": dict, "files": {str: _is_count}},
    },
}


def is_sound(path: str, record: object) -> bool:
    """For a client. A record's ids become paths in the cache, and its sizes allocations."""
    return any(re.fullmatch(each, path) and _fits(record, _SHAPES[each]) for each in _SHAPES)


def _fits(value: Any, shape: Shape) -> bool:
    if isinstance(shape, type):
        return isinstance(value, shape)
    if isinstance(shape, list):
        return isinstance(value, list) and all(_fits(each, shape[0]) for each in value)
    if not isinstance(shape, dict):
        return bool(shape(value))
    if not isinstance(value, dict):
        return False
    if str in shape:
        return all(_fits(each, shape[str]) for each in value.values())
    # Only an entry of other rows than words, or of another site, has those keys.
    return all(
        (key in value or key in ("rows", "site")) and _fits(value.get(key), shape[key])
        for key in shape
    )
