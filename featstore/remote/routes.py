"""What the service and its client agree on: routes, headers, and the form of listed records."""

import re
from collections.abc import Mapping
from typing import Any

from featstore.errors import InputError
from featstore.fingerprints import ID, is_id
from featstore.shapes import Shape, fits, is_count, or_none
from featstore.storage.options import ROW_KINDS, SITES
from featstore.storage.paths import StorePath
from featstore.storage.records import SCALES, EntryName, is_table_name
from featstore.wording import size_text

NAMES = "v1/names"
RESULTS = "v1/results"
ZARR = "zarr"
CHECKSUM = "X-Checksum-CRC32C"
"""Of the whole body, as eight hex digits."""
MOST_ROW_BYTES = 16 << 20
BUILDS = "v1/builds"
ACTIVE = ("queued", "running")
"""The states of a job that has not ended."""
NO_BUILDS = "Build on the machine that has the store, or ask its owner for serve --allow-model."
ONLY_READS = "This token may only read. Put the one that may write in $FEATSTORE_TOKEN."


class LimitError(InputError):
    """A request is larger than a service takes."""


def require_within(limits: Mapping[str, int], size: int, words: int) -> None:
    advice = "Send a part of the corpus, or ask its owner."
    if size > limits.get("max_upload", size):
        most = size_text(limits["max_upload"])
        raise LimitError(f"The service takes uploads of up to {most} (--max-upload). {advice}")
    if words > limits.get("max_words", words):
        most = f"{limits['max_words']:,}"
        raise LimitError(f"The service takes up to {most} words (--max-words). {advice}")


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


def _is_table(value: Any) -> bool:
    return isinstance(value, str) and value.isascii() and len(value) < 60 and is_table_name(value)


def _is_generation(value: Any) -> bool:
    sizes = ("rows", "width", "part_rows", "chunk_rows")
    return (
        fits(value, {"id": is_id, "format": str, **dict.fromkeys(sizes, is_count)})
        and value.get("dtype") in list(SCALES)
        and all(value[size] for size in sizes)
        and value["part_rows"] % value["chunk_rows"] == 0
        and 4 * value["width"] * value["chunk_rows"] <= MOST_ROW_BYTES
    )


def _is_entry(value: Any) -> bool:
    layer = {"generation": _is_generation, "checksum": is_id, "bytes": is_count}
    counts = {"words": is_count, "sentences": is_count}
    return fits(value, {"id": is_id, "words_id": is_id, "layers": {str: layer}, **counts}) and all(
        re.fullmatch("[0-9]{1,4}", number) and each["generation"]["rows"] == value["words"]
        for number, each in value["layers"].items()
    )


_ROWS: Shape = {
    **{"kind": ROW_KINDS.__contains__, "id": is_id, "pooling": or_none(str)},
    **dict.fromkeys(("count", "tokens", "side_by_side"), is_count),
    **{key: or_none(_is_table) for key in ("row_table", "label_table")},
    "text_table": _is_table,
}
_SHAPES: dict[str, Shape] = {
    f"names/entries/{ID}.json": {
        **{"model": str, "corpus": str, "meta": dict, "entry": or_none(_is_entry)},
        "pending": or_none({"id": is_id, "words_id": is_id, "format": str, "layers": [is_count]}),
        "rows": (None, *ROW_KINDS).__contains__,
        "site": (None, *SITES).__contains__,
    },
    f"names/corpora/{ID}-{ID}.json": {
        **{"name": str, "words_id": is_id, "words": is_count, "sentences": is_count},
        **{"word_table": _is_table, "sentence_table": _is_table, "labels": {str: _is_table}},
        **{"splits": {str: [is_count]}, "source_id": str},
        **{key: [str] for key in ("files", "notes", "warnings")},
    },
    f"features/{ID}/entry.json": {
        **{"fingerprint": dict, "description": {str: dict}, "audit": dict},
        **{"widths": [is_count], "part_rows": is_count, "vocabulary_table": or_none(_is_table)},
        "rows": or_none(_ROWS),
    },
    f"results/{ID}/result.json": {
        **{"id": is_id, "key": {"entry": is_id, "layers": [is_count]}},
        **{"scores": dict, "files": {str: is_count}},
    },
}


def is_sound(path: str, record: object) -> bool:
    """For a client. A record's ids become paths in the cache, and its sizes allocations."""
    return any(re.fullmatch(each, path) and fits(record, _SHAPES[each]) for each in _SHAPES)
