"""The results of one task and one kind of probe, by series, layer and training fraction."""

from collections.abc import Sequence
from functools import cached_property

from featstore.errors import InputError, listed
from featstore.storage.records import Record
from probes.comparing.comparison import tested
from probes.comparing.runs import Pair, Runs
from probes.grouping import grouped
from probes.parsing import Layers, layer_order, layers_text
from probes.reporting.content import Point
from probes.reporting.series import Series
from probes.stored.listing import Stored

Place = tuple[Series, Layers, float]


class Study:
    def __init__(
        self, results: Sequence[Stored], series: list[Series], against_layer: int | None = None
    ) -> None:
        self.series, self.cells, self.notes = series, dict[Place, Runs](), list[str]()
        for each in self.series:
            self._add(each, [result for result in results if result.facets.model in each.models])
        self.series = [each for each in self.series if any(p[0] is each for p in self.cells)]
        self.layers = sorted({layers for _, layers, _ in self.cells}, key=layer_order)
        self.fractions = sorted({fraction for _, _, fraction in self.cells})
        if partial := [each.label for each in self.series if not self.by_layer(each)]:
            self.notes.append(
                f"Probed only on less data, and so not shown by layer: {listed(partial)}."
            )
        usual = (1,) if (1,) in self.layers or not self.layers else self.layers[0]
        self.reference: Layers = usual if against_layer is None else (against_layer,)

    def _add(self, series: Series, results: list[Stored]) -> None:
        """A mean is over all of a series' models, and over the seeds that they all have."""
        lacking = []
        for same in grouped(results, lambda r: (r.facets.layers, r.facets.train_fraction)):
            by_seed = Runs.of(same).by_seed
            whole = {s: each for s, each in by_seed.items() if len(each) == len(series.models)}
            facets = same[0].facets
            if whole:
                self.cells[series, facets.layers, facets.train_fraction] = Runs(whole)
            if len(whole) < len(by_seed):
                seeds = listed(sorted(by_seed.keys() - whole.keys()))
                share = f", fraction {facets.train_fraction:g}" * (facets.train_fraction < 1)
                lacking.append(f"layer {layers_text(facets.layers)}{share}, seed {seeds}")
        if lacking:
            self.notes.append(
                f"Left out of {series.label}, as a model lacks them: {'; '.join(lacking)}."
            )

    @property
    def fraction(self) -> float:
        """The largest, which all but the figures on probe data show."""
        return self.fractions[-1]

    def by_layer(self, series: Series, fraction: float | None = None) -> dict[Layers, Runs]:
        places = ((layers, (series, layers, fraction or self.fraction)) for layers in self.layers)
        return {layers: self.cells[place] for layers, place in places if place in self.cells}

    def best(self, series: Series, fraction: float | None = None) -> Runs | None:
        return best_of(self.by_layer(series, fraction))

    def any_at(self, fraction: float) -> Runs:
        return next(runs for place, runs in self.cells.items() if place[2] == fraction)

    @cached_property
    def tests(self) -> dict[Place, Record]:
        """Each layer against its series' reference layer. They are corrected as one family."""
        pairs = {}
        for series in self.series:
            layers = self.by_layer(series)
            for other, runs in layers.items() if self.reference in layers else []:
                if other != self.reference and (pair := self.paired(runs, layers[self.reference])):
                    pairs[series, other, self.fraction] = pair
        return dict(zip(pairs, tested(list(pairs.values()), None), strict=True))

    @property
    def tested_on_fewer_seeds(self) -> list[str]:
        return [
            f"{series.label}, layer {layers_text(layers)} (seed {listed(seeds)})"
            for (series, layers, fraction), test in self.tests.items()
            for seeds in [sorted(set(test["seeds"]))]
            if any(
                list(self.cells[series, n, fraction].by_seed) != seeds
                for n in (layers, self.reference)
            )
        ]

    def paired(self, first: Runs, other: Runs) -> Pair | None:
        try:
            return Pair.of(first, other)
        except InputError as error:
            if (note := f"Not compared: {error}") not in self.notes:
                self.notes.append(note)
            return None


def best_of(by_layer: dict[Layers, Runs]) -> Runs | None:
    """The layer that dev picks. A concatenation is wider, so it competes only with its like."""
    return max(by_layer.values(), key=rank, default=None)


def rank(runs: Runs) -> tuple[int, float]:
    return -len(runs.facets.layers), dev_accuracy(runs)


def dev_accuracy(runs: Runs) -> float:
    return runs.mean("dev_accuracy") or 0


def accuracy_point(x: float | str, runs: Runs) -> Point:
    low, high = runs.interval
    return Point(x, 100 * runs.accuracy, (100 * low, 100 * high))
