"""Stored results as the service's page takes them."""

from featstore.service.page import Chart, Report, Tagging
from featstore.storage.layout import Layout
from probes.grouping import grouped
from probes.parsing import layers_text
from probes.reporting.analyses import analysis_sections, not_drawn_by
from probes.reporting.content import Figure
from probes.reporting.files import item_names, report_files
from probes.reporting.sections import Outline
from probes.reporting.study import Grouping
from probes.stored.listing import StoredResult, stored_analyses, stored_results
from probes.stored.rows import row_of
from probes.wording import probe_text, task_text


class ProbeViews:
    def taggings(self, layout: Layout) -> list[Tagging]:
        probed = (
            r
            for r in stored_results(layout, skip_damaged=True)
            if r.facets.layers
            and r.saved["counts"]["words"]
            and not (r.spec.is_structural or r.spec.units or r.spec.has_numbers)
        )
        groups = grouped(probed, lambda result: (result.apart_from("layers"), result.seed))
        # What a plain featstore probe makes comes first.
        groups.sort(key=lambda g: (g[0].spec.task != "upos", len(_title(g[0])), _title(g[0])))
        return list(map(_tagging, groups))

    def report(self, layout: Layout, corpus: str) -> Report:
        results = stored_results(layout, skip_damaged=True)
        chosen = [r for r in results if corpus in (r.entry.name.corpus, r.tested.name.corpus)]
        outline = Outline(results, Grouping([], [], None), None, "form", None, details=False)
        analyses = [each for each in stored_analyses(layout) if each.entry.name.corpus == corpus]
        chosen = not_drawn_by(analyses, chosen)
        if not (sections := outline.sections(chosen) + analysis_sections(analyses)):
            return Report({}, [])
        names = dict(item_names(sections))
        charts = [
            Chart(section.title, item.title, item.note, f"figures/{names[id(item)]}.png")
            for section in sections
            for item in section.items
            if isinstance(item, Figure)
        ]
        return Report(report_files(sections, len({result.id for result in chosen})), charts)


def _tagging(results: list[StoredResult]) -> Tagging:
    name = results[0].tested.name
    by_layers = {
        layers_text(r.facets.layers): (r.id, r.saved["scores"]["accuracy"]) for r in results
    }
    return Tagging(name.key, _title(results[0]), by_layers)


def _title(result: StoredResult) -> str:
    facets = result.facets
    row = row_of({"main": result.saved}, result.spec, result.entry, result.tested)
    parts = [
        f"{task_text(row)}, {probe_text(row)}",
        facets.test_corpus and f"trained on {facets.corpus}",
        facets.task.train_fraction < 1 and f"{100 * facets.task.train_fraction:g}% of train",
        "metric" in result.spec.changed() and f"chosen by {result.metric.title}",
        result.seed and f"seed {result.seed}",
    ]
    return ", ".join(str(part) for part in parts if part)
