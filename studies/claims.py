"""A claim is a gap between two accuracies. It holds only if it exceeds that of each control."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import featstore
import probes
from featstore.results.baselines import memorise
from probes.statistics.significance import Difference, holm

LEVEL = 0.05
LEAST_SEEDS = 3
MOST_UNKNOWN = 0.05

BASELINES = {"form": "baseline", "vocabulary_id": "vocabulary_baseline"}


class Gap(NamedTuple):
    """The mean accuracy of some results, less that of others."""

    first: pd.DataFrame
    other: pd.DataFrame | str
    """Or the column by which a baseline looks up the most frequent tag."""

    def accuracies(self) -> tuple[float, float]:
        first, other = self
        against = first[BASELINES[other]] if isinstance(other, str) else other["accuracy"]
        return 100 * first["accuracy"].mean(), 100 * against.mean()

    def results(self) -> pd.DataFrame:
        return pd.concat([side for side in self if not isinstance(side, str)])


@dataclass(frozen=True)
class Claim:
    text: str
    gap: Gap
    controls: Mapping[str, Gap]
    curves: pd.DataFrame
    """What its figure shows, with a line for each `kind`."""
    along: str = "layer"


@dataclass(frozen=True)
class Judged:
    claim: Claim
    paper: Gap | None
    gap: Difference
    known: Difference | None
    """On only the words in the encoder's vocabulary, if it has one."""
    controls: Mapping[str, Difference]
    excesses: Mapping[str, Difference]
    """The gap less each control's."""
    p: float
    """The largest of its tests, with Holm's correction over the study's claims."""
    verdict: str


def published(name: str) -> pd.DataFrame:
    """A paper's tables in the form of results, so that one definition of a claim serves both."""
    wide = pd.read_csv(Path(__file__).with_name("published") / f"{name}.csv", comment="#")
    keys = [column for column in wide.columns if not column.isdecimal()]
    rows = wide.melt(keys, var_name="layer", value_name="accuracy").dropna(subset="accuracy")
    scores = rows.filter(regex="accuracy|baseline") / 100
    return rows.assign(**scores, dev_accuracy=scores["accuracy"]).astype({"layer": int})


def pick(results: pd.DataFrame, **wanted: object) -> pd.DataFrame:
    for column, value in wanted.items():
        results = results[results[column].isin(value if isinstance(value, list) else [value])]
    return results


def best(results: pd.DataFrame) -> pd.DataFrame:
    """One layer of one kind, chosen on dev so that the test words decide nothing."""
    dev = results.groupby(["kind", "layer"])["dev_accuracy"].transform("mean")
    top = results[dev == dev.max()].sort_values(["kind", "layer"])
    return pick(top, kind=list(top["kind"][:1]), layer=list(top["layer"][:1]))


class TestWords:
    """Which words each stored result got right."""

    def __init__(self, store: featstore.Store) -> None:
        self._store = store
        self.of, self._corpus = cache(self._of), cache(self._read_corpus)

    def _read_corpus(self, model: str, corpus: str) -> pd.DataFrame:
        features = self._store.features(model, corpus)
        try:
            return features.table.assign(vocabulary_id=features.column("vocabulary_id"))
        except featstore.NotFoundError:  # A transformer knows every word.
            return features.table.assign(vocabulary_id=np.nan)

    def _of(self, id: str, model: str, corpus: str, task: str, baseline: str = "") -> pd.DataFrame:
        found, words = probes.load(self._store, id).predictions(), self._corpus(model, corpus)
        tested = words.iloc[found["row"]].reset_index(drop=True)
        guesses = _most_frequent(words, tested, baseline, task) if baseline else found["predicted"]
        right = guesses.astype(object) == found["label"].astype(object)
        known = (tested["vocabulary_id"] != 0).where(tested["vocabulary_id"].notna())
        return pd.DataFrame({"sentence": found["sentence"], "right": right, "known": known})

    def each(self, results: pd.DataFrame, baseline: str = "") -> list[pd.DataFrame]:
        keys = results[["id", "model", "corpus", "task"]].itertuples(index=False)
        return [self.of(*key, baseline) for key in keys]

    def difference(self, gap: Gap, less: Gap | None = None, *, known: bool = False) -> Difference:
        """By the multi-bootstrap of `featstore compare`, over seeds and test sentences."""
        values = self._by_seed(gap) - (self._by_seed(less) if less else 0)
        words = self.each(gap.first[:1])[0]
        chosen = words["known"].astype(bool) if known else words.index
        sentences = values.loc[chosen].groupby(words["sentence"])
        smallest = min(each.results()["train_words"].min() for each in (gap, less or gap))
        is_sampled = (gap.first["train_fraction"] < 1).any()
        trained_on = smallest * (values.shape[1] if is_sampled else 1)
        return Difference.of(sentences.sum().to_numpy().T, sentences.size().to_numpy(), trained_on)

    def _by_seed(self, gap: Gap) -> pd.DataFrame:
        def side(results: pd.DataFrame, baseline: str = "") -> pd.DataFrame:
            right = np.array([words["right"] for words in self.each(results, baseline)], float)
            return pd.DataFrame(right).groupby(results["seed"].to_numpy()).mean().T

        first, other = gap
        return side(first) - (side(first, other) if isinstance(other, str) else side(other))


def _most_frequent(words: pd.DataFrame, tested: pd.DataFrame, key: str, task: str) -> pd.Series:
    """What the baseline of a probe guesses for each test word."""
    train = words.loc[words["split"] == "train", [key, task]].dropna().astype(object)
    types, _ = pd.factorize(pd.concat([train[key], tested[key].astype(object)]))
    labels, tags = pd.factorize(train[task], sort=True)
    return pd.Series(tags[memorise(types[: len(train)], labels, types[len(train) :]).commonest])


def judged(words: TestWords, claims: Iterable[Claim], papers: Iterable[Claim] = ()) -> list[Judged]:
    """`papers` are the same claims on the published tables."""
    theirs = {each.text: each.gap for each in papers if not each.gap.first.empty}
    found, tests = [], []
    for claim in claims:
        gap, known = words.difference(claim.gap), words.each(claim.gap.first[:1])[0]["known"]
        on_known = None if known.isna().any() else words.difference(claim.gap, known=True)
        controls = {name: words.difference(each) for name, each in claim.controls.items()}
        excesses = {n: words.difference(claim.gap, each) for n, each in claim.controls.items()}
        found.append((claim, theirs.get(claim.text), gap, on_known, controls, excesses))
        tests.append(([gap, *filter(None, [on_known])], list(excesses.values()), known))
    of_all = holm([max(test.p for test in (*own, *beyond)) for own, beyond, _ in tests])
    of_gap = holm([max(test.p for test in own) for own, _, _ in tests])
    return [
        Judged(*each, p, _flaw(each[0], known) or verdict(own, beyond, p_of_gap, p))
        for each, (own, beyond, known), p_of_gap, p in zip(
            found, tests, of_gap, of_all, strict=True
        )
    ]


def _flaw(claim: Claim, known: pd.Series) -> str | None:
    used = pd.concat([gap.results() for gap in (claim.gap, *claim.controls.values())])
    if used["seed"].nunique() < LEAST_SEEDS:
        return "too few seeds"
    if known.eq(False).mean() >= MOST_UNKNOWN:
        return "too many unknown words"
    return None if used["converged"].all() else "not converged"


def verdict(
    gaps: Sequence[Difference], excesses: Sequence[Difference], p_of_gaps: float, p_of_all: float
) -> str:
    """`gaps` are on all words, and on the known ones."""
    signs = {np.sign(gap.value) for gap in gaps}
    if p_of_gaps >= LEVEL or len(signs) > 1:
        return "undecided"
    if signs != {1}:
        return "fails"
    is_beyond = p_of_all < LEVEL and all(excess.value > 0 for excess in excesses)
    return "holds" if is_beyond else "not beyond its control"
