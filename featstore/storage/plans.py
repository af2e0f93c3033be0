"""An entry's plan: what it was made from, and what is fixed for all its layers."""

from dataclasses import asdict, dataclass
from pathlib import Path

from featstore.storage.layout import Layout
from featstore.storage.names import from_record
from featstore.storage.records import Record, read_record, write_record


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


def _path(layout: Layout, entry_id: str) -> Path:
    return layout.entry(entry_id) / "entry.json"


def read_plan(layout: Layout, entry_id: str) -> Plan | None:
    record = read_record(_path(layout, entry_id), "Delete that file and run the build again.")
    return from_record(Plan, record) if record else None


def write_plan(layout: Layout, entry_id: str, plan: Plan) -> None:
    write_record(_path(layout, entry_id), asdict(plan))
