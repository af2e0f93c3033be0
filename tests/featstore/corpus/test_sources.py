import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import encoders
import featstore
from featstore import InputError, SettingError
from featstore.corpus.folders import find_files
from featstore.corpus.options import CorpusSpec, ReadOptions
from featstore.corpus.source import open_source
from featstore.corpus.splits import split_sentences
from featstore.storage import tables
from support import FORMS, TAGS, conllu, tagged_sentences


def folder_of(*names):
    Path("data").mkdir()
    for name in names:
        Path("data", name).write_text(conllu(tagged_sentences(1, 0)))
    return [(s, file.path.name) for s, file in find_files([Path("data")], {}, ReadOptions())]


def test_a_ud_release_is_read_from_its_conllu_files_in_split_order():
    names = [f"en_x-ud-{split}.conllu" for split in ("train", "dev", "test")]
    found = folder_of(*names, "en_x-ud-test.txt", "README.md", "LICENSE.txt", "._en-dev.conllu")
    assert found == list(zip(["train", "dev", "test"], names, strict=True))


def test_valid_is_dev_and_other_splits_come_last():
    found = folder_of("eval.conll", "test.conll", "train.conll", "valid.conll")
    assert [split for split, _ in found] == ["train", "dev", "test", "eval"]


def test_pieces_of_a_split_are_joined():
    found = folder_of("train-a.conllu", "train-b.conllu", "test.conllu")
    assert [split for split, _ in found] == ["train", "train", "test"]


@pytest.mark.parametrize("twin", ["train.conllu.gz", "train copy.conllu", "old-train.conllu"])
def test_what_could_be_a_copy_of_a_split_is_refused(twin):
    with pytest.raises(InputError, match="several train files"):
        folder_of("train.conllu", twin, "test.conllu")


def test_folds_and_versions_are_not_joined():
    with pytest.raises(InputError, match="several test files"):
        folder_of("train_0.tsv", "train_1.tsv", "test_0.tsv", "test_1.tsv")
    shutil.rmtree("data")
    with pytest.raises(InputError, match="several train files"):
        folder_of("train_v1.tsv", "train_v2.tsv", "test.tsv")


def test_one_conllu_file_does_not_hide_the_other_splits():
    found = folder_of("license-train.conllu", "dev.conll", "test.conll", "LICENSE")
    assert [split for split, _ in found] == ["train", "dev", "test"]


def test_test_sentences_in_train_are_noted_by_builds_and_probes(model, corpus, command):
    assert "inflates" not in command("build --model lm --corpus tiny --store clean").stderr
    shutil.copy(corpus / "train.conllu", corpus / "test.conllu")
    for line in ("build --model lm --corpus tiny", "probe --layer 0", "probe --layer 0"):
        assert "100% of the test words of tiny" in command(line).stderr


def test_a_folder_without_splits_lists_what_it_holds():
    with pytest.raises(InputError, match=r"latest\.conllu, trainers\.conllu.*--train"):
        folder_of("latest.conllu", "trainers.conllu")


def test_one_file_cannot_be_two_splits(model, corpus):
    with pytest.raises(SettingError, match="different files"):
        encoders.build("store", model, train="tiny/dev.conllu", test="./tiny/dev.conllu")


def test_a_single_file_is_split_by_document_and_says_so(model, command):
    documents = (f"# newdoc id = d{n}\n{conllu(tagged_sentences(3, n))}" for n in range(20))
    Path("all.v1.conllu").write_text("".join(documents))
    for _ in range(2):
        said = command("build --model lm --corpus all.v1.conllu").stderr
        assert "split 80/10/10 by document: 48 train, 6 dev and 6 test" in said
    store = featstore.open()
    sentences = pd.read_parquet(store.info("lm", "all.v1")["paths"]["sentences"])
    assert sentences.groupby("document_id")["split"].nunique().max() == 1
    assert sorted(sentences["index_in_file"]) == list(range(60))
    assert sentences["document_id"].equals("d" + (sentences["index_in_file"] // 3).astype(str))


def test_the_split_of_a_single_file_never_changes():
    splits, unit = split_sentences(np.zeros(20, np.int64), np.arange(20), np.full(20, 9))
    assert (unit, "".join(map(str, splits))) == ("sentence", "00120000000201000000")


@given(sizes=st.lists(st.integers(1, 30), min_size=3, max_size=60))
def test_any_documents_give_three_splits_near_their_shares(sizes):
    splits, _ = split_sentences(
        np.repeat(np.arange(len(sizes)), sizes), np.arange(sum(sizes)), np.full(sum(sizes), 9)
    )
    counts = np.bincount(splits, minlength=3)
    assert counts.min() > 0
    assert np.all(np.abs(counts[1:] - sum(sizes) / 10) <= sum(sizes) / 20 + 1)


def test_tables_in_many_row_groups_stay_aligned(model, corpus, monkeypatch):
    monkeypatch.setattr(tables, "GROUP_ROWS", 7)
    features = encoders.build("store", model, corpus).features
    nouns = features.select(Number=["Sing", "Plur"])
    assert list(nouns.words["form"]) == list(FORMS[TAGS == "NOUN"])
    dataset = features.dataset(0, "upos")
    assert [dataset.classes[dataset[row][1]] for row in range(len(TAGS))] == list(TAGS)


def test_a_source_keeps_its_id_so_that_stored_corpora_are_not_read_again():
    """Only a new READER_VERSION may change it."""
    Path("a.tsv").write_bytes(b"a\tX\nb\tY\n\n")
    reading = ReadOptions(columns="form,pos", corpus_format="columns")
    source = open_source(CorpusSpec(corpus="a.tsv", reading=reading))
    assert source.fingerprint == "f4c1edef0e39df6a3e15f176"
