"""From a report's sections to its files: the page, and each figure and table."""

import base64
import csv
import io
import json
import logging
import re
from collections.abc import Iterator
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from featstore import progress
from featstore.errors import ConflictError, SettingError, listed
from featstore.paths import PathLike, output_path
from featstore.storage.paths import write_file
from featstore.wording import as_text_cell, html_environment, printable
from probes.reporting import content
from probes.reporting.content import Cell, Chart, Excerpt, Figure, Heat, Number, Section, Table
from probes.reporting.latex import as_latex

log = logging.getLogger(__name__)

PAGE = "index.html"
_MOST_ROWS_ON_THE_PAGE = 300

_FORMATS = (".png", ".pdf", ".svg")


def report_files(sections: list[Section], results: int) -> dict[str, bytes]:
    from probes.reporting.drawing import render  # matplotlib is slow to import.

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
    return made | {PAGE: report_page(sections, results, images)}


def report_page(sections: list[Section], results: int, images: dict[int, str] | None) -> bytes:
    """It holds the `images`, which are SVG in base64. Without them, it shows the figures' files."""
    environment, names = html_environment(strict=True), dict(item_names(sections))
    page = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return page.render(
        sections=sections,
        name=lambda each: names[id(each)],
        image=None if images is None else lambda each: images[id(each)],
        is_a=lambda each, kind: isinstance(each, getattr(content, kind)),
        most_rows=_MOST_ROWS_ON_THE_PAGE,
        results=results,
        version=version("featstore"),
    ).encode()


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


_MANIFEST = "report.json"
_OWN_FILE = re.compile(r"index\.html|(figures|tables)/[a-z0-9-]+\.(pdf|png|csv|tex)")


def report_folder(out: PathLike) -> Path:
    if (folder := output_path(out)).exists() and not folder.is_dir():
        raise ConflictError(f"{folder} is a file. Give --out a folder.")
    return folder


def written_files(folder: Path) -> list[str]:
    """Those of the report that is there. No other file in its folder is ever touched."""
    try:
        names = read_manifest(folder)["featstore_report"]
        return [name for name in names if _OWN_FILE.fullmatch(name)]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return []


def read_manifest(folder: Path) -> Any:
    return json.loads((folder / _MANIFEST).read_bytes())


def refuse_other_files(folder: Path, made: dict[str, bytes], advice: str) -> None:
    earlier = written_files(folder)
    own = {*earlier, *([_MANIFEST] if earlier else [])}
    taken = [name for name in (*made, _MANIFEST) if name not in own and (folder / name).exists()]
    if taken:
        raise ConflictError(f"{folder / taken[0]} is not from a report. {advice}")


def write_report(folder: Path, made: dict[str, bytes], content: dict[str, Any]) -> None:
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


def as_csv(table: Table) -> str:
    lines: list[list[Cell]] = [list(table.headers), *table.rows]
    csv.writer(file := io.StringIO()).writerows([_csv(cell) for cell in line] for line in lines)
    return file.getvalue()


def _csv(cell: Cell) -> str:
    if isinstance(cell, Heat):
        cell = " ".join(f"{w}[{v:.1f}]" for w, v in zip(cell.words, cell.values, strict=True))
    if isinstance(cell, Number):
        return f"{cell.value:.10g}"
    text = "{}>>{}<<{}".format(*cell) if isinstance(cell, Excerpt) else cell or ""
    return as_text_cell(printable(text))


def figure_path(out: PathLike) -> Path:
    """To be checked before the work."""
    if (path := output_path(out)).suffix.lower() not in _FORMATS:
        raise SettingError(f"{path} must end in one of {listed(_FORMATS)}, which sets the format.")
    return path


def save_figure(chart: Chart, path: Path) -> None:
    from probes.reporting.drawing import render  # matplotlib is slow to import.

    write_file(path, render(chart, [kind := path.suffix.lower()[1:]])[0][kind])
