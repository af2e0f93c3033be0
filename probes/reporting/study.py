"""The results of one task and kind of probe, by layer, by fraction, and by series of models."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from featstore.errors import InputError, NotFoundError, SettingError, listed
from featstore.results.metrics import Metric
from featstore.storage.records import Record
from featstore.wording import in_number_order
from probes.grouping import grouped
from probes.parsing import Layers, layer_order, layers_text
from probes.reporting.content import Line, Point
from probes.running.entries import encoder_metadata
from probes.statistics.runs import Pair, Runs
from probes.statistics.significance import tested
from probes.stored.listing import StoredResult
from probes.stored.selectors import metadata

log = logging.getLogger(__name__)

ENCODER_DATA = "encoder_sentences"
_SCORES = ("bleu", "perplexity")
_MAKE_UP = ("depth", "width", "seed")
_NUMBER = re.compile(r"[0-9]+(?:[.,][0-9]+)*[kKmM]?")


@dataclass(frozen=True, eq=False)
class Series:
    label: str
    models: list[str]
    metadata: Record
    """The metadata on which its models agree, and the means of their scores."""
    traits: Record
    """Those of the metadata that say what was trained and how, and not how well."""
    style: int

    @property
    def untrained(self) -> bool:
        return self.metadata.get("objective") == "untrained"

    def line(self, points: list[Point]) -> Line:
        return Line(self.label, points, self.style, dashed=self.untrained)


@dataclass(frozen=True)
class Grouping:
    group_by: list[str]
    average_over: list[str]
    x: str | None
    _styles: dict[str, int] = field(default_factory=dict)

    def check(self, results: Sequence[StoredResult]) -> None:
        if self.group_by and self.average_over:
            raise SettingError("Give --group-by or --average-over: each says what the other would.")
        if self.x in self.average_over:
            raise SettingError(f"--x plots against {self.x}, so it cannot be averaged over.")
        known = sorted({key for result in results for key in metadata(result)})
        for key in (*self.group_by, *self.average_over, *filter(None, [self.x])):
            if key not in known:
                raise NotFoundError(
                    f"No model of these results has {key!r}. They have: {listed(known)}. "
                    f"Add it by running each build again with --meta {key}=VALUE."
                )
        models = _models(results)
        if self.average_over and len(grouped(models, self._key)) == len(models):
            log.warning(
                "Nothing is averaged, as no two models differ only in %s. Name the other keys in "
                "which they differ too, or use --group-by. They have: %s.",
                *(listed(self.average_over), listed(known)),
            )

    def series(self, results: Sequence[StoredResult]) -> list[Series]:
        groups = grouped(_models(results), self._key)
        for group in groups if self.average_over else []:
            self._refuse_repeats(group)
        shared = [dict(key) for group in groups if isinstance(key := self._key(group[0]), tuple)]
        keys = {k for key in shared for k in key}
        telling = {k for k in keys if any(key.get(k) != shared[0].get(k) for key in shared)}
        return [self._series(group, telling) for group in groups]

    def _refuse_repeats(self, group: list[StoredResult]) -> None:
        def values(model: StoredResult) -> str:
            return ", ".join(f"{key}={metadata(model).get(key)}" for key in self.average_over)

        for same in grouped(group, values):
            if len(same) > 1:
                raise InputError(
                    f"{listed(model.facets.model for model in same)} all have {values(same[0])}, "
                    "and no metadata tells them apart, so they would be in one mean. Choose among "
                    "them with --model, add --meta to their builds, or use --group-by."
                )

    def _key(self, model: StoredResult) -> tuple[tuple[str, object], ...] | str:
        """A model that lacks a key stays alone, and an untrained one is never in a trained mean."""
        known, named = _rounded(metadata(model)), self.group_by or self.average_over
        if not named or not all(key in known for key in named):
            return model.facets.model
        keys = self.group_by or [k for k in _traits(model) if k not in self.average_over]
        x = [self.x] if self.x and self.x not in _SCORES else []
        kept = {key: known.get(key) for key in (*sorted(keys), *x)}
        untrained = {"objective": "untrained"} if known.get("objective") == "untrained" else {}
        return tuple((kept | untrained).items())

    def _series(self, group: list[StoredResult], telling: set[str]) -> Series:
        key, names = self._key(group[0]), [model.facets.model for model in group]
        label = names[0]
        if not isinstance(key, str) and (len(group) > 1 or self.group_by):
            shown = [f"{k}={v}" for k, v in key if k in telling or k in self.group_by]
            label = ", ".join(shown) or f"mean over {', '.join(self.average_over)}"
        known = _shared([metadata(model) for model in group])
        traits = _shared([_traits(model) for model in group])
        return Series(
            label, names, known, traits, self._styles.setdefault(label, len(self._styles))
        )


def _models(results: Sequence[StoredResult]) -> list[StoredResult]:
    """A result of each, from the entry that says most about it."""
    groups = grouped(results, lambda result: result.facets.model)
    models = (max(same, key=lambda result: len(result.entry.name.columns)) for same in groups)
    return sorted(models, key=lambda model: in_number_order(model.facets.model))


def _traits(model: StoredResult) -> Record:
    known = encoder_metadata(model.entry) | model.entry.name.meta
    return _rounded(
        {key: value for key, value in known.items() if key not in (*_SCORES, "encoder_words")}
    )


def _rounded(known: Record) -> Record:
    """Models on one text differ a little in their sentences, as long ones are left out."""
    size = known.get(ENCODER_DATA)
    return known | ({ENCODER_DATA: int(float(f"{size:.2g}"))} if isinstance(size, int) else {})


def _shared(every: list[Record]) -> Record:
    if len(every) == 1:
        return every[0]
    first, *others = map(_rounded, every)
    shared = {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}
    for score in _SCORES:
        if all(isinstance(each.get(score), int | float) for each in every):
            shared[score] = fmean(each[score] for each in every)
    return shared


def families(series: Sequence[Series], x: str) -> dict[str, list[Series]]:
    """The series that differ only in x, as far as their names and metadata tell, by a label."""
    placed = sorted((s for s in series if x in s.metadata), key=lambda s: in_number_order(s.label))

    def without_x(each: Series) -> str:
        return re.sub(rf"(?<![0-9]){re.escape(str(each.metadata[x]))}(?![0-9])", "*", each.label)

    def without_numbers(each: Series) -> str:
        return _NUMBER.sub("*", each.label)

    def traits(each: Series) -> Hashable:
        return tuple((key, value) for key, value in sorted(each.traits.items()) if key != x)

    def traits_without_numbers(each: Series) -> Hashable:
        """Amounts, such as of words seen, may grow along with x. A model's make-up may not."""
        return tuple(
            (key, value if key in _MAKE_UP else _NUMBER.sub("*", str(value)))
            for key, value in sorted(each.traits.items())
            if key != x
        )

    ways: list[tuple[Callable[[Series], str], Callable[[Series], Hashable]]] = [
        (without_x, traits),
        (without_numbers, traits),
        (without_numbers, traits_without_numbers),
        (lambda _: "", traits),
    ]
    best = {each.label: [each] for each in placed}
    for label, rest in ways:
        # A mean over fewer models is no further point of the same line.
        keys = {each: (label(each), rest(each), len(each.models)) for each in placed}
        groups = grouped(placed, keys.__getitem__)
        distinct = all(len({each.metadata[x] for each in group}) == len(group) for group in groups)
        if distinct and len(groups) < len(best):
            names = [label(group[0]) if len(group) > 1 else group[0].label for group in groups]
            uses = Counter(names)
            best = {
                name if name and uses[name] == 1 else listed((s.label for s in each), 3): each
                for name, each in zip(names, groups, strict=True)
            }
            if label is not without_x:
                break
    return best


Position = tuple[Series, Layers, float]


class Study:
    def __init__(
        self,
        results: Sequence[StoredResult],
        series: list[Series],
        against_layer: int | None = None,
    ) -> None:
        self.series, self.cells, self.notes = series, dict[Position, Runs](), list[str]()
        owners = {model: each for each in series for model in each.models}
        groups = grouped(results, lambda result: owners.get(result.facets.model))
        own = {owners.get(group[0].facets.model): group for group in groups}
        for each in self.series:
            self._add(each, own.get(each, []))
        having = {each for each, *_ in self.cells}
        self.series = [each for each in self.series if each in having]
        self.layers = sorted({layers for _, layers, _ in self.cells}, key=layer_order)
        self.fractions = sorted({fraction for _, _, fraction in self.cells})
        if partial := [each.label for each in self.series if not self.by_layer(each)]:
            self.notes.append(
                f"Probed only on less data, and so not shown by layer: {listed(partial)}."
            )
        usual = (1,) if (1,) in self.layers or not self.layers else self.layers[0]
        self.reference: Layers = usual if against_layer is None else (against_layer,)

    def _add(self, series: Series, results: list[StoredResult]) -> None:
        """A mean is over all of a series' models, and over the seeds that they all have."""
        lacking = []
        for same in grouped(results, lambda r: (r.facets.layers, r.facets.task.train_fraction)):
            by_seed = Runs.of(same).by_seed
            whole = {s: each for s, each in by_seed.items() if len(each) == len(series.models)}
            facets = same[0].facets
            if whole:
                self.cells[series, facets.layers, facets.task.train_fraction] = Runs(whole)
            if len(whole) < len(by_seed):
                seeds = listed(sorted(by_seed.keys() - whole.keys()))
                share = f", fraction {facets.task.train_fraction:g}" * (
                    facets.task.train_fraction < 1
                )
                lacking.append(f"layer {layers_text(facets.layers)}{share}, seed {seeds}")
        if lacking:
            self.notes.append(
                f"Left out of {series.label}, as a model lacks them: {'; '.join(lacking)}."
            )

    @property
    def metric(self) -> Metric:
        return next(iter(self.cells.values())).metric

    @property
    def shown(self) -> list[Series]:
        """Those that have results at the largest fraction."""
        return [each for each in self.series if self.by_layer(each)]

    def lines(self, point: Callable[[str, Runs], Point | None]) -> list[Line]:
        """One for each series that has any point, over its layers."""
        found = {
            s: [point(layers_text(n), r) for n, r in self.by_layer(s).items()] for s in self.series
        }
        return [s.line(kept) for s, points in found.items() if (kept := list(filter(None, points)))]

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
    def tests(self) -> dict[Position, Record]:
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
    return -len(runs.facets.layers), runs.dev_score


def score_point(x: float | str, runs: Runs) -> Point:
    low, high = runs.interval
    return Point(x, 100 * runs.score, (100 * low, 100 * high))


def mean_point(field: str, scale: float = 1) -> Callable[[str, Runs], Point | None]:
    return lambda x, runs: None if (mean := runs.mean(field)) is None else Point(x, scale * mean)


def score_axis(metric: Metric) -> str:
    return f"test {metric.title}, %"


def heading(metric: Metric) -> str:
    return metric.title[0].upper() + metric.title[1:]


def best_note(metric: Metric, mark: str = "point") -> str:
    return f"Each {mark} is the layer with the best dev {metric.title}"
