import json
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file

import encoders
import featstore
import probes
from featstore import InputError, SettingError
from probes.estimators import fitting
from probes.estimators import sources as blocks
from support import SPLITS, TAGS, change_embedding, imports_of, tagged_sentences, write_corpus


def saved(result, store="store"):
    folder = featstore.open(store).path / "results" / result["id"]
    return load_file(folder / "weights.safetensors"), pd.read_parquet(
        folder / "predictions.parquet"
    )


def one(features, layer=1, *arguments, **settings):
    return probes.run(features, layer, *arguments, **settings).iloc[0]


def test_context_beats_the_baseline_and_the_embedding_cannot(model, tmp_path):
    splits = {split: tagged_sentences(300, seed) for seed, split in enumerate(SPLITS)}
    features = encoders.build("store", model, write_corpus(tmp_path / "big", splits)).features
    shutil.rmtree(model)
    embedding, first = probes.run(features, layers=[0, 1], probe="mlp").itertuples()
    assert embedding.accuracy == pytest.approx(embedding.baseline, abs=0.02)
    assert first.accuracy > first.baseline + 0.04


@pytest.mark.parametrize("probe", ["linear", "mlp"])
def test_stored_weights_give_the_stored_predictions_and_scores(features, probe):
    result = one(features, probe=probe)
    weights, predictions = saved(result)
    record = json.loads(next(featstore.open().path.glob("results/*/result.json")).read_text())
    for split, score in (("dev", "dev_accuracy"), ("test", "accuracy")):
        vectors, labels = features.select(split=split).numpy(1)
        inputs = vectors - weights["mean"]
        if probe == "mlp":
            inputs = np.maximum(inputs @ weights["hidden.weight"] + weights["hidden.bias"], 0)
        best = (inputs @ weights["output.weight"] + weights["output.bias"]).argmax(axis=1)
        predicted = np.array(record["classes"])[best]
        assert result[score] == np.mean(predicted == labels)
    assert list(predictions["predicted"]) == list(predicted)
    assert list(predictions["label"]) == list(TAGS[predictions["row"]]) == list(labels)


def test_the_baseline_is_each_words_commonest_training_tag(model, tmp_path):
    def words(text):
        return [[tuple(word.split("/")) for word in text.split()]]

    splits = {
        "train": words("a/X a/X a/Y b/Y b/Z c/Z c/Z c/Z"),
        "dev": words("a/Y a/Y a/Y new/X"),
        # Right: a/X, the tie b/Z, and the unseen A/Z and new/Z.
        "test": words("a/X a/Y b/Z A/Z new/Z"),
    }
    features = encoders.build("store", model, write_corpus(tmp_path / "c", splits)).features
    assert one(features)["baseline"] == 4 / 5


def test_a_label_that_training_lacks_is_an_error(model, corpus, command):
    write_corpus(corpus, {"test": [[("dog", "AAA"), ("the", "ZZZ")]]})
    result = one(encoders.build("store", model, corpus).features)
    assert (result["accuracy"], result["baseline"], result["words"]) == (0, 0, 2)
    assert (result["unseen_label_words"], result["classes"]) == (2, 4)
    assert "count as errors (2)" in command("probe --layer 1").stderr


def test_words_without_a_label_are_left_out_and_counted(features, command):
    result = one(features, task="Number")
    tags = features.select(split="test").column("upos")
    nouns = (tags == "NOUN").sum()
    assert (result["words"], result["unlabelled_words"]) == (nouns, len(tags) - nouns)
    assert f"{len(tags) - nouns} test words that have no label" in (
        command("probe --layer 1 --task Number").stderr
    )


def test_a_repeated_probe_reads_no_features_and_needs_no_torch(features, chunks_read):
    first = probes.run(features, layers=[1])
    chunks_read.clear()
    again = probes.run(features, layers=[1])
    assert (list(first.pop("cached")), list(again.pop("cached"))) == ([False], [True])
    assert again.equals(first)
    assert chunks_read == []
    assert "torch" not in imports_of("probe", "--layer", "1")


def test_a_sweep_reads_only_its_layer_and_that_once(features, chunks_read):
    probes.run(features, layers=[1], task=["upos", "xpos", "Number"], seed=[0, 1])
    assert {layer for layer, _, _ in chunks_read} == {1}
    assert set(Counter(chunks_read).values()) == {1}


@pytest.fixture
def streamed(monkeypatch):
    monkeypatch.setattr("probes.estimators.fitting.MOST_ROWS_HELD", 0)
    monkeypatch.setattr("probes.estimators.hyperparameters.MOST_ROWS_HELD", 0)
    monkeypatch.setattr("probes.estimators.fitting._LEAST_STEPS", 1)


def test_tasks_on_the_same_words_share_their_passes(features, chunks_read, streamed):
    both = probes.run(features, layers=[1], task="upos,xpos", memory=0)
    # The corpus is one block: read for statistics, for train and dev in each epoch, and for test.
    assert chunks_read.count((1, 0, 0)) == 2 + 2 * both["epochs"].max()


@pytest.mark.parametrize("probe", ["linear", "mlp"])
def test_few_training_words_are_read_once_for_all_epochs(features, chunks_read, probe):
    both = probes.run(features, layers=[1], task="upos,xpos", memory=0, probe=probe)
    assert chunks_read.count((1, 0, 0)) == 3 + both["epochs"].max()


def test_seeds_share_the_statistics(features, chunks_read, streamed):
    both = probes.run(features, layers=[1], seed=[0, 1], memory=0)
    assert chunks_read.count((1, 0, 0)) == 1 + (2 * both["epochs"] + 1).sum()


@pytest.mark.parametrize("probe", ["linear", "mlp"])
def test_format_chunks_memory_and_other_tasks_change_nothing(model, corpus, request, probe):
    patch = request.getfixturevalue("monkeypatch")
    patch.setattr(blocks, "BLOCK_ROWS", 4)
    patch.setattr(blocks, "BUFFER_ROWS", 50)
    # Layer 0, because other parts round the layers above it otherwise.
    alone = one(encoders.build("store", model, corpus).features, 0, "xpos", probe=probe)
    request.getfixturevalue("small_parts")
    other = encoders.build("other", model, corpus, format="zarr").features
    sweep = probes.run(other, 0, ["upos", "Number", "xpos"], probe=probe, seed=[1, 0], memory=9000)
    assert list(sweep["task"] + sweep["seed"].astype(str))[-3:] == ["Number0", "xpos1", "xpos0"]
    np.testing.assert_equal(saved(sweep.iloc[-1], "other")[0], saved(alone)[0])
    biases = (saved(sweep.iloc[n], "other")[0]["output.bias"] for n in (-1, -2))
    assert np.array_equal(*biases) == (probe == "linear"), "A solved probe draws nothing."


def test_everything_that_decides_a_result_is_in_its_key(features):
    results = [
        one(features),
        one(features, 2),
        one(features, task="xpos"),
        one(features, seed=1),
        one(features, probe="mlp"),
        one(features.select(upos=["NOUN", "VERB"])),
        one(features.select(upos=["NOUN", "DET"])),
    ]
    assert not any(result["cached"] for result in results)
    assert one(features.select(split=["train", "dev", "test"]), memory="1MB")["cached"]


def test_corrected_labels_retrain_only_their_task(build, features, corpus):
    probes.run(features, 1, ["upos", "xpos"])
    path = corpus / "test.conllu"
    path.write_text(path.read_text().replace("\tDt\t", "\tDa\t"))
    assert list(probes.run(build().features, 1, ["upos", "xpos"])["cached"]) == [True, False]


def test_moved_splits_and_new_weights_retrain(build, features, corpus, model):
    one(features)
    write_corpus(corpus, {"dev": SPLITS["dev"][:4], "test": SPLITS["dev"][4:] + SPLITS["test"]})
    moved = build()
    assert moved.encoded_sentences == 0
    assert not one(moved.features)["cached"]
    change_embedding(model, lambda weights: weights.__imul__(-1))
    assert not one(build(overwrite=True).features)["cached"]


def test_a_change_of_format_keeps_results(build, features, format):
    one(features)
    assert one(build(format="zarr" if format == "hdf5" else "hdf5").features)["cached"]


@pytest.mark.parametrize("name", ["result.json", "predictions.parquet"])
def test_a_damaged_result_is_trained_again(store, features, name):
    first = one(features)
    path = store.path / "results" / first["id"] / name
    path.write_bytes(path.read_bytes().replace(b'"accuracy": 0', b'"accuracy": 1') + b" ")
    path.write_bytes(path.read_bytes().replace(b'"words": ', b'"words": 1'))
    again = one(features)
    assert (again["cached"], again["accuracy"]) == (False, first["accuracy"])
    assert one(features)["cached"]


def test_a_store_that_cannot_be_written_still_answers(store, features, caplog):
    (store.path / "results").symlink_to("nowhere")  # Permissions would not stop root.
    assert one(features)["words"] > 0
    assert "not stored" in caplog.text


def test_a_stopped_sweep_keeps_its_finished_layers(features, monkeypatch, command):
    fit, calls = fitting.fit, iter([True, False])

    def fit_once(*arguments):
        if not next(calls):
            raise KeyboardInterrupt
        return fit(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(fitting, "fit", fit_once)
        command("probe", code=130)
    assert list(probes.run(features)["cached"]) == [True, False, False]


def test_without_dev_a_tenth_of_train_stands_in(model, corpus, caplog):
    (corpus / "dev.conllu").unlink()
    result = one(encoders.build("store", model, corpus).features)
    assert "has no dev split" in caplog.text
    assert result["train_words"] + result["dev_words"] == sum(map(len, SPLITS["train"]))
    assert 9 <= result["dev_words"] <= 21


def test_a_task_with_one_class_is_noted_each_time(features, caplog):
    for _ in range(2):
        assert one(features.select(upos="NOUN"))["accuracy"] == 1
    assert caplog.text.count("nothing to learn") == 2


def test_torchs_global_state_neither_matters_nor_changes(features):
    state = torch.get_rng_state()
    with torch.inference_mode():
        assert one(features, probe="mlp")["accuracy"] > 0.5
    assert torch.equal(torch.get_rng_state(), state)


def test_wrong_calls_fail_before_any_training(store, features, chunks_read):
    with pytest.raises(InputError, match="no train word with a label for Number"):
        probes.run(features.select(upos=["DET", "ADJ"]), task=["upos", "Number"])
    with pytest.raises(InputError, match="no dev word"):
        probes.run(features.select(split="train"))
    with pytest.raises(SettingError, match=r"store\.features"):
        probes.run(store)
    with pytest.raises(SettingError, match="linear, mlp"):
        probes.run(features, probe="svm")
    assert chunks_read == []
