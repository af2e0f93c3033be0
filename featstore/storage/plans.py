"""An entry's plan: what it was made from, and what is fixed for all its layers."""

from dataclasses import asdict, dataclass

from featstore.errors import DamageError
from featstore.fingerprints import fingerprint
from featstore.storage.layout import Layout
from featstore.storage.names import from_record, is_table_name
from featstore.storage.places import StorePath
from featstore.storage.records import Record, write_record

PLAN = "entry.json"
UNNAMED = "unnamed"
"""An empty file in an entry's folder: a repair found its name lost, and kept it for a build."""


@dataclass(frozen=True)
class Plan:
    fingerprint: Record
    """Everything that decides the values. The entry's id is its hash."""
    description: Record
    """What the model says of itself, such as how it was trained."""
    widths: list[int]
    """Of all the model's layers, stored or not; 0 for one that an import left out."""
    part_rows: int
    vocabulary_table: str | None
    audit: dict[str, int]


def plan_path(layout: Layout, entry_id: str) -> StorePath:
    return layout.entry(entry_id) / PLAN


def layers_on_disk(layout: Layout, entry_id: str) -> list[int]:
    folders = layout.entry(entry_id).glob("*/")
    return sorted(int(folder.name) for folder in folders if folder.name.isdecimal())


def read_plan(layout: Layout, entry_id: str) -> Plan | None:
    path = plan_path(layout, entry_id)
    if (record := layout.record(path)) is None:
        return None
    table = record.get("vocabulary_table")
    if fingerprint(record.get("fingerprint")) != entry_id or (table and not is_table_name(table)):
        raise DamageError.at(path, "belongs to another entry")
    return from_record(Plan, record)


def write_plan(layout: Layout, entry_id: str, plan: Plan) -> None:
    write_record(plan_path(layout, entry_id), asdict(plan))
