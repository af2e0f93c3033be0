"""Rows of texts, tokens, spans, pairs and chats, against plain transformers on each text alone."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import encoders
import featstore
from featstore.errors import ConflictError, InputError, SettingError
from support import plain_layers
from text_support import (
    AWKWARD,
    POOL,
    TEMPLATE,
    WINDOW,
    PlainTexts,
    exact,
    jsonl,
    pooled,
    save_reader,
)
from transformer_support import assert_rows, written_corpus

CHAT = [
    {"role": "user", "content": "assistant: user"},
    {"role": "assistant", "content": " the dog\n\n我们 "},
    {"role": "user", "content": "and?"},
    {"role": "assistant", "content": "user"},
]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("readers")
    found = {kind: save_reader(folder / kind, kind) for kind in ("bert", "gpt2", "t5")}
    found["chat"] = save_reader(folder / "chat", "gpt2", TEMPLATE)
    return {kind: (path, PlainTexts.load(path)) for kind, path in found.items()}


@pytest.mark.parametrize("kind", ["bert", "gpt2", "t5"])
def test_texts_and_tokens_are_those_of_each_text_alone(saved, kind, small_parts):
    model, plain = saved[kind]
    states = [plain.of(text) for text in AWKWARD]
    for pooling in POOL:
        built = exact(model, AWKWARD, pooling=pooling, model_name=pooling)
        assert_rows(built.features, pooled(states, pooling))
    assert list(built.features.table["text"]) == AWKWARD
    usual = "last" if kind == "gpt2" else "mean"
    again = exact(model, AWKWARD, model_name=usual)
    assert (again.rows, again.pooling, again.encoded_sentences) == ("text", usual, 0)

    tokens = exact(model, AWKWARD, rows="token").features
    assert_rows(tokens, pooled(states))
    for number, own in tokens.table.groupby("sentence"):
        wanted = plain.tokenizer(AWKWARD[number], return_offsets_mapping=True)
        assert list(own["token_id"]) == wanted["input_ids"]
        assert list(own["token"]) == plain.tokenizer.convert_ids_to_tokens(wanted["input_ids"])
        assert list(own["start"].isna()) == [each is None for each in wanted.sequence_ids()]
        assert list(own[["start", "end"]].fillna(0).itertuples(False)) == wanted["offset_mapping"]
        assert set(own["text"]) == {AWKWARD[number]}


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.jsonl", "t.parquet"])
def test_every_kind_of_table_gives_the_model_the_exact_text(saved, name):
    (model, plain), frame = saved["gpt2"], pd.DataFrame({"prompt": AWKWARD, "n": range(6)})
    if name.endswith("sv"):
        frame.to_csv(name, index=False, sep="," if "csv" in name else "\t")
    elif "json" in name:
        jsonl(name, frame.to_dict("records"))
    else:
        frame.to_parquet(name)
    features = exact(model, name, rows="text").features
    order = list(features.table["n"])
    assert list(features.table["text"]) == [AWKWARD[n] for n in order]
    assert_rows(features, pooled([plain.of(AWKWARD[n]) for n in order], "last"))


def test_a_line_of_plain_text_keeps_its_inner_spaces(saved):
    Path("t.txt").write_text("the  dog\twalks .\nthe bank is light .\n")
    table = exact(saved["gpt2"][0], "t.txt", rows="text").features.table
    assert list(table["text"]) == ["the  dog\twalks .", "the bank is light ."]


@pytest.mark.parametrize("kind", ["bert", "t5"])
def test_a_pair_has_its_token_types(saved, kind):
    (model, plain), pairs = saved[kind], list(zip(AWKWARD, AWKWARD[::-1], strict=True))
    pairs += [("the", "dog dog"), ("the dog", "dog")]
    frame, states = pd.DataFrame(pairs, columns=["a", "b"]), [plain.of(*pair) for pair in pairs]
    texts = exact(model, frame, text_column="a,b").features
    assert_rows(texts, pooled(states, "mean"))
    assert list(texts.table[["text", "text_pair"]].itertuples(False)) == pairs
    tokens = exact(model, frame, text_column=["a", "b"], rows="token").features
    assert_rows(tokens, pooled(states))
    second = tokens.select(sentence=7, segment=1).table
    assert [row.text_pair[row.start : row.end] for row in second.itertuples()] == ["dog"]


def test_a_tokenizer_that_glues_a_pair_is_pointed_out(saved, caplog):
    exact(saved["gpt2"][0], [{"a": "the", "b": "dog"}], text_column="a,b")
    assert "puts nothing between the two texts" in caplog.text


def test_a_text_may_spell_a_special_token(saved):
    model, plain = saved["bert"]
    built = exact(model, ["the [MASK] walks", "the dog"], rows="token")
    assert_rows(built.features, pooled([plain.of("the [MASK] walks"), plain.of("the dog")]))
    assert built.audit["texts_with_special_tokens"] == 1


def test_the_start_token_is_put_once(saved):
    model, plain = saved["gpt2"]
    built = exact(model, ["the dog", "<s>the dog"], rows="token", bos=True)
    assert_rows(built.features, pooled([plain.of("<s>the dog")] * 2))


def test_a_chat_is_written_by_the_models_template(saved):
    model, plain = saved["chat"]
    states = [plain.of_chat(CHAT), plain.of_chat(CHAT[:1], add_generation_prompt=True)]
    assert_rows(exact(model, [CHAT, CHAT[:1]], chat=True).features, pooled(states, "last"))
    tokens = exact(model, [CHAT, CHAT[:1]], chat=True, rows="token", bos=True).features
    assert_rows(tokens, pooled(states))
    assert list(tokens.select(token="<s>").table["position"]) == [0, 0]
    for turn, own in tokens.select(sentence=0).table.groupby("turn"):
        assert list(own["token"]) == plain.tokenizer.tokenize(CHAT[turn]["content"].strip())
        assert set(own["role"]) == {CHAT[turn]["role"]}
    assert turn == 3

    said = tokens.select(role="assistant")
    expected = [[said.layer(layer).compute() for layer in said.layers]]
    settings = {"chat": True, "role": "assistant", "corpus_name": "one"}
    assert_rows(exact(model, [CHAT], pooling="mean", **settings).features, pooled(expected, "mean"))
    assert_rows(exact(model, [CHAT], rows="token", **settings).features, pooled(expected))
    with pytest.raises(InputError, match="row 1: no token has the role 'assistant', but only: u"):
        exact(model, [CHAT, CHAT[:1]], "other", **settings)


def test_a_question_an_answer_and_a_system_prompt(saved):
    model, plain = saved["chat"]
    built = exact(
        model,
        [{"q": "who?", "a": "the dog", "label": 1}],
        text_column="q,a",
        chat=True,
        system="Be brief.",
        template="Q: {q}",
    )
    turns = {"system": "Be brief.", "user": "Q: who?", "assistant": "the dog"}
    states = plain.of_chat([{"role": role, "content": text} for role, text in turns.items()])
    assert_rows(built.features, pooled([states], "last"))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "has no chat template"),
        ("{{ raise_exception('No system role') }}", "row 0: .* refuses this chat: No system role"),
        ("{{ messages[-1].content }}", "leaves out turn 0, whose role is 'system'"),
    ],
)
def test_a_template_that_cannot_write_the_chat(template, message):
    with pytest.raises(InputError, match=message):
        exact(save_reader("m", "gpt2", template), ["the dog"], chat=True, system="Be brief.")
    assert not Path("store").exists()


def test_the_chat_template_is_in_the_fingerprint_and_the_date_is_not():
    model = save_reader("m", "gpt2", "{{ strftime_now('%Y') }}" + TEMPLATE)
    assert exact(model, ["the dog"], chat=True).features.table["text"][0].startswith("2024<s>")
    (model / "chat_template.jinja").write_text(TEMPLATE)
    with pytest.raises(ConflictError, match="changed: chat_template"):
        exact(model, ["the dog"], chat=True)


@pytest.mark.parametrize(("kind", "pooling"), [("bert", "mean"), ("gpt2", "last"), ("t5", "max")])
def test_spans_by_their_words_and_by_offsets(saved, kind, pooling):
    (model, plain), texts = saved[kind], ["😀 the doggy dog\nwalks", "我们是 bank  light"]
    rows = [
        {"text": texts[0], "first": "dog", "second": [2, 5], "a": 2, "b": 5},
        {"text": texts[1], "first": "bank  light", "second": [0, 2], "a": 0, "b": 2},
    ]

    def expected(*spans):
        each = zip(texts, spans, strict=True)
        chosen = [[s[plain.tokens_within(t, *span)] for s in plain.of(t)] for t, span in each]
        return pooled(chosen, pooling)

    both = [
        np.hstack(x)
        for x in zip(expected((12, 15), (4, 15)), expected((2, 5), (0, 2)), strict=True)
    ]
    for name, span in enumerate(["first,second", ["first", "a:b"]]):
        features = exact(model, rows, span=span, pooling=pooling, model_name=str(name)).features
        assert_rows(features, both)
    assert list(features.table["form"]) == ["dog | the", "bank  light | 我们"]


def test_a_span_follows_its_text_into_a_template_and_a_chat(saved):
    rows = [{"text": " the dog walks", "who": "dog", "at": [5, 8]}]
    settings = {"template": "A dog? {text}", "chat": True, "system": "No dog."}
    for span in ("who", "at"):
        built = exact(saved["chat"][0], rows, span=span, model_name=span, **settings)
        (row,) = built.features.table.itertuples()
        assert (row.text[row.start - 4 : row.end + 2], row.role) == ("the dog w", "user")


def test_lists_of_labelled_spans_give_rows_and_reach_their_tokens(saved, small_parts):
    model, plain = saved["bert"]
    lists = [[{"start": 0, "end": 7, "label": "NP"}, [4, 7, "N"]], [], [[0, 3, "D"]]]
    rows = [{"text": f"the dog {n}", "found": spans, "n": n} for n, spans in enumerate(lists)]
    spans = exact(model, rows, span="found").features
    found = spans.table[["n", "position", "form", "span"]].to_numpy().tolist()
    assert found == [[0, 0, "the dog", "NP"], [0, 1, "dog", "N"], [2, 0, "the", "D"]]
    chosen = [("the dog 0", slice(1, 3)), ("the dog 0", slice(2, 3)), ("the dog 2", slice(1, 2))]
    assert_rows(spans, pooled([[s[at] for s in plain.of(text)] for text, at in chosen], "mean"))
    tokens = exact(model, rows, span="found", rows="token").features
    assert list(tokens.numpy(0, "span")[1]) == ["NP", "N", "D"]
    assert list(tokens.select(span=["NP", "N", "D"]).table["token"]) == ["the", "dog", "the"]
    assert list(tokens.table["n"]) == [0] * 5 + [1] * 5 + [2] * 5


def test_the_labels_of_words_reach_their_tokens(saved, tmp_path):
    corpus = written_corpus(tmp_path / "one.conllu", ["the", "don't=do n't", "del=de el+", "."])
    features = exact(saved["bert"][0], corpus, rows="token").features
    featstore.open("store").add_labels("one", {"tag": ["A", "B", "C", "D", "E", "F"]})
    table = featstore.open("store").features().table
    assert list(table["token"]) == [
        "[CLS]",
        "the",
        "d",
        "##o",
        "##n",
        "'",
        "t",
        "del",
        ".",
        "[SEP]",
    ]
    assert "".join(table["tag"].fillna("-")) == "-ABBCCCDF-"
    assert features.table["text"][0] == "the don't del."


def test_a_long_text_is_refused_with_its_line_unless_the_user_chose(saved):
    model, long = saved["bert"][0], "dog " * 100 + "bank " * 100 + "light"
    corpus = jsonl("t.jsonl", [{"text": "the dog", "b": "x"}, {"text": long, "b": "walk " * 70}])
    with pytest.raises(InputError, match=rf"t.jsonl, line 2: .* 203 tokens.* {WINDOW}\..*--keep"):
        exact(model, corpus, rows="text")
    assert not Path("store").exists()
    for keep, side in {"first": "right", "last": "left"}.items():
        cutting = PlainTexts.load(model, truncation_side=side)
        built = exact(model, corpus, keep, rows="token", keep=keep, text_column="text,b")
        pairs = [("the dog", "x"), (long, "walk " * 70)]
        assert_rows(built.features, pooled([cutting.of(*p, truncation=True) for p in pairs]))
        assert built.audit["cut_texts"] == 1
    with pytest.raises(InputError, match=r"row 0: the span 'light' .* not all that --keep leaves"):
        exact(model, [{"text": long, "w": "light"}], span="w", keep="first")


def test_a_cut_chat_keeps_its_start_token(saved):
    model, plain = saved["chat"]
    ids = plain.tokenizer.apply_chat_template(CHAT)["input_ids"]
    built = exact(model, [CHAT], chat=True, keep="last", window=20, rows="token")
    assert list(built.features.table["token_id"]) == [ids[0], *ids[-19:]]


def test_an_lstm_pools_its_words(model, small_parts):
    texts = ["the  old dog\nsees", "a zebra", "light"] * 30
    layers = plain_layers(model, [text.split() for text in texts])
    edges = np.cumsum([len(text.split()) for text in texts])[:-1]
    states = list(zip(*(np.split(layer, edges) for layer in layers), strict=True))
    built = exact(model, texts)
    assert_rows(built.features, pooled(states, "last"))
    assert built.unknown_share == 1 / 7
    assert_rows(exact(model, texts, pooling="max", model_name="m").features, pooled(states, "max"))
    assert_rows(exact(model, texts, rows="token").features, pooled(states))
    for settings, message in [({"chat": True}, "no chat template"), ({"keep": "last"}, "--keep")]:
        with pytest.raises((InputError, SettingError), match=message):
            exact(model, texts, "other", **settings)


def test_an_lstm_of_raw_text_splits_texts_as_it_was_trained():
    Path("raw.txt").write_text("The café is old, and isn't light.\n" * 20, encoding="utf-8")
    encoders.train("raw.txt", "lm", depth=1, width=4, epochs=0)
    built = exact("lm", ["The cafe\u0301 isn't\x01 old."], rows="token")
    written = [row.text[row.start : row.end] for row in built.features.table.itertuples()]
    assert (written, built.unknown_share) == (["The", "cafe\u0301", "isn", "'t", "old", "."], 0)


def test_models_in_memory(saved):
    plain, pairs = saved["bert"][1], pd.DataFrame({"a": AWKWARD, "b": AWKWARD[::-1]})
    expected = pooled([plain.of(*pair) for pair in pairs.itertuples(False)], "first")
    settings = {"text_column": "a,b", "pooling": "first"}
    built = exact(plain.whole, pairs, tokenizer=plain.tokenizer, **settings)
    assert_rows(built.features, expected)
    assert exact(plain.whole, pairs, tokenizer=plain.tokenizer, **settings).encoded_sentences == 0
    taps = ["embeddings", "encoder.layer.0"], plain.tokenizer
    tapped = encoders.TappedModel(plain.whole, *taps)
    assert_rows(exact(tapped, pairs, "tapped", **settings).features, expected[:2])
    with pytest.raises(InputError, match="gets ids alone"):
        exact(
            encoders.TappedModel(plain.whole, *taps, forward=plain.whole), pairs, "own", **settings
        )


def test_a_module_with_a_dict_and_an_encoder():
    module = torch.nn.Sequential(torch.nn.Embedding(4, 3))
    vectors = module[0].weight.detach().numpy()
    tapped = encoders.TappedModel(module, ["0"], {"the": 1, "dog": [2, 2]}, unknown=0, before=[3])
    built = exact(tapped, ["the dog", "a\tdog the the"], rows="token", window=4, keep="last")
    assert_rows(built.features, [vectors[[3, 1, 2, 2, 3, 2, 1, 1]]])

    class Lengths:
        widths, fingerprint = (1,), {}

        def encode(self, sentences, _):
            return ([[[len(word)] for word in words]] for words in sentences)

    assert_rows(exact(Lengths(), ["a bcd", "ef ghij"], "own").features, [[[2], [3]]])
    assert_rows(exact(Lengths(), ["a bcd", "ef g"], "max", pooling="max").features, [[[3], [2]]])


def test_the_maximum_does_not_hide_nan():
    module = torch.nn.Sequential(torch.nn.Embedding(2, 3))
    module[0].weight.data[1] = torch.nan
    tapped = encoders.TappedModel(module, ["0"], {"the": 0, "dog": 1})
    with pytest.raises(InputError, match="NaN or infinity in layer 0 for sentence 1"):
        exact(tapped, ["the " * 13, "the dog the"], pooling="max")


def test_a_word_takes_the_maximum_of_its_tokens(saved):
    model, plain = saved["bert"]
    expected = [np.stack([s[1], s[2:5].max(axis=0)]) for s in plain.of("the cat")]
    assert_rows(exact(model, [["the", "cat"]], pooling="max").features, expected)
