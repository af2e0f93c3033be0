"""The page at /, in a real browser."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import transformers
from playwright.sync_api import sync_playwright

import encoders
import featstore
import probes
from encoders.building.requests import AllowedBuilds
from featstore.service.limits import Limits
from featstore.service.store import state_of
from featstore.store import layout_of
from probes.reporting import drawing, views
from site_support import save_architecture
from support import SCRIPT, needs
from text_support import exact, statements

ODD = '<script>alert(1)</script> "é" \\ $x'
TOKEN = "a-token-for-these-tests-only"


@pytest.fixture
def format():
    return "hdf5"


@pytest.fixture
def visit():
    """Gives a page, and a list of what it fetched or complained of."""
    program = needs("chromium", "chromium-browser", "google-chrome")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program) as browser,
    ):

        def opened(url, **settings):
            page, events = browser.new_context(**settings).new_page(), []
            for event in ("request", "console", "dialog", "pageerror"):
                page.on(event, events.append)
            page.goto(url)
            return page, events

        yield opened


def cells_of(page, table):
    page.wait_for_selector("#results:not([aria-busy])")
    return page.evaluate(
        f"[...document.querySelectorAll('{table} tr')]"
        ".map(row => [...row.cells].slice(1).map(cell => cell.textContent))"
    )


def click(page, role, name):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).click()
    page.wait_for_selector("#results:not([aria-busy])")


def run_pasted(lines, **variables):
    environment = os.environ | {"PATH": f"{Path(SCRIPT).parent}:{os.environ['PATH']}"} | variables
    done = subprocess.run(["bash", "-ec", lines], env=environment, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()


def test_it_leads_with_the_answer_and_its_viewer_finds_words_and_errors(service, features, visit):
    found = probes.run(features, layers="all", task=["upos", "Number"], control=True)
    page, _ = visit(service.page)
    for line, task in zip(cells_of(page, "#answers")[1:], ("upos", "Number"), strict=True):
        best = found.loc[found[found.task == task]["dev_score"].idxmax()]
        score, baseline, control = (
            f"{100 * best[n]:.1f}" for n in ("score", "baseline", "control_score")
        )
        assert line[1:4] + line[5:] == [
            str(best["layer"]),
            score,
            f"most frequent tag {baseline}",
            control,
        ]
    assert page.locator("img").count() == 1
    assert not [each for each in service.asked if "report" in each]

    def shown(task="upos"):
        cells, number = cells_of(page, "#tags"), int(page.input_value("[type=number]"))
        every = [probes.load("store", id).predictions() for id in found[found.task == task].id]
        own = [each[each.sentence == number].set_index("position") for each in every]
        forms = list(features.select(sentence=number).words["form"])
        columns = [own[0]["label"], *(each["predicted"] for each in own)]
        tags = [[column.get(n, "") for n in range(len(forms))] for column in columns]
        assert cells == [forms, *tags]
        wrong = sum((each["label"] != each["predicted"]).sum() for each in own)
        assert page.locator("#tags .wrong").count() == wrong
        return number, np.array(cells)

    def marked():
        return page.locator("#tags mark").all_text_contents()

    click(page, "link", "Look at the predictions")
    first, _ = shown()
    click(page, "link", "Next")
    assert shown()[0] == first + 1
    page.fill("[name=word]", (word := features.words["form"].iloc[-2]).upper())
    click(page, "button", "Find next")
    assert set(marked()) == {word} <= set(shown()[1][0])
    page.fill("[name=word]", "<b>absent")
    click(page, "button", "Find next")
    assert "No test sentence has that" in page.inner_text("#sentence")
    page.select_option("[name=layer]", "0"), page.select_option("[name=other]", "2")
    for button, rival in (("Next error", 1), ("Next difference", 4)):
        click(page, "button", button)
        cells = shown()[1]
        assert marked() == list(cells[0][cells[2] != cells[rival]]) != []
    click(page, "link", "Number, linear")
    click(page, "link", "Look at the predictions")
    shown("Number")


@pytest.mark.parametrize("way_in", ["address", "password"])
def test_the_page_stands_alone_and_its_lines_run(model, serve, visit, way_in, monkeypatch):
    statements().drop(columns="label").to_csv("pets.csv", index=False)
    encoders.build("store", model, "pets.csv", rows="text")
    features = encoders.build("store", model, "pets.csv", rows="text", model_name=ODD).features
    probes.run(features, layers="all", task="animal")
    service = serve(token=TOKEN)
    login = {"username": "", "password": TOKEN} if way_in == "password" else None
    url = service.url if login else service.page
    page, events = visit(url, http_credentials=login, viewport={"width": 380, "height": 800})
    with page.expect_navigation():
        page.select_option("[name=model]", ODD)
    assert [line[0] for line in cells_of(page, "#stored tbody")] == ["pets.csv"]
    click(page, "link", ODD)
    page.wait_for_function("() => document.images[0].naturalWidth > 0")
    page.click("#login summary")
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    assert page.locator("main script").count() == 0
    assert set(page.locator(".address").all_text_contents()) == {service.url}
    assert (page.context.cookies(), TOKEN in page.content()) == ([], False)
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("another-user").absolute()))
    monkeypatch.setenv("FEATSTORE_TOKEN", "")
    if login:
        run_pasted("\n".join(page.locator("#entry .shell").all_inner_texts()))
    else:
        exec("\n".join(page.locator("#entry .python").all_inner_texts()), names := {})
        assert names["f"].model == ODD
        np.testing.assert_array_equal(names["vectors"], features.layer(2))
        page.get_by_role("link", name="The whole report").click()
        page.wait_for_function(
            "() => document.images[0]?.src.includes('figures') && document.images[0].naturalWidth"
        )
    assert all(each.url.startswith((service.url, "data:")) for each in events)


def test_an_empty_store_says_what_to_run_until_there_is_an_answer(model, corpus, serve, visit):
    builds = AllowedBuilds.of(
        str(featstore.open(create=True).path), [str(model)], Limits(min_free=0)
    )
    page, _ = visit(serve(builds=builds).page)
    assert "The store is empty" in page.inner_text("main")
    run_pasted(page.inner_text("#next"), CORPUS="tiny")
    page.wait_for_selector("#jobs td:text('done')")
    page.reload()
    run_pasted(page.inner_text("#next"))
    page.reload()
    assert [line[0] for line in cells_of(page, "#answers tbody")] == ["accuracy"]


def test_texts_tokens_sites_numbers_and_interventions_are_shown(serve, visit):
    (table := statements()).to_csv("pets.csv", index=False)
    model = save_architecture("gpt2", auto=transformers.AutoModelForCausalLM)
    texts = exact(model, "pets.csv", rows="text", site="mlp").features
    tokens = exact(model, "pets.csv", rows="token").features
    (label, _), _ = probes.run(texts, 1, ["label", "score"])["id"], probes.run(tokens, 1, "animal")
    encoders.intervene("store", model, "pets.csv", steer=label, scale=2, draws=2)
    service = serve()
    page, _ = visit(service.page)
    page.goto(f"{page.url}?entry={texts._entry.name.key}&sentence=0")
    first = probes.load("store", label).predictions().iloc[0]
    cell = f"{first['predicted']} {first['log_odds']:+.2f}"
    assert cells_of(page, "#tags") == [["text"], [str(first["label"])], [cell]]
    assert "mlp site" in page.inner_text("h2")
    assert "after less random" in page.locator(".edit").text_content()
    click(page, "link", "score, ridge, by R²")
    click(page, "link", "Look at the predictions")
    scores = table.set_index("statement")["score"]
    assert float(cells_of(page, "#tags")[1][0]) == pytest.approx(
        scores[page.inner_text(".text")], 1e-3
    )
    page.goto(
        f"{page.url.partition('?')[0]}?entry={tokens._entry.name.key}&sentence=0&find=word&word=OWL"
    )
    assert "owl" in "".join(cells_of(page, "#tags")[0])


def test_only_what_is_asked_for_and_has_changed_is_drawn(features, monkeypatch):
    drawn, layout, shown = [], layout_of("store"), views.ProbeViews()
    monkeypatch.setattr(
        drawing, "render", lambda chart, kinds: drawn.append(kinds) or ({"png": b""}, True)
    )
    views._drawn.cache_clear()

    def visit_report():
        file = "figures/tiny-upos-linear--accuracy-by-layer.png"
        assert file.encode() in shown.report_file(layout, state_of(layout), "tiny", "index.html")
        shown.report_file(layout, state_of(layout), "tiny", file)
        return len(drawn)

    probes.run(features, "0-1")
    assert (visit_report(), drawn) == (1, [["png"]])
    probes.run(features, "0-1", "Number")
    assert visit_report() == 1
    probes.run(features, 2)
    assert visit_report() == 2
