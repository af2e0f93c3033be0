import os
import re
import runpy
import shlex
import shutil

import pytest

import cli
from support import ROOT, SAMPLE, SCRIPT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_examples_run(command, tmp_path, monkeypatch):
    shutil.copytree(SAMPLE.parent, tmp_path / "examples")
    monkeypatch.setenv("PATH", str(SCRIPT.parent), prepend=os.pathsep)
    ran = []
    for page in sorted(PAGES, key=lambda page: page.stem != "getting-started"):
        names = {}
        blocks = re.findall(r"```(bash|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
        for language, code in blocks:
            if language == "python":
                exec(compile(code, page.name, "exec"), names)
            else:
                for line in code.splitlines():
                    command(shlex.join(shlex.split(line)[1:]))
            ran.append(page.stem)
    assert set(ran) >= {"getting-started", "python", "store-format"}


def test_the_reference_has_every_commands_help():
    script = runpy.run_path(ROOT / "docs" / "update_commands.py")
    page = script["PAGE"].read_text("utf-8")
    assert re.findall(r"^Usage: featstore (\w+)", page, re.MULTILINE) == list(cli.COMMANDS)
    assert page == script["updated"](page), "Run docs/update_commands.py."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text("utf-8")
