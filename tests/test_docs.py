import os
import re
import runpy
import shlex
import shutil
from itertools import takewhile

import nbformat
import pytest
from nbclient import NotebookClient

import cli
import encoders
import featstore
import probes
from support import ROOT, SCRIPT

UPDATE = runpy.run_path(ROOT / "docs" / "update.py")
MANUAL = UPDATE["pages"]()
PAGES = [*ROOT.glob("*.md"), *MANUAL]
MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
WITHOUT_THE_HUB = [page for page in MANUAL if page.stem in ("train-an-lstm", "lstm", "own-model")]


def blocks(text, *languages):
    return [code for language, code in UPDATE["BLOCK"].findall(text) if language in languages]


def openings(text):
    """The words of each output down to its table's rule. Scores may differ between machines."""
    outputs = [each for code in blocks(text, "console") for each in code.split("$ featstore")[1:]]
    heads = (takewhile(lambda line: "─" not in line, each.splitlines()[:4]) for each in outputs)
    return [re.findall(r"[A-Za-z]{3,}", " ".join(head)) for head in heads]


@pytest.mark.parametrize(
    "pages",
    [
        pytest.param(WITHOUT_THE_HUB, id="offline"),
        pytest.param(
            [p for p in MANUAL if p not in WITHOUT_THE_HUB], marks=pytest.mark.hub, id="hub"
        ),
        pytest.param([UPDATE["README"]], marks=pytest.mark.hub, id="readme"),
    ],
)
def test_the_examples_run_and_print_what_is_shown(pages, request, tmp_path, monkeypatch):
    for name in MODELS if request.node.get_closest_marker("hub") else ():
        request.getfixturevalue("download")(name)
    monkeypatch.setenv("PATH", str(SCRIPT.parent), prepend=os.pathsep)
    ran = UPDATE["run_examples"](pages, tmp_path)
    assert any(map(openings, ran.values()))
    for page, text in ran.items():
        assert openings(text) == openings(page.read_text("utf-8")), "Run docs/update.py --outputs."


@pytest.mark.hub
def test_the_examples_run_in_the_notebook(download, tmp_path):
    download(MODELS[0])
    folder = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    notebook = nbformat.read(folder / "tour.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    shown = [each.get("data", {}) for cell in notebook.cells for each in cell.get("outputs", [])]
    assert any("best on dev" in each.get("text/html", "") for each in shown)
    assert any("image/png" in each for each in shown)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_that_need_the_readers_files_have_real_flags_and_links_lead_somewhere(page):
    text = page.read_text("utf-8")
    for code in blocks(text, "py"):
        compile(code, page.name, "exec")
    for line in "".join(blocks(text, "sh")).replace("\\\n", "").splitlines():
        if line.startswith("featstore "):
            _, name, *arguments = shlex.split(line, comments=True)
            cli.main.get_command(None, name).make_context(name, arguments).close()
    links = re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]+)', text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_site_has_every_page_command_and_public_name():
    assert sorted(MANUAL) == sorted((ROOT / "docs").rglob("*.md"))
    page = UPDATE["COMMANDS"].read_text("utf-8")
    assert page == UPDATE["with_help"](page), "Run docs/update.py."
    documented = re.findall(r"^::: (\S+)", (ROOT / "docs/reference/python.md").read_text(), re.M)
    packages = featstore, encoders, probes
    assert sorted(documented) == sorted(f"{p.__name__}.{n}" for p in packages for n in p.__all__)
