"""Stored results as the service's page takes them. It runs in processes of the service's own."""

import pickle
from functools import lru_cache
from pathlib import PurePosixPath

from featstore.service.views import Answer, Score, Summary
from featstore.storage.layout import Layout
from featstore.storage.records import EntryName, Record
from probes.grouping import grouped
from probes.parsing import layers_text
from probes.reporting.analyses import analysis_sections, intervention_sections, not_drawn_by
from probes.reporting.content import Figure, Line, Lines, Number, Point, Section, Table
from probes.reporting.files import PAGE, as_csv, item_names, report_page
from probes.reporting.latex import as_latex
from probes.reporting.sections import Outline, version_text
from probes.reporting.study import Grouping
from probes.statistics.runs import Runs
from probes.stored.listing import (
    StoredResult,
    stored_analyses,
    stored_interventions,
    stored_results,
)
from probes.wording import baseline_names, probe_text, task_text

_reports: dict[str, tuple[str, list[Section], int]] = {}
"""For the last few corpora: the state in which each was read, its sections, and its results."""
_REPORTS_KEPT = 4


class ProbeViews:
    def summary(self, layout: Layout, state: str, name: EntryName) -> Summary:
        results, edits = _stored(layout, state)
        own = (
            r
            for r in results
            if r.tested.name.key == name.key
            and r.facets.layers
            and not (r.spec.units or r.spec.head is not None)
        )
        answers = list(map(_answer, grouped(own, lambda result: result.apart_from("layers"))))
        # What a plain featstore probe makes comes first.
        answers.sort(key=lambda each: (each.task != "upos", len(each.title), each.title))
        rows = [
            row
            for row in edits
            if (row["model"], row["site"]) == (name.model, name.site)
            and name.corpus in (row["corpus"], row["fit_corpus"])
        ]
        tables = [
            (f"{section.title}. {item.title}", item.headers, _texts(item))
            for section in intervention_sections(rows, {})
            for item in section.items
            if isinstance(item, Table)
        ]
        return Summary(answers, tables)

    def chart(self, answer: Answer) -> bytes:
        def point(each: Score) -> Point:
            ends = each.interval and (100 * each.interval[0], 100 * each.interval[1])
            return Point(each.layers, 100 * each.score, ends)

        lines = [Line("probe", list(map(point, answer.scores)), 0)]
        controls = [
            Point(s.layers, 100 * s.control) for s in answer.scores if s.control is not None
        ]
        lines += [Line("control", controls, 1, dashed=True)] * bool(controls)
        names = [each.layers for each in answer.scores]
        single = [int(name) for name in names if name.isdecimal()]
        steps = list(map(str, range(single[0], single[-1] + 1))) if single else []
        levels = {name: 100 * level for name, level in answer.baselines.items()}
        categories = list(dict.fromkeys([*steps, *names]))
        chart = Lines("layer", f"test {answer.metric}, %", lines, levels, categories)
        return _drawn(pickle.dumps(chart), "png")

    def report_file(self, layout: Layout, state: str, corpus: str, file: str) -> bytes | None:
        """Its figures and tables go with the page that was last asked for."""
        known = _reports.pop(corpus, None)
        if not known or (file == PAGE and known[0] != state):
            known = state, *_report(layout, state, corpus)
        _, sections, count = _reports[corpus] = known
        for old in list(_reports)[:-_REPORTS_KEPT]:
            del _reports[old]
        if file == PAGE:
            return report_page(sections, count, None) if sections else None
        path, names = PurePosixPath(file), dict(item_names(sections))
        kind = f"{path.parent}{path.suffix}"
        for item in (i for section in sections for i in section.items if names[id(i)] == path.stem):
            if isinstance(item, Figure) and kind in ("figures.png", "figures.pdf"):
                return _drawn(pickle.dumps(item.chart), path.suffix[1:])
            if isinstance(item, Table) and kind in ("tables.csv", "tables.tex"):
                return (as_csv if kind == "tables.csv" else as_latex)(item).encode()
        return None


@lru_cache(1)
def _stored(layout: Layout, state: str) -> tuple[list[StoredResult], list[Record]]:
    return stored_results(layout, skip_damaged=True), stored_interventions(layout)


@lru_cache(128)
def _drawn(chart: bytes, kind: str) -> bytes:
    """By the chart's content, so that only one which has changed is drawn again."""
    from probes.reporting.drawing import render  # Only one of the processes draws.

    return render(pickle.loads(chart), [kind])[0][kind]


def _report(layout: Layout, state: str, corpus: str) -> tuple[list[Section], int]:
    results, edits = _stored(layout, state)
    chosen = [r for r in results if corpus in (r.entry.name.corpus, r.tested.name.corpus)]
    outline = Outline(results, Grouping([], [], None), None, "form", None, details=False)
    analyses = [each for each in stored_analyses(layout) if each.entry.name.corpus == corpus]
    chosen = not_drawn_by(analyses, chosen)
    edits = [row for row in edits if corpus in (row["corpus"], row["fit_corpus"])]
    sections = outline.sections(chosen) + analysis_sections(analyses)
    return [*sections, *intervention_sections(edits, {})], len({each.id for each in chosen})


def _texts(table: Table) -> list[list[str]]:
    return [[c.text if isinstance(c, Number) else str(c or "") for c in row] for row in table.rows]


def _answer(results: list[StoredResult]) -> Answer:
    every = list(map(Runs.of, grouped(results, lambda result: result.facets.layers)))
    best = next(runs for runs in every if runs.first.is_best)
    first, row = best.first, best.row
    levels = {name: best.mean(field) for name, field in baseline_names(row).items()}
    parts = [
        f"{task_text(row)}, {probe_text(row)}",
        first.facets.test_corpus and f"trained on {first.facets.corpus}",
        first.spec.train_fraction < 1 and f"{100 * first.spec.train_fraction:g}% of train",
    ]
    return Answer(
        title=", ".join(str(part) for part in parts if part) + version_text(first),
        metric=best.metric.title,
        scores=list(map(_score, every)),
        best=_score(best),
        baselines={name: level for name, level in levels.items() if level is not None},
        seeds=max(len(runs.by_seed) for runs in every),
        has_predictions=not first.spec.is_structural,
        task=first.spec.task,
    )


def _score(runs: Runs) -> Score:
    low, high = runs.row["score_low"], runs.row["score_high"]
    interval = None if low is None or len(runs.by_seed) > 1 else (low, high)
    layers = layers_text(runs.facets.layers)
    return Score(layers, runs.first.id, runs.score, interval, runs.mean("control_score"))
