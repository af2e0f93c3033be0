"""No automatic split lets a probe score on what it was trained on."""

from pathlib import Path

import numpy as np
import pytest

import featstore
import probes
from featstore.features import unwrap
from featstore.results.tasks import STORED_SPLITS

TEXTS = [f"the café number {n} is near the river" for n in range(300)]
COPIES = [
    change(t)
    for change in (str, str.upper, "{} !".format, lambda t: t.replace("é", "e"))
    for t in TEXTS
]


def stored(corpus=None, words=None, **splits):
    np.save("m.npy", np.random.default_rng(0).standard_normal((words, 4), np.float32))
    return featstore.open(create=True).import_files("m.npy", corpus, **splits)


def of_lines(lines):
    Path("texts.txt").write_text("\n".join(lines), "utf-8")
    return stored("texts.txt", sum(len(line.split()) for line in lines))


def numbers(features):
    return features.words.query("position == 3")


@pytest.mark.parametrize("given", ["a file", "documents", "a list"])
def test_near_copies_stay_in_one_split(given):
    if given == "a list":
        features = stored([text.split() for text in COPIES], sum(len(t.split()) for t in COPIES))
    elif given == "documents":
        features = of_lines([line for n in range(0, 1200, 3) for line in (*COPIES[n : n + 3], "")])
    else:
        features = of_lines(COPIES)
    assert set(numbers(features).groupby("form")["split"].nunique()) == {1}
    assert numbers(features)["split"].value_counts().to_dict() == {
        "train": 960,
        "dev": 120,
        "test": 120,
    }


def test_so_they_do_when_part_of_train_stands_in_for_dev():
    train = [text.split() for text in COPIES]
    features = stored(train=train, test=[["a"]], words=sum(map(len, train)) + 1)
    entry, rows = unwrap(features)
    seen = {
        s: set(numbers(features)["form"].reindex(r).dropna())
        for s, r in STORED_SPLITS.split(entry.table, rows).items()
    }
    assert (len(seen["dev"]), seen["dev"] & seen["train"]) == (30, set())


def test_a_short_phrase_in_every_document_does_not_join_them():
    features = of_lines([line for text in TEXTS for line in (text, "Thanks !", "")])
    assert set(features.words.groupby(features.column("document"))["split"].nunique()) == {1}
    assert features.words["split"].nunique() == 3


def test_a_text_that_is_most_of_the_file_goes_to_train():
    words = numbers(of_lines(TEXTS[:30] + TEXTS[:1] * 200))
    assert set(words.query("form == '0'")["split"]) == {"train"}
    assert words["split"].nunique() == 3


def test_texts_without_letters_are_not_all_one():
    assert of_lines(["( " * n + ") " * n for n in range(1, 21)]).words["split"].nunique() == 3


def test_uneven_documents_stay_whole_where_the_label_is_theirs():
    sizes, lines = [2, 2, 2, 2, *[90] * 6], ["document\tword\tauthor"]
    for document, size in enumerate(sizes):
        lines += [f"{document}\tw{document}x{n}\tA{document % 2}\n" for n in range(size)]
    Path("authors.tsv").write_text("\n".join(lines))
    features = stored("authors.tsv", sum(sizes))
    assert set(features.words.groupby(features.column("document"))["split"].nunique()) == {1}


def test_a_sorted_list_keeps_its_order_and_is_split_as_a_file_is(serve):
    given = [
        [(word, "early" if n < 150 else "late") for word in t.split()] for n, t in enumerate(TEXTS)
    ]
    as_file = numbers(of_lines(TEXTS)).set_index("form")["split"]
    features = stored(given, len(TEXTS) * 8)
    words, test = features.words, features.select(split="test")
    assert list(words["form"]) == " ".join(TEXTS).split()
    assert numbers(features).set_index("form")["split"].to_dict() == as_file.to_dict()
    assert list(test.rows) == list(np.flatnonzero(words["split"] == "test"))
    row = probes.run(features, 0).iloc[0]
    predictions = probes.load("store", row["id"]).predictions()
    assert (list(predictions["row"]), set(predictions["label"])) == (
        list(test.rows),
        {"early", "late"},
    )
    assert (row["train_words"], row["dev_words"]) == (240 * 8, 30 * 8)
    store = featstore.open()
    store.add_labels("sentences", {"form_again": list(test.words["form"])}, split="test")
    assert store.info("m", "sentences")["splits"] == {"train": 1920, "dev": 240, "test": 240}
    store.copy("copy")
    for other in ("copy", serve().url):
        again = featstore.open(other).features("m", "sentences").select(split="test").words
        assert list(again["form_again"]) == list(again["form"]) == list(test.words["form"])
