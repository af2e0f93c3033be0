"""No word is dropped, shifted or left as zeros."""

import json
from itertools import accumulate, count

import numpy as np
import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import encoders
import featstore
from encoders.models.huggingface_tokenizer import HuggingFaceTokenizer
from encoders.models.protocol import ModelOptions
from encoders.tokens.alignment import Alignment, align_text
from encoders.tokens.batching import cut_windows
from featstore import ConflictError, InputError, SettingError
from featstore.corpus.sentences import Sentence
from transformer_support import (
    POSITIONS,
    TINY,
    WIDE,
    Plain,
    assert_rows,
    save_tiny,
    tiny_model,
    tiny_tokenizer,
    written_corpus,
)

AWKWARD = [
    *"\u200b\xad\ufffd\xa0\u0301\u202e\x00\t 😀我ﬁİé▁Ġ#'",
    "the",
    "dog",
    "👩‍👧",
    "[MASK]",
    "##",
]
WORDS = st.lists(st.sampled_from(AWKWARD) | st.characters(codec="utf-8"), min_size=1, max_size=3)
SENTENCES = st.lists(WORDS.map("".join), min_size=1, max_size=6)
STORES = count()


@pytest.fixture(scope="module", params=TINY)
def roomy(request, tmp_path_factory):
    """With positions for any sentence that is drawn."""
    folder = tmp_path_factory.mktemp("roomy")
    positions = {"gpt2": {"n_positions": 512}, "bert": {"max_position_embeddings": 512}, "t5": {}}
    return folder, Plain.load(save_tiny(folder, request.param, **positions[request.param]))


@settings(max_examples=20)
@given(st.lists(SENTENCES, min_size=1, max_size=8), st.sampled_from(["mean", "first", "last"]))
def test_awkward_words_get_their_own_rows(roomy, sentences, pooling):
    folder, plain = roomy
    store = f"store{next(STORES)}"
    built = encoders.build(store, folder, sentences, pooling=pooling, dtype="float32")
    assert list(built.features.words["form"]) == [word for words in sentences for word in words]
    assert_rows(built.features, plain.rows(sentences, pooling))


@given(words=SENTENCES, glued=st.sets(st.integers(0, 5)))
def test_natural_text_keeps_every_piece_and_gives_each_word_those_that_touch_it(
    roomy, words, glued
):
    tokenizer = roomy[1].tokenizer
    sentence = Sentence(words, no_space_after=glued)
    text, spans = sentence.written()
    (pieces,) = align_text([sentence], HuggingFaceTokenizer(tokenizer, ModelOptions()))
    options = {"add_special_tokens": False, "split_special_tokens": True}
    encoded = tokenizer(text, return_offsets_mapping=True, **options)
    known = [
        [n for n in ids if n != tokenizer.unk_token_id] for ids in (pieces.ids, encoded.input_ids)
    ]
    assert known[0] == known[1]
    assert len(pieces.ids) == len(encoded.input_ids) + pieces.audit["words_without_pieces"]
    assert (pieces.starts, pieces.stops) == (sorted(pieces.starts), sorted(pieces.stops))
    for (start, stop), first, end in zip(spans, pieces.starts, pieces.stops, strict=True):
        pairs = zip(encoded.input_ids, encoded.offset_mapping, strict=True)
        touching = [piece for piece, (a, b) in pairs if a < stop and b > start]
        own = pieces.ids[first:end]
        assert own
        assert own[len(own) - len(touching) :] == touching


def test_a_word_that_spells_a_special_token_stays_text(tiny):
    plain = Plain.load(tiny)
    tokenizer, splitter = plain.tokenizer, HuggingFaceTokenizer(plain.tokenizer, ModelOptions())
    words = [*tokenizer.all_special_tokens, f"x{tokenizer.pad_token}y"]
    splits = splitter.encode_words(words)
    for word, split in zip(words, splits, strict=True):
        assert (
            "".join(tokenizer.convert_ids_to_tokens(split.ids)).lstrip("▁Ġ").replace("##", "")
            == word
        )
        assert not set(split.ids) & set(tokenizer.all_special_ids)
    built = encoders.build("store", tiny, [[word] for word in words], dtype="float32")
    assert built.audit["special_words"] == len(words)
    for number, split in enumerate(splits):
        state = plain.states([*splitter.before, *split.ids, *splitter.after])[3]
        expected = state[len(splitter.before) :][: len(split.ids)].mean(axis=0)
        np.testing.assert_allclose(built.features.sentence(number, 3)[0], expected, atol=1e-4)


def test_tokens_added_to_a_vocabulary_keep_their_ids_beside_special_ones():
    tokenizer = tiny_tokenizer("unigram")
    tokenizer.add_tokens(["covid"])
    (split,) = HuggingFaceTokenizer(tokenizer, ModelOptions()).encode_words(["</s>covid"])
    assert tokenizer.convert_ids_to_tokens(split.ids) == ["▁", "<", "/", "s", ">", "covid"]


def test_a_tokenizer_in_pure_python_works_by_word(tmp_path):
    tokenizer = transformers.ByT5Tokenizer(extra_ids=0)
    plain = Plain(tiny_model("t5", tokenizer, **TINY["t5"][1]), tokenizer)
    plain.whole.save_pretrained("byt5")
    tokenizer.save_pretrained("byt5")
    built = encoders.build("store", "byt5", [["é", "</s>"]], dtype="float32")
    states = plain.states([byte + 3 for byte in " é </s>".encode()] + [tokenizer.eos_token_id])
    assert_rows(built.features, [[s[:3].mean(axis=0), s[3:8].mean(axis=0)] for s in states])
    with pytest.raises(InputError, match="Use --input words"):
        encoders.build("other", "byt5", [["é"]], input="text")


def test_the_audit_counts_each_kind_and_info_keeps_it(bert, command, tmp_path):
    words = ["the\tx", "\u200b\tx", "\xad\tx", "", "[SEP]\tx", "10 000\tx", "😀\tx", ""]
    long = [*["dog\tx"] * POSITIONS, "", f"{'z' * POSITIONS}\tx"]
    (tmp_path / "odd.tsv").write_text("\n".join(words + long), encoding="utf-8")
    line = "build --model bert --test odd.tsv --columns form,tag"
    said = [each.split(maxsplit=2) for each in command(line).stdout.splitlines()[2:]]
    assert [int(each[0]) for each in said] == [2, 1, 1, 1, 2, 1]
    assert said[0][2] == "without a token (given the unknown token)"
    audit = {
        "words_without_pieces": 2,
        "words_with_unknown_pieces": 1,
        "special_words": 1,
        "words_with_spaces": 1,
        "long_sentences": 2,
        "cut_words": 1,
    }
    again, info = json.loads(command(f"{line} --json").stdout), featstore.open("store").info()
    assert (again["encoded_sentences"], again["audit"], info["audit"]) == (0, audit, audit)
    assert info["description"]["first_sentence"]["cut_words"] == 3
    assert "cut_words=1" in command("info").stdout


@given(
    lengths=st.lists(st.integers(1, 9), min_size=1, max_size=40),
    room=st.integers(1, 16),
    causal=st.booleans(),
)
@settings(max_examples=200)
def test_each_word_is_taken_once_from_its_best_window(lengths, room, causal):
    edges = list(accumulate(lengths, initial=0))
    windows = cut_windows(Alignment(list(range(edges[-1])), edges[:-1], edges[1:]), room, causal)
    assert sorted(np.concatenate([w.words for w in windows])) == list(range(len(lengths)))

    def context(window, own):
        left, right = own[0] - window.ids[0], window.ids[-1] - own[-1]
        return left if causal else min(left, right)

    for window in windows:
        assert len(window.ids) <= room
        assert window.ids[0] in edges
        for word, start, stop in zip(window.words, window.starts, window.stops, strict=True):
            own = window.ids[start:stop]
            assert own == tuple(range(edges[word], edges[word + 1]))[:room]
            holding = [other for other in windows if set(own) <= set(other.ids)]
            assert context(window, own) == max(context(other, own) for other in holding)


@pytest.mark.parametrize(
    ("kind", "takes"),
    [
        ("bert", {0: range(6), 4: range(6, 10), 8: range(10, 16)}),
        ("gpt2", {0: range(8), 4: range(8, 12), 8: range(12, 16)}),
    ],
)
def test_a_long_sentence_is_encoded_in_overlapping_windows(kind, takes, tmp_path):
    """Sixteen words of a piece each, and room for eight."""
    folder = save_tiny(tmp_path / kind, kind)
    plain, words = Plain.load(folder), [["the", "t", "d"][n * n % 7 % 3] for n in range(16)]
    window = len(plain.pieces(words[:8])[0])
    built = encoders.build("store", folder, [words], window=window, dtype="float32")
    parts = [
        [
            layer[taken.start - first : taken.stop - first]
            for layer in plain.rows([words[first:][:8]])
        ]
        for first, taken in takes.items()
    ]
    assert_rows(built.features, [np.concatenate(layer) for layer in zip(*parts, strict=True)])


def test_a_word_longer_than_the_window_keeps_its_first_pieces(bert):
    built = encoders.build("store", bert, [["the", "z" * 90, "dog"]], dtype="float32")
    assert_rows(built.features, Plain.load(bert).rows([["the"], ["z" * (POSITIONS - 2)], ["dog"]]))


def test_positions_that_start_after_the_padding_id_shorten_the_window():
    tokenizer = tiny_tokenizer("bytes")
    model = tiny_model("roberta", tokenizer, **WIDE, max_position_embeddings=20)
    built = encoders.build("store", model, [["the"] * 50], tokenizer=tokenizer)
    assert featstore.open("store").info()["description"]["alignment"]["window"] == 18
    assert built.audit["long_sentences"] == 1
    with pytest.raises(SettingError, match="at most 18"):
        encoders.build("other", model, [["the"]], tokenizer=tokenizer, window=19)


@pytest.mark.parametrize(
    ("kind", "tokens", "text", "runs", "sharing"),
    [
        ("bert", ["del=de el", "dog+", "."], "del dog.", [(1, 2), (1, 2), (2, 3), (3, 4)], 2),
        ("t5", ["的+", "我们+", "是"], "的我们是", [(0, 2), (2, 4), (3, 4)], 2),
        (
            "gpt2",
            ["the", "dog+", ".+", ")", "x"],
            "the dog.) x",
            [(0, 2), (2, 4), (4, 5), (4, 5), (5, 7)],
            2,
        ),
    ],
)
def test_text_input_is_the_natural_sentence(kind, tokens, text, runs, sharing, tmp_path):
    folder = save_tiny(tmp_path / kind, kind)
    corpus = written_corpus(tmp_path / "one.conllu", tokens)
    built = encoders.build("store", folder, corpus, input="text", dtype="float32")
    plain = Plain.load(folder)
    states = plain.states(plain.tokenizer(text)["input_ids"])
    assert_rows(built.features, [[s[a:b].mean(axis=0) for a, b in runs] for s in states])
    assert built.audit["words_sharing_pieces"] == sharing


def test_text_input_gives_a_token_without_pieces_the_unknown_one(bert, tmp_path):
    corpus = written_corpus(tmp_path / "one.conllu", ["\u200b", "the", "\xad", "[SEP]+", "."])
    built = encoders.build("store", bert, corpus, input="text", dtype="float32")
    assert_rows(built.features, Plain.load(bert).rows([["\u200b", "the", "\xad", "[SEP]", "."]]))
    assert (built.audit["words_without_pieces"], built.audit["special_words"]) == (2, 1)


def test_other_spacing_matters_to_text_input_alone(bert, tmp_path, caplog):
    def build(input):
        return encoders.build("store", bert, tmp_path / "one.conllu", input=input, model_name=input)

    written_corpus(tmp_path / "one.conllu", ["the", "dog"])
    build("words"), build("text")
    assert "has no SpaceAfter=No" in caplog.text
    written_corpus(tmp_path / "one.conllu", ["the+", "dog"])
    assert build("words").encoded_sentences == 0
    with pytest.raises(ConflictError, match="changed: spacing"):
        build("text")
