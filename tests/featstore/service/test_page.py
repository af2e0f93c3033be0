"""The page at /, in a real browser."""

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import featstore
import probes
from support import needs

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


def tags_on(page):
    return page.evaluate(
        "[...document.querySelectorAll('#tags tr')]"
        ".map(row => [...row.cells].slice(1).map(cell => cell.textContent))"
    )


def test_the_viewer_shows_each_layers_predictions(service, features, visit):
    found = probes.run(features, layers="all", task=["upos", "Number"])
    page, _ = visit(service.page)

    def assert_shows(task):
        number = int(page.input_value("[name=sentence]"))
        every = [probes.load("store", id).predictions() for id in found[found.task == task].id]
        own = [each[each.sentence == number].set_index("position") for each in every]
        forms = list(features.select(sentence=number).words["form"])
        columns = [own[0]["label"], *(each["predicted"] for each in own)]
        tags = [[column.get(n, "") for n in range(len(forms))] for column in columns]
        assert tags_on(page) == [forms, *tags]
        wrong = sum((each["label"] != each["predicted"]).sum() for each in own)
        assert page.locator("#tags .wrong").count() == wrong
        return number, wrong

    first, _ = assert_shows("upos")
    with page.expect_navigation():
        page.get_by_role("link", name="Next", exact=True).click()
    assert assert_shows("upos")[0] == first + 1
    with page.expect_navigation():
        page.select_option("[name=probe]", label="Number, linear")
    assert_shows("Number")
    with page.expect_navigation():
        page.fill("[name=sentence]", "0"), page.click("button")
    with page.expect_navigation():
        page.get_by_role("link", name="Next with an error").click()
    assert assert_shows("Number")[1] > 0


@pytest.mark.parametrize("way_in", ["address", "password"])
def test_the_page_stands_alone_and_its_python_runs(build, serve, visit, way_in):
    build()
    probes.run(features := build(model_name=ODD).features, layers="all")
    service = serve(token=TOKEN)
    login = {"username": "", "password": TOKEN} if way_in == "password" else None
    url = service.url if login else service.page
    page, events = visit(url, http_credentials=login, viewport={"width": 380, "height": 800})
    with page.expect_navigation():
        page.get_by_role("link", name=ODD).click()
    page.wait_for_selector("#charts img")
    page.wait_for_load_state("networkidle")
    assert min(page.evaluate("[...document.images].map(each => each.naturalWidth)")) > 0
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    assert page.locator("main script").count() == 0
    assert set(page.locator(".address").all_text_contents()) == {service.url}
    assert page.context.cookies() == []
    exec(page.locator("#entry code").first.inner_text(), names := {})
    assert names["f"].model == ODD
    np.testing.assert_array_equal(names["vectors"], features.layer(2))
    page.get_by_role("link", name="The whole report").click()
    page.wait_for_selector("text=Probing report")
    assert all(each.url.startswith((service.url, "data:")) for each in events)


def test_entries_and_results_appear_without_a_restart(build, serve, visit):
    featstore.open(create=True)
    page, _ = visit(serve().page)
    assert "The store is empty" in page.inner_text("main")
    features = build().features
    page.reload()
    page.wait_for_selector("text=No probe on this corpus")
    probes.run(features, layers=[0, 1])
    page.reload()
    page.wait_for_selector("#charts img")
    assert len(tags_on(page)) == 4
