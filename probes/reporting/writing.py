"""Report: chooses results, and writes them as a folder."""

from pathlib import Path
from typing import Any

import featstore
from featstore import Store
from featstore.errors import ConflictError, NotFoundError, require_choice
from featstore.paths import PathLike
from featstore.store import layout_of
from featstore.wording import whole_number
from probes.parsing import Names, parse_names
from probes.reporting.analyses import (
    analysis_sections,
    intervention_sections,
    is_chosen,
    not_drawn_by,
)
from probes.reporting.files import (
    PAGE,
    read_manifest,
    refuse_other_files,
    report_files,
    report_folder,
    write_report,
    written_files,
)
from probes.reporting.sections import Outline
from probes.reporting.study import Grouping
from probes.spec import BASELINES, TWIN
from probes.stored.access import GivenStore, results_in
from probes.stored.listing import Analysis, StoredResult, stored_analyses, stored_interventions
from probes.stored.selectors import Tests, having, matching, parse_selectors, passing, require_each
from probes.tasks.label_maps import GivenMap, parse_label_map

_ONLY_ANALYSES = "only_analyses"


def report(
    store: GivenStore = None,
    out: PathLike = "report",
    *,
    group_by: Names = None,
    average_over: Names = None,
    x: str | None = None,
    against_layer: int | None = None,
    baseline: str = "form",
    classes: GivenMap = None,
    details: bool = False,
    overwrite: bool = False,
    **selectors: Any,
) -> Path:
    """As `featstore report`, whose flags the arguments are. Returns the page's path."""
    require_choice("--baseline", baseline, list(BASELINES))
    if against_layer is not None:
        against_layer = whole_number("--against-layer", against_layer, 0)
    grouping = Grouping(
        parse_names("--group-by", group_by), parse_names("--average-over", average_over), x
    )
    tests, folder = parse_selectors(selectors), report_folder(out)
    opened = store if isinstance(store, Store) else featstore.open(store)
    results, every_analysis = results_in(opened), stored_analyses(layout_of(opened))
    analyses = [each for each in every_analysis if is_chosen(each, selectors)]
    edits = list(intervention_sections(stored_interventions(layout_of(opened)), selectors))
    chosen = []
    if not (analyses or edits) or passing(results, tests):
        require_each(chosen := matching(results, tests), selectors)
    if not tests.keys() & {"units", "one_tag", "probe"}:
        chosen = not_drawn_by(every_analysis, chosen)
    chosen += _twins(results, chosen, tests)
    grouping.check(chosen)
    outline = Outline(
        results, grouping, against_layer, baseline, parse_label_map("--classes", classes), details
    )
    if not (sections := outline.sections(chosen) + analysis_sections(analyses) + edits):
        raise NotFoundError("These results are only word2tag's. Make others with featstore probe.")
    ids = sorted({*(result.id for result in chosen), *(each.record["id"] for each in analyses)})
    made = report_files(sections, len(ids))
    if not overwrite:
        refuse_other_files(folder, made, "Choose another --out, or pass --overwrite.")
    write_report(folder, made, {"results": ids})
    return folder / PAGE


def write_analyses(analyses: list[Analysis], out: PathLike) -> None:
    """A report of just these."""
    ids = sorted(each.record["id"] for each in analyses)
    folder, made = report_folder(out), report_files(analysis_sections(analyses), len(ids))
    if written_files(folder) and not read_manifest(folder).get(_ONLY_ANALYSES):
        raise ConflictError(
            f"{folder} holds a whole report. Choose another --out, or run featstore report again, "
            "which will show this too."
        )
    refuse_other_files(folder, made, "Choose another --out.")
    write_report(folder, made, {"results": ids, _ONLY_ANALYSES: True})


def _twins(
    results: list[StoredResult], chosen: list[StoredResult], tests: Tests
) -> list[StoredResult]:
    """A model's untrained twin is one of its baselines, so choosing the model chooses it too."""
    models = {result.facets.model for result in chosen}
    twins = {TWIN.format(model=model) for model in models} - models
    others = {name: test for name, test in tests.items() if name not in ("model", "meta")}
    return passing(results, others | {"model": having("model", twins)})
