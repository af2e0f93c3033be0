"""Tokenising, casing, sampling, and files that are wrong."""

import gzip
import json
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacremoses import MosesTokenizer, MosesTruecaser

import encoders
from encoders.models.lstm.folder import read_model
from encoders.spec import TrainSpec
from encoders.training import preprocessing
from encoders.training.dataset import NumberedSplit, sample_runs
from encoders.training.preprocessing import language_of, learn_vocabularies
from featstore import ConflictError, InputError, NotFoundError, SettingError
from support import vocabulary
from training_support import (
    SMALL,
    config_of,
    model_files,
    random_sentences,
    write_lines,
    write_pair,
)

RAW = [
    'The dog isn\'t here, said Tom & Mary: "The cat is [gone]."',
    "Tom saw the dog. Dogs like Mr. Smith, and the US likes us.",
    "Us? We saw dogs, and Tom saw us | them <b>.",
    "Mary likes the cat!",
]
UNTRAINED = {"epochs": 0, **SMALL}


@pytest.fixture
def read(monkeypatch):
    """Gains the tokens of each side of each split that is numbered."""
    seen, number = {}, NumberedSplit.number

    def noting(self, vocabularies):
        for side in self.sides:
            seen[self.name, side] = [" ".join(words) for words in self.tokens(side, "")]
        seen[self.name, "follows"] = self.follows.tolist()
        number(self, vocabularies)

    monkeypatch.setattr(NumberedSplit, "number", noting)
    return seen


def test_raw_text_is_numbered_as_sacremoses_tokenises_and_truecases_it():
    encoders.train(write_lines("text.en", RAW), "model", **UNTRAINED)
    known = read_model(Path("model")).vocabularies.source
    tokens = [MosesTokenizer("en").tokenize(line) for line in RAW]
    truecaser = MosesTruecaser()
    truecaser.train(tokens)
    for words in tokens:
        expected = truecaser.truecase(" ".join(words), use_known=True)
        assert [known.words[n] for n in known.number(words)] == expected
    assert {"the", "Tom", "US", "us", "&apos;t", "Mr.", "&lt;"} <= set(known.words)
    assert not {"The", "Dogs", "here,"} & set(known.words)


def test_a_build_recases_and_escapes_each_word_without_splitting_it(small_parts):
    encoders.train(write_lines("text.en", RAW), "model", **UNTRAINED)
    sentence = ['"', "The", "US", "isn", "'t", "DOG", "&", "isn't", "Mr.", "[", ".", "Us", "tom"]
    expected = [
        "&quot;",
        "the",
        "US",
        "isn",
        "&apos;t",
        "dog",
        "&amp;",
        "<unk>",
        "Mr.",
        "&#91;",
        ".",
        "us",
        "Tom",
    ]
    result = encoders.build("store", "model", train=[["Us", "saw"], sentence] * 9)
    ids = result.features._entry.column("vocabulary_id", range(result.words)).to_pylist()
    words = [vocabulary(Path("model"))[n] for n in ids]
    by_sentence = result.features.words.assign(known=words).groupby("sentence")["known"]
    assert {tuple(known) for _, known in by_sentence} == {("us", "saw"), tuple(expected)}
    embedded = result.features.layer(0).compute()
    assert len({row.tobytes() for row in embedded}) == len(set(ids))


def test_decomposed_accents_are_the_same_words():
    line = unicodedata.normalize("NFD", "Im Café, sagt Müller.")
    encoders.train(write_lines("text.de", [line]), "model", **UNTRAINED)
    known = read_model(Path("model")).vocabularies.source
    assert [known.words[n] for n in known.number([line[3:8], "Müller"])] == ["Café", "Müller"]


def test_other_rules_are_another_model(corpus):
    encoders.train(write_lines("text.en", RAW), "model", **UNTRAINED)
    encoders.build("store", "model", corpus)
    rules = json.loads(Path("model/rules.json").read_text())
    rules["source"]["usual_forms"].remove("the")
    Path("model/rules.json").write_text(json.dumps(rules))
    with pytest.raises(ConflictError, match="changed: rules"):
        encoders.build("store", "model", corpus)
    Path("model/rules.json").unlink()
    with pytest.raises(InputError, match=r"rules\.json is missing"):
        encoders.build("store", "model", corpus)


def test_text_that_its_owner_ran_through_moses_keeps_its_escapes():
    lines = [MosesTokenizer("en").tokenize(line) for line in RAW]
    encoders.train(write_lines("text", lines), "model", **UNTRAINED)
    known = read_model(Path("model")).vocabularies.source
    found = known.number(["The", "'t", "&apos;t", '"', "DOG"])
    assert [known.words[n] for n in found] == ["The", "&apos;t", "&apos;t", "&quot;", "<unk>"]


def test_each_side_is_tokenised_by_its_look_and_its_language(read):
    source = write_lines("a.fr", ["L'eau, c'est bon."] * 3)
    target = write_lines("a.zh", ["水 很 好 ， U.S."] * 3)
    settings = {"objective": "translation", "target": target, **UNTRAINED}
    encoders.train(source, "auto", **settings)
    assert read["train", "source"][0] == "L&apos; eau , c&apos; est bon ."
    assert read["train", "target"][0] == "水 很 好 ， U.S."
    encoders.train(source, "english", source_language="en", **settings)
    assert read["train", "source"][0] == "L &apos;eau , c &apos;est bon ."
    encoders.train(source, "none", tokenize="none", **settings)
    assert read["train", "source"][0] == "L'eau, c'est bon."


@given(st.integers(1, 5000), st.data())
def test_a_sample_has_its_size_and_its_order(total, data):
    size = data.draw(st.integers(1, total))
    numbers = [n for run in sample_runs(total, size, 3) for n in run]
    assert len(numbers) == size
    assert numbers == sorted(set(numbers) & set(range(total)))


def test_all_objectives_sample_the_same_sentences_and_know_the_gaps(read):
    source = write_lines("text", [f"s{n}" for n in range(500)])
    target = write_lines("target", [f"t{n}" for n in range(500)])

    def sample(out, **settings):
        result = encoders.train(source, out, corpus_format="text", **UNTRAINED | settings)
        numbers = [int(word[1:]) for word in read["train", "source"]]
        assert result.sentences == len(numbers)
        return numbers

    numbers = sample("a", objective="translation", target=target, sentences=51)
    assert read["train", "target"] == [f"t{n}" for n in numbers]
    assert sample("b", objective="skipthought", sentences=51) == numbers
    assert read["train", "follows"] == [n - 1 in numbers for n in numbers]
    assert len(numbers) == 51 and max(numbers) > 400  # noqa: PT018
    assert sample("c", sentences=51, seed=1) != numbers
    assert sample("d", first=51) == list(range(51))
    assert len(vocabulary(Path("d"))) == 53


def test_lines_are_cut_only_if_tokenised_and_if_wanted(read, caplog):
    tokenised = write_lines("split", [f"S{n} . T{n} ." for n in range(9)])
    encoders.train(tokenised, "cut", first=2, **UNTRAINED)
    assert read["train", "source"] == ["S0 .", "T0 ."]
    assert "give --no-cut-lines" in caplog.text
    encoders.train(tokenised, "whole", first=2, cut_lines=False, **UNTRAINED)
    assert read["train", "source"] == ["S0 . T0 .", "S1 . T1 ."]
    assert encoders.evaluate("whole", tokenised).sentences == 9
    assert (
        encoders.train(write_lines("raw", ["Quoi ? Non, merci."]), "raw.out", **UNTRAINED).sentences
        == 1
    )


def test_text_without_spaces_is_pointed_out(caplog):
    encoders.train(write_lines("text.zh", ["他们往东边迁移的时候遇见平原。"]), "model", **UNTRAINED)
    assert "no spaces between its words" in caplog.text


def test_a_carriage_return_inside_a_line_shifts_no_pair(read):
    Path("s").write_bytes(b"a\nb\rc\nd\n")
    Path("t").write_bytes(b"A\r\nB\r\nD\rE\r\n")
    encoders.train("s", "model", objective="translation", target="t", **UNTRAINED)
    assert (read["train", "source"], read["train", "target"]) == (
        ["a", "b c", "d"],
        ["A", "B", "D E"],
    )


def test_asking_for_more_sentences_than_there_are_says_so(caplog):
    result = encoders.train(write_lines("text", ["a", "b"]), "model", sentences=9, **UNTRAINED)
    assert result.sentences == 2
    assert "only 2 sentences to train on, not 9" in caplog.text


def test_counting_forgets_rare_words_and_keeps_the_common_ones(monkeypatch):
    monkeypatch.setattr(preprocessing, "MOST_WORDS_COUNTED", 50)
    sentences = [["a", f"rare{n}", "b" if n % 2 else "c"] for n in range(2000)]
    counts = preprocessing._count(sentences, 50)
    assert len(counts) <= 50
    assert (counts["a"], counts["b"]) == (2000, 1000)
    learnt = learn_vocabularies(lambda _: iter(sentences), TrainSpec(vocab_size=5), [None]).source
    assert learnt.words[2:] == list("abc")


def test_dev_text_is_found_beside_the_training_text_or_else_held_out(read, caplog):
    source, target = write_pair("data/news.train", random_sentences(60))
    settings = {"objective": "translation", "target": target, "keep": "best", "epochs": 1, **SMALL}
    assert encoders.train(source, "held", **settings).sentences == 57
    assert read["dev", "source"] == [" ".join(s) for s in random_sentences(60)[-3:]]
    assert "the last 3 sentences are held out" in caplog.text
    write_pair("data/news.valid", [["a", "b"]])
    assert encoders.train(source, "found", **settings).sentences == 60
    assert read["dev", "target"] == ["B A"]
    write_pair("data/news.valid", [["b", "b"]])
    with pytest.raises(ConflictError, match="changed: dev_text"):
        encoders.train(source, "found", **settings)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", " \t\n").rstrip().encode("utf-16"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: gzip.compress((text + "\n \n").encode()),
    ],
)
def test_however_a_side_was_saved_the_model_is_the_same(save):
    source, target = write_lines("a.en", RAW), write_lines("a.de", [f"Ä\u2028{s}" for s in RAW])
    settings = {"objective": "translation", "target": target, "epochs": 1, **SMALL}
    encoders.train(source, "clean", **settings)
    Path(target).write_bytes(save(Path(target).read_text("utf-8")))
    encoders.train(source, "other", **settings)
    assert model_files("other") == model_files("clean")


def test_a_blank_side_leaves_out_its_pair_and_shifts_nothing(read, caplog):
    source, target = (
        write_lines("s", ["a", "", "c", "d", "e"]),
        write_lines("t", ["A", "B", "C", "", "E"]),
    )
    encoders.train(source, "model", objective="translation", target=target, **UNTRAINED)
    assert (read["train", "source"], read["train", "target"]) == (list("ace"), list("ACE"))
    assert "Left out 2 pairs" in caplog.text


def test_long_pairs_are_left_out_with_a_note(caplog):
    source = write_lines("text", ["a b", "a b c d", "b"])
    encoders.train(source, "model", objective="autoencoder", max_length=3, epochs=1, **SMALL)
    assert "Left out 1 of 3 pairs, for more than 3 words" in caplog.text


def test_word2tag_keeps_words_with_spaces_and_those_without_a_label():
    Path("train.tsv").write_text("New York\tNAME\nsleeps\t_\n\nit\tPRON\nis\tPRON\n")
    encoders.train("train.tsv", "model", objective="word2tag", epochs=1, **SMALL)
    assert "New York" in vocabulary(Path("model"))
    assert json.loads(Path("model/target_vocabulary.json").read_text())[2:] == ["PRON", "NAME", "_"]
    assert config_of("model")["training"]["task"] == "label"


@pytest.mark.parametrize(
    ("source", "target", "settings", "error", "message"),
    [
        (["a"] * 5, ["A"] * 3, {}, InputError, "s has 5 lines, but t has 3"),
        (["a"] * 2, ["A", "", "C"], {}, InputError, "s has 2 lines, but t has 3"),
        ([], ["A"], {}, InputError, "s holds no sentences"),
        (["a"], [" "], {}, InputError, "t holds no sentences"),
        ([], None, {"objective": "lm"}, InputError, "s holds no sentences"),
        (["a"], None, {}, SettingError, "needs --target"),
        (["a"], ["A"], {"objective": "lm"}, SettingError, "--target does not apply to lm"),
        (["a"], ["A"], {"dev_source": "s"}, SettingError, "--dev-target"),
        (["a"], ["A"], {"dev_source": "s", "dev_target": "x"}, NotFoundError, "x does not exist"),
        (["a"], ["A"], {"keep": "best"}, InputError, "too few sentences.*--dev-source"),
        (["a b"], ["A"], {"max_length": 1}, InputError, "raise --max-length"),
        (["a", "b c"], ["A", "B"], {"objective": "word2tag"}, InputError, "Line 2 has 2 words"),
        (["a"], None, {"objective": "word2tag"}, InputError, "no labels"),
        (["a", "", "b"], None, {"objective": "skipthought"}, InputError, "follows another"),
    ],
)
def test_bad_text_is_named_and_leaves_nothing(source, target, settings, error, message):
    settings = {"objective": "translation", **SMALL, **settings}
    with pytest.raises(error, match=message):
        encoders.train(
            write_lines("s", source),
            "new/model",
            target=target and write_lines("t", target),
            **settings,
        )
    assert not Path("new").exists()


@pytest.mark.parametrize("compression", ["", ".gz", ".bz2", ".xz"])
def test_a_compression_is_no_language(compression):
    assert language_of(Path(f"test.zh{compression}")) == "zh"
    assert language_of(Path(f"test{compression}")) is None


def test_a_word_may_hold_a_tab_or_a_line_break():
    lines = [json.dumps({"tokens": ["a", gap, "b"]}) for gap in ("\t", "\n", "c")]
    Path("text.jsonl").write_text("\n".join(lines * 3))
    trained = encoders.train("text.jsonl", "model", **SMALL | {"epochs": 0})
    assert (trained.sentences, trained.words) == (9, 27)
