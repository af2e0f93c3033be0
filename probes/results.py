"""What identifies a result."""

from dataclasses import asdict, dataclass

from featstore.fingerprints import bytes_fingerprint, fingerprint
from featstore.reading.entry import OpenEntry
from featstore.rows import Rows, as_indices
from featstore.storage.records import Record
from probes.config import ProbeSettings, probe_settings

ALGORITHM = 1
"""Raise it when the same features, labels and settings would give another result."""


@dataclass(frozen=True)
class Job:
    """One result to find or to compute."""

    layer: int
    task: str
    seed: int
    settings: ProbeSettings
    key: Record
    """Everything that decides the result."""

    @property
    def id(self) -> str:
        return fingerprint(self.key)


def plan_jobs(
    entry: OpenEntry, rows: Rows, layers: list[int], tasks: list[str], probe: str, seeds: list[int]
) -> list[Job]:
    corpus, settings = entry.corpus.record, probe_settings(probe)
    shared: Record = {
        "algorithm": ALGORITHM,
        "entry": entry.id,
        "splits": corpus.splits,
        "probe": probe,
        "settings": asdict(settings),
    }
    if len(rows) < corpus.words:
        shared["selection"] = bytes_fingerprint(as_indices(rows).astype("<i8").tobytes())
    jobs = []
    for layer in layers:
        # The values' checksum and not their generation, so that a change of format keeps results.
        features = {"layers": [layer], "values": [entry.layer(layer).checksum]}
        for task in tasks:
            labels = {"task": task, "labels": corpus.labels[task]}
            for seed in seeds:
                key = shared | features | labels | {"seed": seed}
                jobs.append(Job(layer, task, seed, settings, key))
    return jobs
