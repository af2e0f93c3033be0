"""Patterns, folders and files of labels, and what --dry-run shows of them."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import encoders
import featstore
from corpus_support import WRITERS, files_of, tagged, write
from featstore import InputError, NotFoundError, SettingError
from support import FORMS, SPLITS, TAGS, contents, tagged_sentences


def write_pair(stem, sentences, endings=(".word", ".label")):
    for place, ending in enumerate(endings):
        lines = (" ".join(word[place] for word in words) for words in sentences)
        write(f"{stem}{ending}", "\n".join(lines) + "\n")


def assert_is_the_tiny_corpus(features, task):
    words = features.words
    assert (words["form"].tolist(), words[task].tolist()) == (list(FORMS), list(TAGS))
    sizes = {split: sum(map(len, sentences)) for split, sentences in SPLITS.items()}
    assert words["split"].value_counts().to_dict() == sizes


@pytest.fixture
def wsj():
    """Sections 02 and 03 are train, 22 dev and 23 test."""
    train = SPLITS["train"]
    files = {"0001": tagged_sentences(3, 9), "0201": train[:9], "0202": train[9:20]}
    files |= {"0301": train[20:], "2201": SPLITS["dev"], "2301": SPLITS["test"]}
    for name, sentences in reversed(files.items()):
        write(f"wsj/{name[:2]}/wsj_{name}.mrg", WRITERS["ptb"][1](sentences))
    write("wsj/22/README", "Section 22.\n")


@pytest.mark.parametrize(
    "train", ["'wsj/{02..03}/*.mrg'", "'wsj/0[23]'", "wsj/02 --train 'wsj/03/*'"]
)
def test_sections_are_picked_by_pattern(wsj, model, command, train):
    command(f"build --model lm --layers 0 --train {train} --dev wsj/22 --test 'wsj/23/*.mrg'")
    assert_is_the_tiny_corpus(featstore.open().features("lm", "wsj"), "pos")


def test_a_missing_section_or_one_in_two_splits_is_refused(wsj):
    with pytest.raises(NotFoundError, match=r"wsj/04/\*\.mrg"):
        encoders.preview("store", train="wsj/{02..04}/*.mrg", test="wsj/23")
    with pytest.raises(SettingError, match=r"wsj_2301\.mrg is given twice"):
        encoders.preview("store", train="wsj/*/*.mrg", test="wsj/23")


def test_subfolders_are_splits_and_never_mixed(model):
    for split, sentences in SPLITS.items():
        for name, some in (("a", sentences[:5]), ("b", sentences[5:])):
            write(f"data/{split}/{name}.txt", WRITERS["slash"][1](some))
    assert_is_the_tiny_corpus(encoders.build("store", model, "data", layers=[0]).features, "label")
    with pytest.raises(InputError, match="would be mixed"):
        files_of("data/*/*.txt")


@pytest.mark.parametrize(
    ("endings", "task"),
    [((".word", ".label"), "label"), ((".in", ".out"), "label"), ((".txt", ".pos"), "pos")],
)
def test_a_folder_of_words_and_labels_needs_no_flags(model, endings, task):
    for split, sentences in SPLITS.items():
        write_pair(f"data/{split}", sentences, endings)
    assert_is_the_tiny_corpus(encoders.build("store", model, "data", layers=[0]).features, task)


def test_each_split_is_given_its_own_labels_in_any_order(model, command):
    for split, sentences in SPLITS.items():
        write_pair(split, sentences)
    flags = (f"--{split} {split}.word --labels {split}.label" for split in reversed(SPLITS))
    command(f"build --model lm --layers 0 --columns form,pos {' '.join(flags)}")
    assert_is_the_tiny_corpus(featstore.open().features(), "pos")


def test_files_of_words_are_split_by_their_names_with_labels_too(model):
    for split, sentences in SPLITS.items():
        write_pair(split, sentences)
    words, labels = ([Path(f"{s}.{end}") for s in reversed(SPLITS)] for end in ("word", "label"))
    built = encoders.build("store", model, words, labels=labels, layers=[0])
    assert_is_the_tiny_corpus(built.features, "label")


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("D N\nN\n", r"tags, line 2: there are 1 labels, but 2 words in line 2 of words"),
        ("D N\n", "tags ends after 1 sentences"),
        ("D N\nN V\nX\n", "words ends after 2 sentences"),
    ],
)
def test_labels_that_do_not_fit_their_words_are_refused(labels, message):
    with pytest.raises(InputError, match=message):
        tagged(write("words", "a dog\ndogs bark\n"), "label", labels=[write("tags", labels)])


def test_a_dry_run_shows_what_was_read_and_writes_nothing(model, corpus, command, encoder_calls):
    before = contents(Path())
    said = command("build --model lm --corpus tiny --dry-run").output
    first = SPLITS["train"][0]
    for fact in ("CoNLL-U", "train", "dev", "test", "upos", "Number", str(len(FORMS)), *first[0]):
        assert fact in said
    assert contents(Path()) == before
    assert not Path("store").exists()
    assert not encoder_calls.layers


def test_the_space_that_a_dry_run_foresees_is_what_is_left_to_build(model, corpus, command):
    def needed(flags=""):
        line = f"build --model lm --corpus tiny --dtype float32 --dry-run --json {flags}"
        return json.loads(command(line).stdout)["needed_bytes"]

    assert needed() >= 3 * len(FORMS) * 16 * 4
    assert needed("--layers 0") < (whole := needed())
    command("build --model lm --corpus tiny --dtype float32 --layers 0")
    assert 0 < needed() < whole
    command("build --model lm --corpus tiny --dtype float32")
    assert needed() == 0


def test_a_build_that_cannot_fit_is_refused_before_it_encodes(build, encoder_calls, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**9, free=1000))
    with pytest.raises(featstore.StoreError, match=r"Not enough disk space.*--layers"):
        build()
    assert not encoder_calls.layers
