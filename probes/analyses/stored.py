"""Analyses among a store's results."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import pyarrow as pa

from featstore.fingerprints import fingerprint
from featstore.results.scoring import keep_result
from featstore.storage.entry import OpenEntry
from featstore.storage.layout import Layout
from featstore.storage.records import Record
from featstore.storage.results import all_results
from probes.running.jobs import data_key
from probes.stored.current import entries_by_id, latest, still_having
from probes.tasks.spec import TaskSpec


@dataclass(frozen=True)
class Analysis:
    record: Record
    entry: OpenEntry
    other: OpenEntry

    @property
    def key(self) -> Record:
        return dict(self.record["key"])


def side_key(entry: OpenEntry, layer: int, spec: TaskSpec) -> Record:
    return {"layer": layer, **data_key(entry, (layer,), spec)}


def keep_analysis(
    entry: OpenEntry, key: Record, content: Mapping[str, Any], table: pa.Table | None = None
) -> Record:
    record = {"id": fingerprint(key), "key": key, "scores": {}, **content}
    record["run"] = {"featstore": version("featstore")}
    keep_result(entry, record, table or pa.table({"row": pa.array([], pa.int64())}), {})
    return record


def stored_analyses(layout: Layout) -> list[Analysis]:
    """Those whose layers and labels are still what they were made from, under each name."""
    records = [r for r in all_results(layout, lambda _: None).values() if "analysis" in r["key"]]
    entries = entries_by_id(layout, skip_damaged=True) if records else {}

    def having(side: Record, spec: TaskSpec) -> Iterator[OpenEntry]:
        return still_having(entries, (side["layer"],), spec, side)

    found = []
    for record in latest(records):
        key, spec = record["key"], TaskSpec.of_result(record)
        for entry in having(key, spec):
            if key.get("test", key)["entry"] == key["entry"]:
                is_current = entry in having(key.get("test", key), spec)
                found += [Analysis(record, entry, entry)] * is_current
            else:
                others = (
                    o for o in having(key["test"], spec) if o.name.corpus == entry.name.corpus
                )
                found += [Analysis(record, entry, other) for other in others]
    return sorted(
        found, key=lambda each: (str(each.entry.name), each.key["layer"], each.record["id"])
    )
