"""What a study ends with: its table of claims, a figure for each, and the long tables as CSV."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
from claims import BASELINES, Claim, Judged, TestWords
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from study import Study

from featstore.wording import as_text_cell
from probes.statistics.significance import Difference

log = logging.getLogger("study")

_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"]
_GREY = "#777777"
_KEYS = ["tags", "kind", "model", "seed", "layer", "train_fraction", "train_words", "words"]
_SCORES = ["dev_accuracy", "accuracy", "baseline", "vocabulary_baseline"]


def write(
    study: Study,
    words: TestWords,
    claims: Sequence[Judged],
    results: pd.DataFrame,
    tables: Mapping[str, pd.DataFrame],
) -> Path:
    """Returns the page that has the claims and their figures."""
    (folder := study.out / study.name).mkdir(exist_ok=True)
    if unsettled := (~results["converged"]).sum():
        log.warning(
            "%d of %d probes, or their encoders, did not converge.", unsettled, len(results)
        )
    every = {"claims": _tests(claims), "scores": _scores(words, results), **tables}
    for name, table in every.items():
        table.map(as_text_cell).to_csv(folder / f"{name}.csv", index=False, float_format="%.4g")
    page = [markdown(_summary(claims))]
    for number, each in enumerate(claims, 1):
        _figure(each, number).savefig(folder / f"claim-{number}.png", dpi=110)
        page.append(f"![{each.claim.text}](claim-{number}.png)\n")
    (path := folder / "claims.md").write_text("\n".join(page), encoding="utf-8")
    return path


def markdown(table: pd.DataFrame) -> str:
    lines = [list(table.columns), ["---"] * table.shape[1], *table.fillna("").to_numpy().tolist()]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _summary(claims: Sequence[Judged]) -> pd.DataFrame:
    def points(difference: Difference) -> str:
        low, high = difference.interval
        return f"{100 * difference.value:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"

    rows = []
    for number, each in enumerate(claims, 1):
        paper = each.paper and each.paper.accuracies()
        controls = (f"{name}: {100 * gap.value:+.1f}" for name, gap in each.controls.items())
        rows.append(
            {
                "Claim": f"{number}. {each.claim.text}",
                "Paper": paper and f"{paper[0] - paper[1]:+.1f}",
                "Ours (95%)": points(each.gap),
                "Known words": each.known and f"{100 * each.known.value:+.1f}",
                "Control": "; ".join(controls),
                "Verdict": each.verdict,
            }
        )
    return pd.DataFrame(rows).dropna(axis=1, how="all")


def _tests(claims: Sequence[Judged]) -> pd.DataFrame:
    rows = []
    for each in claims:
        tests = {"gap": each.gap, "gap on known words": each.known}
        tests |= {f"control: {name}": gap for name, gap in each.controls.items()}
        tests |= {f"gap less control: {name}": gap for name, gap in each.excesses.items()}
        rows += [
            [each.claim.text, name, *(100 * x for x in (gap.value, *gap.interval)), gap.p, each.p]
            for name, gap in tests.items()
            if gap
        ]
    return pd.DataFrame(rows, columns=["claim", "test", "points", "low", "high", "p", "claim_p"])


def _scores(words: TestWords, results: pd.DataFrame) -> pd.DataFrame:
    apart = pd.DataFrame(
        {
            "known_accuracy": each.loc[each["known"].eq(True), "right"].mean(),
            "unknown_accuracy": each.loc[each["known"].eq(False), "right"].mean(),
            "unknown_share": 1 - each["known"].astype(float).mean(),
        }
        for each in words.each(results)
    )
    columns = [results[_KEYS + _SCORES], apart, results[["epochs", "converged"]]]
    return pd.concat(columns, axis=1).dropna(axis=1, how="all")


def _figure(judged: Judged, number: int) -> Figure:
    figure = Figure(figsize=(8.6, 3.1), layout="constrained")
    curves, gaps = figure.subplots(1, 2, width_ratios=[3, 2])
    figure.suptitle(f"{number}. {judged.claim.text}: {judged.verdict}", x=0.01, ha="left")
    _draw_curves(curves, judged.claim)
    _draw_gaps(gaps, judged)
    for axes in (curves, gaps):
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _draw_curves(axes: Axes, claim: Claim) -> None:
    """A line is a mean, and a dot is a seed."""
    results, along, other = claim.curves, claim.along, claim.gap.other
    colours = iter(_COLOURS)
    for kind, rows in results.groupby("kind"):
        colour = _GREY if kind == "untrained" else next(colours)
        axes.plot(100 * rows.groupby(along)["accuracy"].mean(), color=colour, label=kind)
        axes.plot(rows[along], 100 * rows["accuracy"], ".", color=colour, markersize=4)
    baseline = (
        100 * results.groupby(along)[BASELINES[other if isinstance(other, str) else "form"]].mean()
    )
    axes.plot(baseline, "k:", linewidth=1, label="most frequent tag")
    if along == "layer":
        axes.set_xlabel("layer")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        axes.set(xscale="log", xlabel="share of the labels")
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.set_ylabel("test accuracy, %")
    axes.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))


def _draw_gaps(axes: Axes, judged: Judged) -> None:
    gaps = {"ours": judged.gap, "known words": judged.known}
    gaps |= {f"control: {name}": gap for name, gap in judged.controls.items()}
    if judged.paper:
        first, other = judged.paper.accuracies()
        axes.plot([first - other], ["paper"], "kD", markersize=4)
    for name, gap in gaps.items():
        if gap:
            colour = _GREY if name.startswith("control") else _COLOURS[0]
            margin = 100 * gap.variance.margin
            axes.errorbar([100 * gap.value], [name], xerr=margin, fmt="o", color=colour)
    axes.axvline(0, color="k", linewidth=0.6)
    axes.set_xlabel("gap in points (95%)")
    axes.margins(y=0.15)
    axes.invert_yaxis()
