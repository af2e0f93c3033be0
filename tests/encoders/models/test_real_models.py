"""Published models, downloaded from the Hugging Face Hub."""

import numpy as np
import pytest

import encoders
import featstore
from encoders.models.huggingface_tokenizer import HuggingFaceTokenizer
from encoders.models.protocol import ModelOptions
from encoders.tokens.alignment import align_text
from featstore.corpus.sentences import Sentence
from site_support import assert_sites
from text_support import AWKWARD, PlainTexts, exact, pooled
from transformer_support import Plain, assert_rows, written_corpus

pytestmark = pytest.mark.hub

WINDOWS = {
    "google-bert/bert-base-cased": 512,
    "FacebookAI/roberta-base": 512,
    "FacebookAI/xlm-roberta-base": 512,
    "openai-community/gpt2": 1024,
    "google-t5/t5-small": 512,
}
SENTENCES = [
    ["The", "unflappable", "botanist", "did", "n't", "mind", "."],
    ["Yes"],
    ["\u200b", "soft", "\xad", "\ufffd", "10 000", "\xa0", "naïve", "😀", "我们", "end"],
]


@pytest.mark.parametrize("name", WINDOWS)
def test_a_published_model(name, download, tmp_path):
    built = encoders.build("store", download(name), {"train": SENTENCES}, dtype="float32")
    plain = Plain.load(name, add_prefix_space=True)
    assert_rows(built.features, plain.rows(SENTENCES))
    description = featstore.open("store").info()["description"]
    assert len(description["encoder"]["commit"]) == 40
    assert description["alignment"]["window"] == WINDOWS[name]

    plain = Plain(plain.whole, type(plain.tokenizer).from_pretrained(name))
    tokenizer, special = plain.tokenizer, plain.tokenizer.all_special_tokens[:6]
    for word, split in zip(
        special, HuggingFaceTokenizer(tokenizer, ModelOptions()).encode_words(special), strict=True
    ):
        assert len(split.ids) > 1, word
        assert set(split.ids) & set(tokenizer.all_special_ids) <= {tokenizer.unk_token_id}, word

    glued = [
        Sentence([start + "I", "saw", ",", "it"], no_space_after={1}) for start in ("", "\x7f")
    ]
    runs = [
        [pieces.ids[a:b] for a, b in zip(pieces.starts, pieces.stops, strict=True)][1:]
        for pieces in align_text(glued, HuggingFaceTokenizer(tokenizer, ModelOptions()))
    ]
    assert runs[0] == runs[1]

    # The same model from memory, which spares loading it again.
    def build(store, corpus, **settings):
        settings |= {"tokenizer": tokenizer, "layers": [1], "dtype": "float32"}
        return encoders.build(store, plain.whole, corpus, **settings)

    long = build("long", [["the", "old", "dog"] * 400])
    assert long.audit["long_sentences"] == 1
    assert np.linalg.norm(long.features.layer(1), axis=1).min() > 0

    tokens = ["Vino", "del=de el", "mar+", ",", "我们+", "是+", "学生"]
    text = build("text", written_corpus(tmp_path / "one.conllu", tokens), input="text")
    encoded = tokenizer("Vino del mar, 我们是学生", return_offsets_mapping=True)
    state, offsets = plain.states(encoded["input_ids"])[1], np.array(encoded["offset_mapping"])
    spans = [(0, 4), (5, 8), (5, 8), (9, 12), (12, 13), (14, 16), (16, 17), (17, 19)]
    rows = [state[(offsets[:, 0] < b) & (offsets[:, 1] > a)].mean(axis=0) for a, b in spans]
    assert_rows(text.features, {1: rows}, [1])
    if "xlm" not in name:  # It is the largest, and adds no kind.
        assert_texts(plain := PlainTexts(plain.whole, tokenizer))
        if (kind := plain.whole.config.model_type) != "roberta":
            assert_sites(name, kind, AWKWARD[:2], [1, 3], plain)


def assert_texts(plain):
    def build(store, corpus, **settings):
        return exact(plain.whole, corpus, store, tokenizer=plain.tokenizer, **settings)

    texts = [*AWKWARD, "\x7fthe dog"]
    states = [plain.of(text) for text in texts]
    built = build("texts", texts)
    assert built.pooling == ("last" if plain.whole.name_or_path.endswith(("2", "uct")) else "mean")
    assert_rows(built.features, pooled(states, built.pooling))
    tokens = build("texts", texts, rows="token").features
    assert_rows(tokens, pooled(states))
    *_, last = tokens.table.dropna().itertuples()
    assert last.text[last.start : last.end].strip() == "dog"
    pairs = build("pairs", [{"a": AWKWARD[1], "b": AWKWARD[2]}], text_column="a,b", rows="token")
    assert_rows(pairs.features, pooled([plain.of(*AWKWARD[1:3])]))


def test_a_published_chat_model(download):
    plain = PlainTexts.load(name := download("HuggingFaceTB/SmolLM2-135M-Instruct"))
    assert_texts(plain)
    turns = [{"role": "user", "content": AWKWARD[1]}, {"role": "assistant", "content": AWKWARD[3]}]
    tokens = exact(name, [turns, turns[:1]], chat=True, rows="token").features
    states = [plain.of_chat(turns), plain.of_chat(turns[:1], add_generation_prompt=True)]
    assert_rows(tokens, pooled(states))
    said = tokens.select(role="assistant").table["token_id"]
    assert plain.tokenizer.decode(list(said)) == AWKWARD[3]
    assert_sites(name, "llama", AWKWARD[:2], [1, 12], plain)


def test_layers_that_overflow_float16_take_a_scale(download):
    name = download("google/flan-t5-small")
    sentences = [SENTENCES[0], ["A", "dog", "sat", "on", "the", "mat", ",", "and", "slept", "."]]
    built = encoders.build("store", name, sentences, pooling="first")
    expected = Plain.load(name).rows(sentences, "first")
    assert_rows(built.features, expected, within=1e-3)
    dtypes = featstore.open("store").catalog()["dtype"]
    too_large = [np.abs(rows).max() > 65_504 for rows in expected]
    assert set(dtypes[too_large]) == {"float16x32"}
    assert "float16" in set(dtypes)


def test_surprisal_is_that_which_minicons_publishes(download):
    texts = [f"The keys to the cabinet {verb} on the table." for verb in ("are", "is")]
    found = encoders.surprisal("store", download("distilbert/distilgpt2"), texts).features.table
    assert list(found["surprisal"]) == pytest.approx([39.8797, 42.7585], abs=1e-3)
