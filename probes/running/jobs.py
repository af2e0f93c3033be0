"""What identifies a result."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from featstore.fingerprints import bytes_fingerprint, fingerprint
from featstore.results.scoring import result_record
from featstore.rows import Rows, as_indices
from featstore.storage.entry import OpenEntry
from featstore.storage.records import Record
from probes.parsing import Layers
from probes.tasks.spec import TaskSpec
from probes.training.settings import ProbeSettings

if TYPE_CHECKING:
    from probes.training.learner import DevScore

ALGORITHM = 2
"""Raise it when the same features, labels and settings would give another result."""


@dataclass(frozen=True, eq=False)
class Selection:
    """Rows of a corpus."""

    rows: Rows
    words: int

    @cached_property
    def record(self) -> Record:
        if len(self.rows) == self.words:
            return {}
        return {"selection": bytes_fingerprint(as_indices(self.rows).astype("<i8").tobytes())}


@dataclass(frozen=True, eq=False)
class Job:
    """One result to find or to compute."""

    entry: OpenEntry
    selection: Selection
    layers: Layers
    spec: TaskSpec
    probe: str
    settings: ProbeSettings
    seed: int
    test_entry: OpenEntry | None = None
    """For a transfer: the same model on the corpus whose test words are scored."""
    mdl: bool = False
    """A code length instead of a classifier."""

    @property
    def tested(self) -> OpenEntry:
        return self.test_entry or self.entry

    @cached_property
    def key(self) -> Record:
        """Everything that decides the result."""
        key = {
            "algorithm": ALGORITHM,
            **data_key(self.entry, self.layers, self.spec),
            **self.selection.record,
            **self.spec.record(),
            "layers": list(self.layers),
            "probe": self.probe,
            "settings": self.settings.record(),
            "seed": self.seed,
        }
        if self.test_entry:
            key["test"] = data_key(self.test_entry, self.layers, self.spec)
        return key | ({"mdl": True} if self.mdl else {})

    @cached_property
    def id(self) -> str:
        return fingerprint(self.key)

    def trained(
        self, history: "list[DevScore]", best_epoch: int, outliers: int, device: str
    ) -> Record:
        """Its result's record, as far as training tells it."""
        record = result_record(
            self.key,
            dev_accuracy=history[best_epoch - 1].accuracy,
            epochs=len(history),
            best_epoch=best_epoch,
            device=device,
        )
        record["counts"]["outlier_words"] = outliers
        return record | {"dev_history": [score._asdict() for score in history]}


def data_key(entry: OpenEntry, layers: Layers, spec: TaskSpec) -> Record:
    """What a result reads of an entry. Once this differs, the result is out of date."""
    key = {"entry": entry.id, "splits": entry.corpus.record.splits_key, **spec.tables(entry.corpus)}
    # The values' checksum and not their generation, so that a change of format keeps results.
    values = [entry.layer(layer).checksum for layer in layers]
    return key | ({"values": values} if values else {})
