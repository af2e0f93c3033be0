"""A sweep on a Dask cluster. Each task is a layer. Workers only read: results are stored here."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pyarrow as pa

from featstore import progress
from featstore.compute.cluster import Cluster
from featstore.compute.devices import resolve_device
from featstore.compute.workers import team_for
from featstore.errors import DamageError, StoreError
from featstore.storage.entry import OpenEntry
from featstore.storage.records import Record
from probes.grouping import grouped
from probes.running.jobs import Job
from probes.running.shelf import Arrays, ResultCache

Trained = dict[str, tuple[Record, pa.Table, Arrays]]
"""By the result's id."""


def train_on(
    cluster: Cluster, jobs: list[Job], shelf: ResultCache, memory: int, device: str
) -> None:
    layers = {job.entry: job.layers[0] for job in jobs}
    assignment = _Probing(list(layers.items()), memory, device)
    with (
        team_for(cluster, "probe", assignment, ["torch", "numpy"]) as team,
        progress.track("Probing", len(jobs), "probes") as bar,
    ):
        for group, trained in team.map(grouped(jobs, lambda job: (job.entry.id, job.layers))):
            for job in group:
                shelf.keep(job, *trained[job.id])
            bar.advance(len(group))


class _Outbox(ResultCache):
    def __init__(self) -> None:
        super().__init__()
        self.trained: Trained = {}

    def keep(self, job: Job, record: Record, predictions: pa.Table, weights: Arrays) -> None:
        self.trained[job.id] = record, predictions, weights


@dataclass
class _Probing:
    samples: Iterable[tuple[OpenEntry, int]]
    """A layer of each entry."""
    memory: int
    device: str
    outbox: _Outbox = field(default_factory=_Outbox)

    def prepare(self) -> None:
        import torch

        resolve_device(self.device, torch.cuda.device_count())
        for entry, layer in self.samples:
            try:
                entry.reader(layer).read(range(1))
            except DamageError as error:
                raise StoreError(
                    f"It cannot read {entry.name} in {entry.layout}: {error.path} {error.problem}. "
                    "Every worker needs the store under the same path, or a bucket or a service."
                ) from None

    def run(self, item: list[Job], threads: int) -> Trained:
        import torch

        from probes.running.sweep import train_jobs

        torch.set_num_threads(threads)
        self.outbox.trained = {}
        train_jobs(item, self.outbox, self.memory, self.device)
        return self.outbox.trained
