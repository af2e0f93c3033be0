"""Writes a report's folder: the page, and each figure and table as files."""

import base64
import json
import logging
import re
from collections.abc import Iterator
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2

import featstore
from featstore import Store, progress
from featstore.errors import ConflictError, NotFoundError, require_choice
from featstore.paths import PathLike, output_path
from featstore.store import layout_of
from featstore.templates import html_environment
from probes.analyses.stored import Analysis, stored_analyses
from probes.defaults import BASELINES, TWIN
from probes.parsing import Names, parse_names, whole_number
from probes.reporting import content
from probes.reporting.analyses import analysis_sections, is_chosen, not_drawn_by
from probes.reporting.content import Figure, Section, Table
from probes.reporting.drawing import render
from probes.reporting.formats import as_csv, as_latex
from probes.reporting.sections import Outline
from probes.reporting.series import Grouping
from probes.stored.access import GivenStore, results_in
from probes.stored.listing import Stored
from probes.stored.selectors import Tests, having, matching, parse_selectors, passing, require_each
from probes.tasks.label_maps import GivenMap, given_map

log = logging.getLogger(__name__)

PAGE = "index.html"
_MANIFEST = "report.json"
_OWN_FILE = re.compile(r"index\.html|(figures|tables)/[a-z0-9-]+\.(pdf|png|csv|tex)")
_ONLY_ANALYSES = "only_analyses"
_MOST_ROWS_ON_THE_PAGE = 300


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
    tests, folder = parse_selectors(selectors), _folder(out)
    opened = store if isinstance(store, Store) else featstore.open(store)
    results, every_analysis = results_in(opened), stored_analyses(layout_of(opened))
    analyses = [each for each in every_analysis if is_chosen(each, selectors)]
    chosen = []
    if not analyses or passing(results, tests):
        require_each(chosen := matching(results, tests), selectors)
    if not tests.keys() & {"units", "one_tag", "probe"}:
        chosen = not_drawn_by(every_analysis, chosen)
    chosen += _twins(results, chosen, tests)
    grouping.check(chosen)
    outline = Outline(results, grouping, against_layer, baseline, given_map(classes), details)
    if not (sections := outline.sections(chosen) + analysis_sections(analyses)):
        raise NotFoundError("These results are only word2tag's. Make others with featstore probe.")
    ids = sorted({*(result.id for result in chosen), *(each.record["id"] for each in analyses)})
    made = report_files(sections, len(ids))
    if not overwrite:
        _refuse_other_files(folder, made, "Choose another --out, or pass --overwrite.")
    _write(folder, made, {"results": ids})
    return folder / PAGE


def write_analyses(analyses: list[Analysis], out: PathLike) -> None:
    """A report of just these."""
    ids = sorted(each.record["id"] for each in analyses)
    folder, made = _folder(out), report_files(analysis_sections(analyses), len(ids))
    if written_files(folder) and not _manifest(folder).get(_ONLY_ANALYSES):
        raise ConflictError(
            f"{folder} holds a whole report. Choose another --out, or run featstore report again, "
            "which will show this too."
        )
    _refuse_other_files(folder, made, "Choose another --out.")
    _write(folder, made, {"results": ids, _ONLY_ANALYSES: True})


def _folder(out: PathLike) -> Path:
    if (folder := output_path(out)).exists() and not folder.is_dir():
        raise ConflictError(f"{folder} is a file. Give --out a folder.")
    return folder


def _twins(results: list[Stored], chosen: list[Stored], tests: Tests) -> list[Stored]:
    """A model's untrained twin is one of its baselines, so choosing the model chooses it too."""
    models = {result.facets.model for result in chosen}
    twins = {TWIN.format(model=model) for model in models} - models
    others = {name: test for name, test in tests.items() if name not in ("model", "meta")}
    return passing(results, others | {"model": having("model", twins)})


def written_files(folder: Path) -> list[str]:
    """Those of the report that is there. No other file in its folder is ever touched."""
    try:
        names = _manifest(folder)["featstore_report"]
        return [name for name in names if _OWN_FILE.fullmatch(name)]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return []


def _manifest(folder: Path) -> Any:
    return json.loads((folder / _MANIFEST).read_bytes())


def _refuse_other_files(folder: Path, made: dict[str, bytes], advice: str) -> None:
    earlier = written_files(folder)
    own = {*earlier, *([_MANIFEST] if earlier else [])}
    taken = [name for name in (*made, _MANIFEST) if name not in own and (folder / name).exists()]
    if taken:
        raise ConflictError(f"{folder / taken[0]} is not from a report. {advice}")


def _write(folder: Path, made: dict[str, bytes], content: dict[str, Any]) -> None:
    earlier = written_files(folder)

    def note(names: list[str]) -> None:
        manifest = {"featstore_report": names, "version": 1, **content}
        (folder / _MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="ascii")

    folder.mkdir(parents=True, exist_ok=True)
    note([*earlier, *made])  # So that a run that is cut short leaves no file unaccounted for.
    for name, data in made.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
    for name in set(earlier) - made.keys():
        (folder / name).unlink(missing_ok=True)
    note(list(made))


def report_files(sections: list[Section], results: int) -> dict[str, bytes]:
    made: dict[str, bytes] = {}
    names, images, incomplete = dict(item_names(sections)), {}, []
    items = [item for section in sections for item in section.items]
    with progress.track("Drawing", sum(isinstance(i, Figure) for i in items), "figures") as bar:
        for item in items:
            name = names[id(item)]
            if isinstance(item, Table):
                made[f"tables/{name}.csv"] = as_csv(item).encode()
                made[f"tables/{name}.tex"] = as_latex(item).encode()
                continue
            drawn, complete = render(item.chart)
            made |= {f"figures/{name}.{kind}": drawn[kind] for kind in ("pdf", "png")}
            images[id(item)] = base64.b64encode(drawn["svg"]).decode()
            incomplete += [] if complete else [name]
            bar.advance(1)
    if incomplete:
        log.warning(
            "The fonts here lack some characters of %d figures, such as %s, which show boxes for "
            "them. Install Noto Sans CJK or Noto Sans; the tables have the text.",
            *(len(incomplete), incomplete[0]),
        )
    environment = html_environment(jinja2.StrictUndefined)
    page = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    made[PAGE] = page.render(
        sections=sections,
        name=lambda each: names[id(each)],
        image=lambda each: images[id(each)],
        is_a=lambda each, kind: isinstance(each, getattr(content, kind)),
        most_rows=_MOST_ROWS_ON_THE_PAGE,
        results=results,
        version=version("featstore"),
    ).encode()
    return made


def item_names(sections: list[Section]) -> Iterator[tuple[int, str]]:
    """For anchors and files. A title is never a path: only ASCII letters and digits are kept."""
    used: set[str] = set()

    def unused(stem: str) -> str:
        candidates = (stem + f"-{n}" * (n > 1) for n in range(1, len(used) + 2))
        used.add(name := next(each for each in candidates if each not in used))
        return name

    def slug(title: str) -> str:
        return "-".join(re.findall(r"[a-z0-9]+", title.lower()))[:70].strip("-")

    for section in sections:
        yield id(section), (prefix := unused(slug(section.title).removesuffix("-probe")))
        for item in section.items:
            yield id(item), unused(f"{prefix}--{slug(item.title)}")
