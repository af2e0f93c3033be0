import json
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import subspace_angles

import featstore
import probes
from featstore import InputError
from probes.analyses import similarity as covariances
from probing_support import made_up_splits, plant_arrays

WORDS = sum(len(words) for split in made_up_splits().values() for words in split)


def plain_cka(x, y):
    """By the Gram matrices of the words, which no store could hold."""
    centring = np.eye(len(x)) - 1 / len(x)
    k, m = (centring @ (a - a[0]) @ (a - a[0]).T @ centring for a in (x, y))
    return (k * m).sum() / np.sqrt((k * k).sum() * (m * m).sum())


def plain_svcca(x, y):
    def reduced(a):
        u, s, _ = np.linalg.svd(a - a.mean(axis=0), full_matrices=False)
        return u[:, : np.argmax(np.cumsum(s**2) / np.sum(s**2) >= 0.99) + 1]

    return np.cos(subspace_angles(reduced(x), reduced(y))).mean()


def two_models(offset=0):
    random = np.random.default_rng(0)
    base = random.standard_normal((WORDS, 12)) * 0.6 ** np.arange(12)

    def mixed(width, noise):
        return base @ random.standard_normal((12, width)) + noise * random.standard_normal(
            (WORDS, width)
        )

    layers = {"a": [base, mixed(20, 0.3), mixed(9, 2)], "b": [mixed(7, 0.5), np.ones((WORDS, 4))]}
    return [plant_arrays(m, made_up_splits(), [x + offset for x in xs]) for m, xs in layers.items()]


@pytest.mark.parametrize("offset", [0, 1e6])
def test_streamed_sums_give_the_formulas(offset, monkeypatch):
    monkeypatch.setattr(covariances, "_BLOCK_ROWS", (100, 100))
    a, b = two_models(offset)
    for other, table in ((a, probes.similarity(a)), (b, probes.similarity(a, b, against_layers=0))):
        assert len(table) == 3 * (3 if other is a else 1)
        for row in table.itertuples():
            x, y = (
                f.layer(n).compute().astype(float)
                for f, n in ((a, row.layer), (other, row.other_layer))
            )
            assert (row.cka, row.svcca) == pytest.approx(
                (plain_cka(x, y), plain_svcca(x, y)), abs=1e-8
            )


def test_memory_changes_the_passes_and_no_result(chunks_read):
    a, b = two_models()
    featstore.open("store").copy("copy")
    chunks_read.clear()
    roomy = probes.similarity(a, b)
    once = len(chunks_read)
    assert once == 3 * 5, "Each layer is one chunk: for outliers, for a first row, and for sums."
    copy = featstore.open("copy")
    tight = probes.similarity(copy.features("a"), copy.features("b"), memory=0)
    assert len(chunks_read) == once + 5 + 2 * 12
    assert roomy.equals(tight)
    mirrored = probes.similarity(b, a)
    assert mirrored["cached"].all()
    assert len(chunks_read) == once + 5 + 2 * 12
    assert mirrored.sort_values(["other_layer", "layer"])["id"].tolist() == roomy["id"].tolist()


def test_the_command_and_the_report(command):
    a, _ = two_models()
    rows = json.loads(command("similarity --model a --against b --where split=dev --json").stdout)
    assert [(r["layer"], r["other_layer"], r["cka"] is None) for r in rows[:2]] == [
        (0, 0, False),
        (0, 1, True),
    ]
    assert rows[0]["words"] == len(a.select(split="dev"))
    assert "SVCCA" in command("similarity --model a --out alike").stdout
    assert len(list(Path("alike/figures").glob("*.png"))) == 2
    command("report --model b")
    assert (
        Path("report/index.html").read_text().count("<h2>Similarity of a and b on made-up where")
        == 1
    )
    (table,) = Path("report/tables").glob("*cka.csv")
    assert float(table.read_text().splitlines()[3].split(",")[1]) == pytest.approx(rows[4]["cka"])
    assert "a whole report" in command("similarity --model a --out report", code=1).stderr
    assert table.exists()
    command("rm --model b")
    assert len(list(Path("store/results").iterdir())) == 6


def test_other_words_are_refused(command):
    a, b = two_models()
    splits = made_up_splits(5)
    words = sum(len(each) for split in splits.values() for each in split)
    plant_arrays("c", splits, [np.ones((words, 3))], corpus="other")
    assert "not on the same corpus" in command("similarity --model a --against c", code=1).stderr
    with pytest.raises(InputError, match="other words"):
        probes.similarity(a.select(split="dev"), b.select(split="test"))


def test_one_layer_against_all():
    a, _ = two_models()
    assert list(probes.similarity(a, layers=1, against_layers="all")["other_layer"]) == a.layers


def test_on_few_words_chance_is_shown_and_svcca_is_not(command):
    layers = np.random.default_rng(0).standard_normal((2, WORDS, 100))
    features = plant_arrays("m", made_up_splits(), layers)
    row = probes.similarity(features, where="split=dev").iloc[1]
    assert row["cka"] == pytest.approx(row["cka_baseline"], abs=0.02)
    assert (row["cka"] > 0.3, np.isnan(row["svcca"] or np.nan)) == (True, True)
    assert "CKA by chance" in command("similarity --where split=dev").stdout
