"""A sweep on a Dask cluster. Each task is a layer. Workers only read: results are stored here."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from featstore import progress
from featstore.compute.cluster import Cluster
from featstore.compute.devices import resolve_device
from featstore.compute.workers import worker_pool
from featstore.errors import DamageError, StoreError
from featstore.results.result import ResultData
from featstore.storage.entry import OpenEntry
from probes.grouping import grouped
from probes.running.jobs import Job, ResultCache
from probes.spec import ProbeSpec


def train_on(cluster: Cluster, jobs: list[Job], cache: ResultCache, spec: ProbeSpec) -> None:
    probing = _Probing(list({job.entry: job.layers[0] for job in jobs}.items()), spec)
    with (
        worker_pool(cluster, "probe", probing, ["torch", "numpy"]) as workers,
        progress.track("Probing", len(jobs), "probes") as bar,
    ):
        for group, results in workers.map(grouped(jobs, lambda job: (job.entry.id, job.layers))):
            for job in group:
                cache.keep(job, results[job.id])
            bar.advance(len(group))


@dataclass
class _Probing:
    samples: Iterable[tuple[OpenEntry, int]]
    """A layer of each entry."""
    spec: ProbeSpec
    cache: ResultCache = field(default_factory=ResultCache)

    def prepare(self) -> None:
        import torch

        resolve_device(self.spec.device, torch.cuda.device_count())
        for entry, layer in self.samples:
            try:
                entry.reader(layer).read(range(1))
            except DamageError as error:
                raise StoreError(
                    f"It cannot read {entry.name} in {entry.layout}: {error.path} {error.problem}. "
                    "Every worker needs the store under the same path, or a bucket or a service."
                ) from None

    def run(self, item: list[Job], threads: int) -> dict[str, ResultData]:
        import torch

        from probes.running.training import train_jobs

        torch.set_num_threads(threads)
        results: dict[str, ResultData] = {}
        train_jobs(
            item, self.cache, self.spec, lambda job, result: results.update({job.id: result})
        )
        return results
