import json
from collections import Counter

import numpy as np
import pytest

import encoders
import featstore
import probes
from featstore import InputError, NotFoundError, SettingError
from featstore.storage.results import load_weights
from featstore.store import layout_of
from probing_support import COARSE, made_up_splits, plant, sentences
from support import SPLITS, change_embedding, imports_of, write_corpus


def rows_of(command, line):
    return json.loads(command(f"probe {line} --json").stdout)


def weights(result_id, store="store"):
    return load_weights(layout_of(store), result_id)


def test_lists_multiply_and_a_second_sweep_trains_only_what_is_new(command):
    for model in ("a", "b"):
        plant(model)
    rows_of(command, "--model b --layer 1 --train-fraction 0.5")
    rows = rows_of(command, "--model b,a --layer 1,2 --train-fraction 0.5,1 --seed 0,1")
    assert [(r["model"], r["layer"], r["train_fraction"], r["seed"]) for r in rows] == [
        (m, layer, f, s) for m in "ba" for layer in (1, 2) for f in (0.5, 1) for s in (0, 1)
    ]
    assert [row["cached"] for row in rows] == [True] + [False] * 15
    pair = [row["accuracy"] for row in rows[:2]]
    assert rows[0]["mean_accuracy"] == pytest.approx(np.mean(pair))
    assert rows[1]["sd_accuracy"] == pytest.approx(np.std(pair, ddof=1))
    assert "torch" not in imports_of("probe", "--model", "all", "--layer", "1,2")


def test_what_only_some_entries_lack_is_named_and_skipped(command):
    plant("a")
    plant("b", noise=[1])
    no_nouns = {split: sentences("the/DET sees/VERB | a/DET likes/VERB") for split in SPLITS}
    plant("a", no_nouns, "verbs")
    done = command("probe --model a,b --corpus all --task Number --layer 2 --json")
    assert [(row["model"], row["corpus"]) for row in json.loads(done.stdout)] == [("a", "made-up")]
    for note in ("verbs has no task 'Number'", "b on made-up has no layer 2", "built: b on verbs"):
        assert note in done.stderr
    assert "no task 'Case'" in command("probe --model a --corpus all --task upos,Case", 1).stderr
    assert "no entry with model 'c'" in command("probe --model a,c --corpus all", 1).stderr
    assert "Choose --corpus from" in command("probe --model a,b", 1).stderr


def test_a_name_with_a_comma_stays_whole(command):
    plant("a,b")
    assert rows_of(command, "--model a,b --layer 1")[0]["model"] == "a,b"
    assert len(probes.results("store", model="a,b")) == 1


def test_concatenated_layers_equal_one_wide_layer_and_are_read_once(chunks_read, small_parts):
    features = plant("m", dtype="float32")
    rows = probes.run(features, "1,2,1+2", "upos,xpos", control=True)
    assert set(Counter(chunks_read).values()) == {1}
    assert rows["layer"].isna().tolist() == [False] * 4 + [True] * 2
    np.save("wide-layer0.npy", np.hstack([features.layer(n).compute() for n in (1, 2)]))
    corpus = write_corpus(featstore.open().path.parent / "same", made_up_splits())
    wide = featstore.open().import_files("wide-layer0.npy", corpus, dtype="float32")
    np.testing.assert_equal(weights(probes.run(wide)["id"][0]), weights(rows["id"][4]))
    tight = probes.run(plant("m", dtype="float32", store="other"), "1,1+2", memory=60_000)
    np.testing.assert_equal(weights(tight["id"][1], "other"), weights(rows["id"][4]))


@pytest.mark.parametrize("probe", ["linear", "mlp", "belinkov2017", "zhang2018"])
def test_other_test_labels_change_no_weight_and_no_code_length(probe):
    features, results = plant("m"), []
    tags = features.words["upos"]
    changed = tags.where(features.words["split"] != "test", "NEW")
    featstore.open().add_labels("made-up", {"same": tags, "changed": changed})
    features = featstore.open().features()
    for task in ("same", "changed"):
        settings = {"probe": probe, "epochs": 2, "control": True, "mdl": True}
        results.append(probes.run(features, 2, task, train_fraction=0.3, **settings).iloc[0])
    np.testing.assert_equal(*(weights(result["id"]) for result in results))
    for field in ("dev_accuracy", "code_length", "control_accuracy", "control_code_length"):
        assert results[0][field] == results[1][field]
    assert results[0]["accuracy"] > results[1]["accuracy"] == 0


def test_each_flag_makes_another_result_that_says_so():
    features = plant("m")
    flags = {"hidden": 7, "dropout": 0.4, "epochs": 1, "batch_size": 1024, "learning_rate": 0.02}
    flags |= {"weight_decay": 0.1, "standardize": False}
    usual = probes.run(features, 2, probe="mlp", standardize=True, hidden=256).iloc[0]
    assert usual["probe_options"] is None
    for flag, value in flags.items():
        result = probes.run(features, 2, probe="mlp", **{flag: value}).iloc[0]
        assert result["probe_options"] == f"{flag}={value}".lower()
        first, other = (weights(each["id"])["output.weight"] for each in (result, usual))
        assert not np.array_equal(first, other)
        assert list(probes.results("store", **{flag: value})["id"]) == [result["id"]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--hidden 10", "Add --probe mlp"),
        ("--probe mlp --dropout 1", "below 1"),
        ("--learning-rate nan", "must be a number"),
        ("--epochs 0", "1 or more"),
        ("--train-fraction 10", "up to 1"),
        ("--train-words 0", "1 or more"),
        ("--where upos", "upos=NOUN,PROPN"),
        ("--task word@left", "word@-2"),
        ("--task word@1 --missing class", "for tags"),
        ("--target-counts 1-5", "for word identity"),
        ("--task word@1 --target-counts 9-5", "100-1000"),
    ],
)
def test_wrong_flags_fail_before_the_store_is_opened(command, flags, message):
    assert message in command(f"probe {flags}", 2).stderr


def test_transfer_trains_once_and_counts_the_labels_that_training_lacks(command, chunks_read):
    home = plant("m")
    others = made_up_splits(10)
    others["test"] += sentences("wow/INTJ wow/INTJ | 7/NUM")
    away = plant("m", others, "b")
    plant("m", {"test": others["dev"], "dev": others["train"]}, "c")
    trained = probes.run(home, 2).iloc[0]
    chunks_read.clear()
    rows = rows_of(command, "--corpus made-up --test-corpus b,c --layer 2")
    assert len(chunks_read) == 2
    assert [(row["corpus"], row["test_corpus"]) for row in rows] == [("made-up", n) for n in "bc"]
    test = away.select(split="test")
    predicted = probes.load("store", trained["id"]).predict(test)
    assert rows[0]["accuracy"] == np.mean(predicted == test.words["upos"]) > 0.8
    assert (rows[0]["unseen_labels"], rows[0]["unseen_label_words"]) == (2, 3)
    assert rows[0]["dev_accuracy"] == trained["dev_accuracy"]
    counts = home.select(split="train").words.groupby(["form", "upos"]).size().sort_values()
    commonest = dict(counts.index)
    assert rows[0]["baseline"] == np.mean(test.words["form"].map(commonest) == test.words["upos"])
    assert all(
        row["cached"] for row in rows_of(command, "--corpus made-up --test-corpus b --layer 2")
    )
    featstore.open().remove("m", "b")
    assert sorted(probes.results("store")["test_corpus"]) == ["c", "made-up"]
    assert len(list(featstore.open().path.glob("results/*"))) == 2


def test_transfer_applies_the_task_there_and_notes_shared_sentences(caplog):
    splits = made_up_splits()
    home = plant("m", splits)
    away = plant("m", {"train": splits["test"], "test": splits["train"]}, "b")
    settings = {"where": "position=0,1", "label_map": COARSE, "control": True}
    result = probes.run(home, 0, probe="mlp", test_corpus="b", **settings).iloc[0]
    assert (result["words"], result["classes"], result["control_accuracy"]) == (300, 2, 1)
    assert (
        "100% of the test words of b are in sentences that the train split of made-up"
        in caplog.text
    )
    with pytest.raises(SettingError, match="Use where"):
        probes.run(away.select(upos=["NOUN", "DET"]), 0, test_corpus="made-up")


def test_a_probe_is_never_applied_to_another_model_of_the_same_name(model, corpus, tmp_path):
    home = encoders.build("store", model, corpus).features
    change_embedding(model, lambda values: values.__imul__(-1))
    away = encoders.build("store", model, write_corpus(tmp_path / "b", made_up_splits())).features
    with pytest.raises(InputError, match=r"made differently.*weights"):
        probes.run(home, 1, test_corpus="b")
    with pytest.raises(InputError, match="made differently"):
        probes.load("store", probes.run(home, 1)["id"][0]).predict(away)


def test_the_vocabulary_baseline_takes_unknown_words_as_one(model, tmp_path):
    splits = {
        "train": sentences("the/DET the/DET the/DET | zig/X zag/X"),
        "dev": sentences("the/DET"),
        "test": sentences("zog/X zug/X the/DET dog/NOUN"),
    }
    features = encoders.build("store", model, write_corpus(tmp_path / "c", splits)).features
    result = probes.run(features, 1).iloc[0]
    assert (result["baseline"], result["vocabulary_baseline"]) == (1 / 4, 3 / 4)
    assert probes.run(plant("imported"), 1)["vocabulary_baseline"][0] is None


def test_named_baselines_are_ordinary_results_on_the_same_words(model, corpus, command):
    small = {"width": 8, "epochs": 2}
    features = encoders.build("store", model, corpus).features
    with pytest.raises(NotFoundError, match="--untrained needs a build"):
        probes.run(features, 1, untrained=True)
    twin = encoders.build("store", model, corpus, untrained=True).features
    encoders.train(corpus, "sg", objective="skipgram", **small)
    embeddings = encoders.build("store", "sg", corpus).features
    encoders.train(corpus, "w2t", objective="word2tag", depth=1, **small)
    tagged = encoders.evaluate("w2t", corpus, store="store").result
    line = "--model lm --layer 1 --task upos,xpos --untrained --skipgram sg --word2tag w2t"
    upos, xpos = rows_of(command, line)
    for field, other, layer in (("untrained", twin, 1), ("skipgram", embeddings, 0)):
        own = probes.run(other, layer).iloc[0]
        assert (own["cached"], own["accuracy"]) == (True, upos[f"{field}_accuracy"])
    assert (upos["word2tag_accuracy"], xpos["word2tag_accuracy"]) == (tagged["accuracy"], None)
    tags = probes.load("store", tagged["id"]).predictions().query("position > 0")
    coarse = probes.run(features, 1, where="position=1,2,3,4,5,6", label_map=COARSE, word2tag="w2t")
    same = tags["label"].map(COARSE) == tags["predicted"].map(COARSE)
    assert coarse["word2tag_accuracy"][0] == same.mean()
    (compared,) = probes.compare("store", model="lm", against="model=w2t").itertuples()
    assert compared.difference == pytest.approx(upos["accuracy"] - tagged["accuracy"])
    page = probes.report("store", model="lm", task="upos", label_map="none").read_text()
    assert "skip-gram (sg)" in page
    assert "word2tag (w2t)" in page
    assert "its objective is lm" in command("probe --model lm --skipgram lm", 1).stderr
    assert "no word2tag result" in command("probe --model lm --word2tag sg", 1).stderr


def test_results_are_the_rows_that_were_printed_while_they_are_current(caplog):
    features = plant("m", meta={"step": 5})
    ran = probes.run(features, [1, 2], seed=[0, 1], control=True, mdl=True, epochs=2)
    assert probes.results("store").equals(ran.assign(cached=True))
    assert list(probes.results("store", layer=2, seed=1, meta={"step": 5})["id"]) == [ran["id"][3]]
    assert probes.results("store", meta="step=6").empty
    probes.run(features, 1, "xpos", where="upos=NOUN")
    featstore.open().add_labels("made-up", {"upos": ["X"] * len(features)}, overwrite=True)
    assert probes.results("store").empty
    assert "have changed since are left out (5)" in caplog.text
    probes.run(features, 1)
    assert "have changed since these features were opened" in caplog.text


def test_a_store_that_cannot_be_written_still_transfers(command):
    plant("m")
    plant("m", made_up_splits(5), "b")
    line = "--corpus made-up --test-corpus b --layer 2 --control --mdl --details --epochs 2"
    (results := featstore.open().path / "results").symlink_to("nowhere")
    unstored = rows_of(command, line)
    results.unlink()
    assert unstored == rows_of(command, line)


def test_a_probe_of_one_import_is_for_imports_of_that_model_alone():
    result = probes.load("store", probes.run(plant("m"), 1)["id"][0])
    assert len(result.predict(same := plant("m", made_up_splits(9), "other"))) == len(same)
    with pytest.raises(InputError, match="--model-name of the import"):
        result.predict(plant("unrelated", made_up_splits(9), "other"))
