"""From a report's sections to its files: the page, and each figure and table."""

import base64
import logging
import re
from collections.abc import Iterator
from importlib.metadata import version
from importlib.resources import files

import jinja2

from featstore import progress
from featstore.templates import html_environment
from probes.reporting import content
from probes.reporting.content import Figure, Section, Table
from probes.reporting.drawing import render
from probes.reporting.formats import as_csv, as_latex

log = logging.getLogger(__name__)

PAGE = "index.html"
_MOST_ROWS_ON_THE_PAGE = 300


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
