"""Probes and analyses on rows of texts, tokens and spans."""

import json

import numpy as np
import pandas as pd
import pytest

import featstore
import probes
from featstore.errors import InputError, NotFoundError, SettingError
from probes.tasks.inputs import input_reader
from probes.tasks.spec import TaskSpec
from support import SPLITS, write_corpus
from text_support import TEMPLATE, exact, save_reader, statements


@pytest.fixture
def gpt2():
    return save_reader("gpt2", "gpt2", TEMPLATE)


@pytest.fixture
def pets(gpt2):
    statements().to_csv("pets.csv", index=False)
    return lambda **settings: exact(gpt2, "pets.csv", layers=[0, 2], **settings).features


def test_from_a_table_to_layers_controls_comparisons_and_a_report(pets, command):
    texts = pets(rows="text")
    printed = command("probe --control --mdl --seed 0,1 --details").output
    assert ("(text rows)" in printed, "test texts" in printed, "test words" in printed) == (1, 1, 0)
    row = json.loads(command("probe --layer 2 --control --json").stdout)[0]
    assert (row["rows"], row["words"], row["accuracy"], row["cached"]) == ("text", 9, 1, True)
    assert (row["baseline"], row["seen_accuracy"]) == (row["majority_baseline"], None)
    result = probes.load("store", row["id"])
    tested = texts.select(split="test")
    assert list(result.predictions()["text"]) == list(tested.table["text"])
    assert list(result.predict(tested)) == list(tested.table["label"].astype(str))

    pets(template="So {statement} Or not", model_name="asked", pooling="first")
    command("probe --model asked --layer 2")
    (pair,) = json.loads(
        command("compare --layer 2 --model gpt2 --against model=asked --json").stdout
    )
    assert pair["difference"] > 0
    assert pair["examples"][0]["words"][0] in set(tested.table["text"])
    probes.neurons(texts, 2, keep=2, show=0)
    assert probes.similarity(texts, featstore.open("store").features("asked"))["words"][0] == 90
    page = probes.report("store", "report").read_text()
    for said in ("pets.csv (text rows): label", "9 test texts", "Top texts", "On 90 texts"):
        assert said in page


def test_any_rows_that_stand_for_the_same_texts_can_be_compared(pets, command):
    kinds = [pets(), pets(rows="text"), pets(rows="token"), pets(span="animal")]
    rows = [probes.run(each, 2, "label", control=True).iloc[0] for each in kinds]
    assert [row["pooling"] for row in rows] == ["mean", None, "mean", None]
    assert list(probes.compare("store", *(row["id"] for row in rows))["words"]) == [9] * 3
    assert "text rows" in command("compare --rows text --against rows=word").output
    assert list(probes.results("store", rows="span")["id"]) == [rows[3]["id"]]
    with pytest.raises(InputError, match="has other texts"):
        probes.similarity(kinds[0], kinds[1])


def test_a_probe_pools_the_chosen_tokens_as_a_build_would(gpt2):
    chats = statements().assign(question=lambda t: [f"{n}?" * (1 + n % 3) for n in t.index])
    settings = {"chat": True, "text_column": "question,statement", "layers": [2]}
    tokens = exact(gpt2, chats, rows="token", **settings).features
    said, entry = tokens.select(role="assistant"), tokens._entry
    for pooling in ("mean", "last", "max"):
        built = exact(
            gpt2, chats, role="assistant", pooling=pooling, model_name=pooling, **settings
        )
        spec = TaskSpec.parse(pooling=pooling, where="role=assistant")
        found = input_reader(entry, 2, spec, entry.table.rows).read(entry.table.boundaries[:-1])
        np.testing.assert_allclose(found, built.features.layer(2), atol=1e-5)
    by_flag = probes.run(tokens, 2, pooling="max", where="role=assistant")
    others = probes.run([said, tokens.select(role="user")], 2, pooling="max")
    ids = [by_flag["id"][0], others["id"][0], probes.run(built.features, 2)["id"][0]]
    first, *rest = (list(probes.load("store", id).predictions()["predicted"]) for id in ids)
    assert rest == [first] * 2
    assert others["accuracy"][0] > others["accuracy"][1]
    each = probes.run(tokens, 2, pooling="none", where="role=assistant")
    assert each["words"][0] == len(said.select(split="test"))


def test_a_span_has_the_baseline_of_its_words_and_is_shown_in_its_text(pets):
    spans = pets(span="animal")
    rows = probes.run(spans, [0, 2], "animal", control=True, train_words=4)
    assert (probes.run(spans, 0, "animal")["baseline"][0], rows["words"][0]) == (1, 9)
    ((words, place),) = spans._entry.table.in_context(np.array([3]))
    assert (" ".join(words), words[place]) == tuple(spans.table.loc[3, ["text", "form"]])


def test_tags_are_probed_on_tokens_and_refused_on_texts(gpt2, tmp_path):
    corpus = write_corpus(tmp_path / "tiny", SPLITS)
    tokens = exact(gpt2, corpus, rows="token", layers=2).features
    (row,) = probes.run(tokens).itertuples()
    assert row.words == tokens.select(split="test").table["upos"].count()
    assert row.accuracy > row.majority_baseline
    with pytest.raises(NotFoundError, match="upos labels the words of tiny, and these rows are t"):
        probes.run(exact(gpt2, corpus, rows="text", layers=2).features)


def test_a_probe_cannot_pool_a_text_again(pets):
    texts = pets(rows="text")
    assert probes.run(texts, 0, pooling="last")["id"][0] == probes.run(texts, 0)["id"][0]
    with pytest.raises(SettingError, match="was pooled by last when it was built"):
        probes.run(texts, 0, pooling="mean")
    with pytest.raises(NotFoundError, match="needs a row for each word or token"):
        probes.run(texts, 0, "word@1")


def test_transfer_and_the_untrained_twin_keep_to_the_kind_of_rows(pets, gpt2, caplog):
    texts, other = pets(rows="text"), statements(seed=1)
    for settings in ({}, {"untrained": True}, {"untrained": True, "rows": "text"}):
        pets(**settings)
    exact(gpt2, other, layers=2, corpus_name="other")
    exact(gpt2, other, layers=2, corpus_name="other", template="So {statement}")
    assert probes.run(texts, 2, test_corpus="other")["accuracy"][0] > 0.6
    assert "(text rows) was built with another --template" in caplog.text
    assert pd.notna(probes.run(texts, 2, untrained=True)["untrained_accuracy"][0])


def test_a_model_in_memory_is_the_same_on_other_texts(gpt2):
    import transformers

    model, settings = (
        transformers.AutoModel.from_pretrained(gpt2),
        {"tokenizer": gpt2, "rows": "text"},
    )
    first = exact(model, statements(), **settings).features
    exact(model, statements(seed=1), corpus_name="other", **settings)
    assert probes.run(first, 2, test_corpus="other")["accuracy"][0] > 0.6
