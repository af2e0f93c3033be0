import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import featstore
import probes
from featstore import ConflictError, InputError
from probes.reporting.content import Bars, Excerpt, Figure, Line, Lines, Point, Table, number
from probes.reporting.drawing import render
from probes.reporting.latex import as_latex
from probes.reporting.sections import Outline
from probes.reporting.study import Grouping
from probes.stored.access import results_in
from probing_support import COARSE, made_up_splits, plant
from support import needs

ODD = {"NOUN": "<b>", "VERB": r"$\x_{$", "ADJ": "=1+1", "DET": "[red]%&#~--"}
ODD_MODEL = '_<img src=x onerror="alert(1)"> $5% [red]'


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two target languages at two steps, and the rest of what a report can show."""
    store = tmp_path_factory.mktemp("study") / "store"
    models = [
        plant(
            f"{target}-{step}",
            noise=(3, size),
            store=store,
            meta={"target": target, "step": step, "bleu": bleu, "encoder_sentences": 100 * step},
        )
        for target, bleu in (("es", 30.0), ("fr", 20.0))
        for step, size in ((10, 2), (1000, 1))
    ]
    probes.run(models, "0-2", seed=[0, 1], train_fraction=[0.1, 1], epochs=3)
    probes.run(models, "1,2", seed=[0, 1], label_map=COARSE, epochs=3)
    probes.run(models[0], "1+2", epochs=3)
    probes.run(models[1], "1,2", seed=[0, 1], control=True, mdl=True, epochs=3)
    probes.run(models[0], "0,1", "word@-1,word@1", target_counts="1-999")
    away = plant("es-10", made_up_splits(5), "away", store=store)
    probes.run([models[0], away], 2, "xpos", test_corpus="away,made-up")
    return store


def outline(store, group_by=(), average_over=(), x=None, **chosen):
    """Each section's items by their titles, without drawing them."""
    results = results_in(store)
    made = Outline(
        results, Grouping(list(group_by), list(average_over), x), None, "form", None, False
    )
    kept = [r for r in results if all(r.by_name[k] == v for k, v in chosen.items())]
    return {
        s.title: {"notes": s.notes} | {i.title: i for i in s.items} for s in made.sections(kept)
    }


def lines(figure):
    return {line.label: {p.x: p.y for p in line.points} for line in figure.chart.lines}


def test_the_figures_hold_the_stored_numbers(study):
    sections = outline(study, x="step")
    items = sections["made-up: upos, linear (epochs=3) probe"]
    rows = probes.results(study, task="upos", label_map="none", layer="all")
    means = (
        100
        * rows.groupby(["model", "train_fraction", "layer"])[["accuracy", "dev_accuracy"]].mean()
    )

    def best(model, fraction=1):
        by_layer = means.loc[model, fraction]
        return pytest.approx(by_layer["accuracy"][by_layer["dev_accuracy"].idxmax()])

    assert lines(items["Accuracy by layer"])["fr-10"] == pytest.approx(
        {str(n): means["accuracy"]["fr-10", 1, n] for n in range(3)}
    )
    assert lines(items["Accuracy against step"]) == {
        f"{t}-*": {step: best(f"{t}-{step}") for step in (10, 1000)} for t in ("es", "fr")
    }
    assert lines(items["Accuracy against encoder data"])["es-*"][1000] == best("es-10")
    by_data = lines(items["Accuracy against probe data"])
    baselines = 100 * rows.groupby("train_fraction")["baseline"].mean()
    assert by_data["es-1000"] == {10: best("es-1000", 0.1), 100: best("es-1000")}
    assert by_data["most frequent tag"] == pytest.approx({10: baselines[0.1], 100: baselines[1]})
    tenth = items["Points over baseline"].chart.groups[1].points[0]
    assert tenth.y + baselines[0.1] == best(tenth.x, 0.1)
    selectivity = rows.query(
        "model == 'es-1000' and train_fraction == 1 and layer == 2"
    ).selectivity
    assert lines(items["Selectivity by layer"])["es-1000"]["2"] == pytest.approx(
        100 * selectivity.mean()
    )
    identity = sections["made-up: word identity with targets seen 1-999 times, linear probe"]
    shifts = probes.results(study, task="word@-1,word@1", layer=1).set_index("task")["accuracy"]
    assert lines(identity["Word identity by shift and layer: es-10"])["layer 1"] == pytest.approx(
        {-1: 100 * shifts["word@-1"], 1: 100 * shifts["word@1"]}
    )
    moved = probes.results(study, task="xpos").pivot(index="corpus", columns="test_corpus")
    matrix = sections["Transfer: xpos, linear probe"]["Transfer: es-10"].chart
    np.testing.assert_allclose(matrix.values, 100 * moved["accuracy"])


def test_the_marks_are_those_of_compare(study):
    table = outline(study, task="upos", label_map=None, model="fr-1000").popitem()[1][
        "Layer by model"
    ]
    compared = probes.compare(study, model="fr-1000", against="layer=1").set_index("layer")
    stars = {
        n: "*" * sum(p < level for level in (0.05, 0.01, 0.001)) for n, p in compared.p_holm.items()
    }
    assert [row[1].marks for row in table.rows[:3]] == [stars[0], "", stars[2]]
    assert stars[2] == "***"
    assert ["BLEU", "20.0"] in [[row[0], row[1].text] for row in table.rows]


@pytest.mark.parametrize("how", [{"average_over": ["target"]}, {"group_by": ["step"]}])
def test_a_mean_is_over_all_its_models_or_is_left_out(study, how):
    items = outline(study, **how)["made-up: upos, linear (epochs=3) probe"]
    table = items["Layer by model"]
    assert [header.split(", ")[-1] for header in table.headers] == ["layer", "step=10", "step=1000"]
    rows = probes.results(study, task="upos", label_map="none", layer=2, train_fraction=1)
    means = 100 * rows.groupby("step")["accuracy"].mean()
    assert [cell.value for cell in table.rows[2][1:]] == pytest.approx(list(means))
    assert [row[0] for row in table.rows[:4]] == ["0", "1", "2", "majority"]
    assert any("as a model lacks them: layer 1+2" in note for note in items["notes"])
    (classes,) = (item for title, item in items.items() if title.startswith("F1 by coarse class"))
    each = probes.compare(
        study, model="es-1000,fr-1000", layer=2, against="layer=1", classes=COARSE
    )
    for group, kind in zip(classes.chart.groups, ("direct", "fine"), strict=True):
        expected = np.mean([row[0][f"{kind}_difference"] for row in each["classes"]])
        assert group.points[0].y == pytest.approx(100 * expected)


def test_only_like_models_are_averaged_or_joined():
    for name, meta in {
        "de-1": {"target": "de", "step": 1},
        "de-2": {"target": "de", "step": 2},
        "de-3": {"target": "de", "step": 3},
        "fr-1": {"target": "fr", "step": 1},
        "fr-2": {"target": "fr", "step": 2},
        "de-1-untrained": {"target": "de", "step": 1},
        "l2-7": {"depth": 2, "step": 7},
        "l4-8": {"depth": 4, "step": 8},
    }.items():
        probes.run(plant(name, meta=meta), 2, epochs=1)

    def joined(**how):
        figure = outline("store", x="step", **how).popitem()[1]["Accuracy against step"]
        return sorted(list(points) for points in lines(figure).values())

    assert joined() == [[1], [1, 2], [1, 2, 3], [7], [8]]
    assert joined(average_over=["target"]) == [[1], [1, 2], [3], [7], [8]]
    assert "de-1-untrained" in probes.report("store", model="de-1").read_text()
    probes.run(plant("again", meta={"target": "de", "step": 1}), 2, epochs=1)
    with pytest.raises(InputError, match="again, de-1 all have target=de"):
        joined(average_over=["target"])


def test_a_matrix_or_a_curve_has_the_same_models_throughout():
    for target in ("de", "fr"):
        home = plant(target, meta={"target": target})
        for corpus in ("b", "c") if target == "de" else ("b",):
            plant(target, made_up_splits(5), corpus)
            probes.run(home, 2, test_corpus=corpus, epochs=1)
        shifts = "word@-1,word@1" if target == "de" else "word@1"
        probes.run(home, 2, shifts, target_counts="1-999", epochs=1)
    _, identity, transfer = outline("store", average_over=["target"]).values()
    assert list(lines(identity["Word identity by shift"])["mean over target"]) == [1]
    assert transfer["Transfer: mean over target"].chart.columns == ["b", "made-up"]
    assert any(note.startswith("From made-up to c: Left out") for note in transfer["notes"])


def test_marks_from_fewer_seeds_than_their_number_say_so():
    features = plant("m")
    probes.run(features, "0,1")
    probes.run(features, 2, seed=[0, 1])
    note = outline("store").popitem()[1]["Layer by model"].note
    assert "only on the seeds that both layers have: m, layer 2 (seed 0)." in note


def test_the_best_layer_is_chosen_on_dev():
    splits = made_up_splits()
    features = plant("m", splits, noise=[0.5], dtype="float32")
    values, test = features.layer(1).compute(), (features.words["split"] == "test").to_numpy()
    np.save("x-layer0.npy", np.where(test[:, None], 0, values))
    np.save("x-layer1.npy", values + np.where(test, 0, 3)[:, None] * np.sin(1e4 * values))
    corpus = next(Path().glob("corpus-*"))
    rows = probes.run(featstore.open().import_files(["x-layer0.npy", "x-layer1.npy"], corpus))
    assert (rows["dev_accuracy"].idxmax(), rows["accuracy"].idxmax()) == (0, 1)
    table = outline("store").popitem()[1]["Best layers"]
    assert table.rows[0][table.headers.index("best layer on dev")] == "0"


def test_every_kind_of_figure_can_be_drawn(study):
    items = [i for section in outline(study, x="target").values() for i in section.values()]
    kinds = {item.title.split(":")[0]: item for item in items if isinstance(item, Figure)}
    assert len(kinds) >= 14
    for figure in kinds.values():
        files, complete = render(figure.chart)
        assert (files["pdf"][:4], files["png"][1:4], complete) == (b"%PDF", b"PNG", True)


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """A store whose words, tags and names are markup in one format or another, and its report."""
    store = tmp_path_factory.mktemp("odd") / "store"
    splits = {
        split: [[(f"{ODD[tag]}{form}", ODD[tag]) for form, tag in words] for words in group]
        for split, group in made_up_splits().items()
    }
    probes.run(plant(ODD_MODEL, splits, "../=cmd|\x1b[31m", store=store), "1,2")
    return store, probes.report(store, store.parent / "report")


def test_odd_words_stay_text_in_csv_and_the_terminal(odd, command):
    store, page = odd
    (tags,) = page.parent.glob("tables/*f1-of-every-tag*.csv")
    assert set(pd.read_csv(tags)["tag"]) == set(ODD.values()) - {"=1+1"} | {"'=1+1"}
    assert pd.read_csv(tags)["difference"].dtype == float
    for line in ("probe --layer 1 --details", "compare --layer 2 --against layer=1"):
        shown = command(f"{line} --store {store}").stdout
        assert all(text in shown for text in [*ODD.values(), ODD_MODEL, r"\x1b[31m"])
        assert "\x1b" not in shown


def text_of(pdf, *flags):
    done = subprocess.run(
        [needs("pdftotext"), *flags, pdf, "-"], check=True, capture_output=True, text=True
    )
    return done.stdout


def test_odd_words_stay_text_in_latex_and_in_plots(odd):
    folder = odd[1].parent
    tables = "\n\n".join(rf"\input{{{path}}}\newpage" for path in folder.glob("tables/*.tex"))
    start = r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{lmodern,booktabs}"
    Path("all.tex").write_text(start + rf"\begin{{document}}{tables}\end{{document}}")
    subprocess.run(
        [needs("pdflatex"), "-halt-on-error", "all.tex"], check=True, capture_output=True
    )
    plots = "".join(map(text_of, folder.glob("figures/*.pdf")))
    for text in [*ODD.values(), ODD_MODEL]:
        assert "".join(text.split()) in "".join(text_of("all.pdf", "-raw").split())
        assert text in plots


@pytest.mark.parametrize("size", [10, 12])
def test_every_table_fits_the_text_of_an_article(study, size):
    items = [i for section in outline(study, x="step").values() for i in section.values()]
    tables = [item for item in items if isinstance(item, Table)]
    names = [f"WWMM-{n}/" * (1 + n % 9) for n in range(30)]
    excerpt = Excerpt("so many words " * 9, "W" * 70, " and more" * 9)
    tables.append(Table("Models", ["layer", *names], [["1", *[number(-1e6)] * 30]] * 90))
    tables.append(Table("Texts", ["text", "true", "other"], [[excerpt, "m" * 90, "@ " * 90]] * 9))
    start = rf"\documentclass[{size}pt]{{article}}\usepackage{{booktabs}}\begin{{document}}"
    Path("all.tex").write_text(start + "\n".join(map(as_latex, tables)) + r"\end{document}")
    subprocess.run(
        [needs("pdflatex"), "-halt-on-error", "all.tex"], check=True, capture_output=True
    )
    assert "Overfull" not in Path("all.log").read_text(errors="replace")
    printed = text_of("all.pdf", "-raw")
    assert printed.count("1,000,000") == 30 * 90
    assert all(cell.text.lstrip("-") in printed for cell in tables[0].rows[0][1:])


def test_figures_of_500_models_stay_on_a_page():
    names = [f"run/checkpoint-{100 * n}" for n in range(500)]
    by_layer = [
        Line(name, [Point(str(k), k * n) for k in range(4)], n) for n, name in enumerate(names)
    ]
    bars = Line("", [Point(name, n) for n, name in enumerate(names)], 0)
    for chart in (Lines("layer", "y", by_layer, categories=list("0123")), Bars("gain", [bars])):
        Path("chart.pdf").write_bytes((files := render(chart, ["png", "pdf"])[0])["pdf"])
        assert int.from_bytes(files["png"][20:24]) <= 9 * 200  # Its height, at 200 dots an inch.
        assert 5 <= text_of("chart.pdf").count("checkpoint") <= 40


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_stands_alone_and_fits_in_a_browser(odd, width):
    alone = Path(shutil.copy(odd[1], "alone.html")).absolute()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=needs("chromium", "chromium-browser", "google-chrome")
        )
        page, events = browser.new_page(viewport={"width": width, "height": 800}), []
        for event in ("request", "console", "dialog"):
            page.on(event, events.append)
        page.goto(alone.as_uri())
        for summary in page.locator("summary").all():
            summary.click()
        assert [each.url for each in events if not each.url.startswith("data:")] == [alone.as_uri()]
        assert page.evaluate("document.documentElement.scrollWidth") == width
        images = page.evaluate("[...document.images].map(each => each.naturalWidth)")
        assert len(images) == len(list(odd[1].parent.glob("figures/*.png"))) >= 4
        assert min(images) > 0
        assert all(text in page.inner_text("body") for text in [*ODD.values(), ODD_MODEL])
        assert page.locator("b, script").count() == 0
        links = page.evaluate("[...document.links].map(each => each.getAttribute('href'))")
        for link in links:
            assert (
                page.locator(link).count() == 1
                if link[0] == "#"
                else (odd[1].parent / link).is_file()
            )
        browser.close()


def test_a_report_replaces_its_own_files_and_no_others(command):
    features = plant("m", meta={"step": 1})
    assert "holds no results" in command("report", 1).stderr
    probes.run(features, 1, "upos,xpos")
    Path("report/tables").mkdir(parents=True)
    for name in ("index.html", "tables/mine.csv"):
        Path("report", name).write_text("mine")
    with pytest.raises(ConflictError, match=r"index\.html is not from a report"):
        probes.report("store", task="upos")
    first = json.loads(command("report --task upos --overwrite --json").stdout)
    assert all(
        Path(name).is_file() for name in [first["page"], *first["figures"], *first["tables"]]
    )
    assert "3 figures and 4 tables" in command("report --task xpos").stdout
    assert not any(Path(name).exists() for name in first["figures"] + first["tables"])
    assert Path("report/tables/mine.csv").read_text() == "mine"
    assert "They have: step" in command("report --x epoch", 1).stderr
    Path("map.tsv").write_text("NOUN\topen\n")
    assert "does not have all the tags" in command("report --classes map.tsv", 1).stderr


def test_selectivity_is_over_the_seeds_that_have_a_control():
    features = plant("m")
    controlled = probes.run(features, 1, seed=[0, 1], control=True)
    probes.run(features, 1, seed=2)
    (items,) = outline("store").values()
    expected = pytest.approx(100 * controlled["selectivity"].mean())
    assert lines(items["Selectivity by layer"])["m"]["1"] == expected
    cells = dict(zip(items["All scores"].headers, items["All scores"].rows[0], strict=True))
    assert [cells[n].value for n in ("selectivity", "seeds with a control", "seeds")] == [
        expected,
        2,
        3,
    ]
