import json
from pathlib import Path

import numpy as np
import pytest

import encoders
import featstore
import probes
from featstore import ConflictError, InputError, SettingError
from support import FORMS, SPLITS, conllu, contents


def write_lengths(path, sentences):
    Path(path).parent.mkdir(exist_ok=True)
    blocks = ("".join(f"{form}\t{len(form)}\n" for form, _ in words) for words in sentences)
    Path(path).write_text("\n".join(blocks))


def lengths():
    return list(featstore.open().features("lm").column("length"))


LENGTHS = [str(len(form)) for form in FORMS]


def test_labels_from_a_folder_reach_every_model_and_encode_nothing(build, command, encoder_calls):
    before = probes.run(build().features, 1)
    build(model_name="second")
    calls = len(encoder_calls.layers)
    for split, sentences in SPLITS.items():
        write_lengths(f"more/{split}.tsv", sentences)
    done = command("label more --corpus tiny --columns form,length --json")
    assert json.loads(done.stdout) == [{"corpus": "tiny", "task": "length", "words": len(FORMS)}]
    assert lengths() == LENGTHS
    assert probes.run(featstore.open().features("second"), 0, "length")["accuracy"][0] > 0.9
    assert probes.run(featstore.open().features("lm"), 1)["id"][0] == before["id"][0]
    assert len(encoder_calls.layers) == calls


def test_splits_can_be_added_one_by_one(store):
    write_lengths("x-test.tsv", SPLITS["test"])
    write_lengths("rest.tsv", SPLITS["dev"])
    store.add_labels("tiny", "x-test.tsv", columns="form,length")
    store.add_labels("tiny", "rest.tsv", columns="form,length", split="dev")
    train = store.features().select(split="train").words
    counts = store.add_labels("tiny", {"length": train["form"].str.len()}, split="train")
    assert (lengths(), counts) == (LENGTHS, {"length": len(FORMS)})


def test_a_single_file_is_matched_in_its_own_order_though_the_store_split_it(model):
    Path("train.conllu").write_text(conllu(SPLITS["train"]))
    words = encoders.build("store", model, "train.conllu").features.words
    write_lengths("train.tsv", SPLITS["train"])
    featstore.open().add_labels("train", "train.tsv", columns=["form", "length"])
    assert list(words["form"]) != list(FORMS[: len(words)])
    assert lengths() == [str(len(form)) for form in words["form"]]


def test_a_series_counts_by_its_index_and_gaps_are_no_labels(store, features):
    words = features.words
    values = words["form"].str.len().where(words["upos"] != "DET").sample(frac=1, random_state=0)
    store.add_labels("tiny", {"length": values})
    added = store.features().words
    assert added["length"].isna().equals(words["upos"] == "DET")
    assert list(added["length"].dropna()) == list(np.array(LENGTHS)[words["upos"] != "DET"])


def test_added_labels_outlast_any_build(build, store):
    store.add_labels("tiny", {"length": LENGTHS})
    build(overwrite=True, dtype="float32")
    build(model_name="second")
    assert lengths() == LENGTHS


def test_other_labels_need_overwrite_and_the_same_do_not(store, corpus):
    before = contents(store.path)
    store.add_labels("tiny", corpus)
    assert contents(store.path) == before
    with pytest.raises(ConflictError, match=f"{len(FORMS)} of its labels would change"):
        store.add_labels("tiny", {"length": LENGTHS, "upos": LENGTHS})
    assert contents(store.path) == before
    store.add_labels("tiny", {"upos": LENGTHS}, overwrite=True)
    assert list(store.features().words["upos"]) == LENGTHS


def test_labels_that_do_not_line_up_change_nothing(store):
    before, test = contents(store.path), SPLITS["test"]
    for sentences, message in (
        (test[:-1], "has 7 sentences, but the test split of tiny has 8"),
        ([*test, test[0]], "has more sentences"),
        ([test[0], [("cat", "X"), *test[1][1:]], *test[2:]], "sentence 2: word 1 is 'cat', but"),
        ([test[0][:-1], *test[1:]], "is missing, but"),
    ):
        write_lengths("test.tsv", sentences)
        with pytest.raises(InputError, match=message):
            store.add_labels("tiny", "test.tsv")
    with pytest.raises(InputError, match="has 2 labels"):
        store.add_labels("tiny", {"length": ["a", "b"]})
    for wrong in (
        {"form": LENGTHS},
        {"x": [0.5] * len(FORMS)},
        {"x": [["a"]] * len(FORMS)},
        LENGTHS,
    ):
        with pytest.raises(SettingError):
            store.add_labels("tiny", wrong)
    assert contents(store.path) == before


def test_a_correction_outlasts_files_that_lack_its_column(build, store):
    store.add_labels("tiny", {"upos": LENGTHS}, overwrite=True)
    for split, sentences in SPLITS.items():
        write_lengths(f"more/{split}.tsv", sentences)
    build(model_name="second", corpus="more", corpus_name="tiny", columns="form,length")
    assert list(build(model_name="third").features.words["upos"]) == LENGTHS


def test_a_copy_within_the_store_brings_its_labels(store):
    store.copy(store.path, corpus_name="other")
    store.add_labels("tiny", {"upos": LENGTHS}, overwrite=True)
    store.copy(store.path, corpus="tiny", corpus_name="other", overwrite=True)
    assert list(store.features("lm", "other").words["upos"]) == LENGTHS


@pytest.mark.parametrize("column", ["length", "upos"], ids=["added", "corrected"])
def test_a_build_replaces_what_label_gave_only_with_overwrite(build, store, column):
    store.add_labels("tiny", {column: ["x"] * len(FORMS)}, overwrite=True)
    for split, sentences in SPLITS.items():
        write_lengths(f"more/{split}.tsv", sentences)
    other_files = {"corpus": "more", "corpus_name": "tiny", "columns": f"form,{column}"}
    with pytest.raises(ConflictError, match=f"other labels for {column} than featstore label"):
        build(**other_files)
    assert set(store.features().words[column]) == {"x"}
    assert list(build(**other_files, overwrite=True).features.words[column]) == LENGTHS
