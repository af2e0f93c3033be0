"""A paper's findings as tests on stored results."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

import featstore
import probes

LEVEL = 0.05
SEEDS = 3

_BASELINES = {"form": "baseline", "vocabulary": "vocabulary_baseline"}


@dataclass(frozen=True)
class Finding:
    """How the mean accuracy of `first` stands to that of `other`, which may be a baseline."""

    claim: str
    first: pd.DataFrame
    other: pd.DataFrame | str
    expect: str = "above"
    """Or below; or alike, within `margin` points; or no better, by more than `margin`."""
    margin: float = 0.5
    is_of_gaps: bool = False

    @classmethod
    def of_gaps(
        cls, claim: str, wider: Sequence[pd.DataFrame], other: Sequence[pd.DataFrame]
    ) -> "Finding":
        """That a - b exceeds c - d: that the mean of a and d exceeds the mean of b and c."""
        (a, b), (c, d) = wider, other

        def evenly(x: pd.DataFrame, y: pd.DataFrame) -> pd.DataFrame:
            return pd.concat([x] * len(y) + [y] * len(x)) if len(x) != len(y) else pd.concat([x, y])

        return cls(claim, evenly(a, d), evenly(b, c), is_of_gaps=True)

    def within(self, heading: str) -> "Finding":
        return replace(self, claim=f"{heading}: {self.claim}")

    def figures(self) -> str:
        other = self.other
        sides = [self.first["accuracy"]]
        sides.append(self.first[_BASELINES[other]] if isinstance(other, str) else other["accuracy"])
        if any(side.empty for side in sides):
            return "no figures"
        first, second = (100 * side.mean() for side in sides)
        return f"{2 * (first - second):+.1f}" if self.is_of_gaps else f"{first:.1f} : {second:.1f}"


def published(name: str) -> pd.DataFrame:
    """A paper's tables in the form of results, so that one definition of a finding serves both."""
    wide = pd.read_csv(Path(__file__).with_name("published") / f"{name}.csv", comment="#")
    keys = [column for column in wide.columns if not column.isdecimal()]
    rows = wide.melt(keys, var_name="layer", value_name="accuracy").dropna(subset="accuracy")
    scores = rows.filter(regex="accuracy|baseline") / 100
    return rows.assign(**scores, dev_accuracy=scores["accuracy"]).astype({"layer": int})


def pick(results: pd.DataFrame, **wanted: object) -> pd.DataFrame:
    for column, value in wanted.items():
        results = results[results[column].isin(value if isinstance(value, list) else [value])]
    return results


def best(results: pd.DataFrame, column: str, *, worst: bool = False) -> pd.DataFrame:
    """Chosen on dev, so that the test words decide nothing."""
    dev = results.groupby(column)["dev_accuracy"].mean().sort_values(ascending=worst)
    return pick(results, **{column: list(dev.index[:1])})


def judged(
    store: featstore.Store,
    define: Callable[[pd.DataFrame], Iterable[Finding]],
    results: pd.DataFrame,
    paper: pd.DataFrame,
) -> pd.DataFrame:
    """All the findings are one family of tests, with Holm's correction."""
    ours = list(define(results))
    tests = probes.compare(store, pairs=[(each.first, each.other) for each in ours], examples=0)
    rows = []
    for finding, theirs, test in zip(ours, define(paper), tests.itertuples(), strict=True):
        points = 200 if finding.is_of_gaps else 100
        low, high = points * test.difference_low, points * test.difference_high
        rows.append(
            {
                "finding": finding.claim,
                "paper": theirs.figures(),
                "ours": finding.figures(),
                "difference": f"{points * test.difference:+.1f} ({low:+.1f} to {high:+.1f})",
                "p": float(f"{test.p_holm:.2g}"),
                "verdict": verdict(finding, test.seed_differences, low, high, test.p_holm),
            }
        )
    return pd.DataFrame(rows)


def verdict(finding: Finding, by_seed: Sequence[float], low: float, high: float, p: float) -> str:
    """`low` and `high` are the difference's interval, in points."""
    if len(by_seed) < SEEDS:
        return "undecided"
    is_above, is_below = p < LEVEL and min(by_seed) > 0, p < LEVEL and max(by_seed) < 0
    margin = finding.margin
    far_above, far_below = is_above and low > margin, is_below and high < -margin
    holds, fails = {
        "above": (is_above, is_below),
        "below": (is_below, is_above),
        "alike": (-margin < low and high < margin, far_above or far_below),
        "no better": (high < margin and not is_above, far_above),
    }[finding.expect]
    return "holds" if holds else "fails" if fails else "undecided"
