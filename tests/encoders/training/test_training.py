import json
import math
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import encoders
from encoders.training.files import split_paragraph
from featstore import ConflictError, InputError, SettingError
from support import contents, vocabulary
from training_support import SMALL, model_files


@pytest.fixture
def text():
    Path("text.txt").write_text("b a <unk> a . C a b !\n\nd </s> a\n")
    return "text.txt"


def test_the_model_learns_what_comes_next_and_cannot_see_it():
    # Half of the words are a coin's toss and the rest are certain, so the best perplexity is √2.
    tosses = np.random.default_rng(0).choice(["a", "b"], (500, 2))
    Path("text.txt").write_text("".join(f"{x} {y} {x.upper()}\n" for x, y in tosses))
    result = encoders.train("text.txt", "lm", epochs=15, dropout=0, **SMALL)
    assert 1.40 < result.train_perplexity < 1.52


def test_the_vocabulary_has_the_commonest_words_and_one_unknown(text):
    result = encoders.train(text, "lm", epochs=0, vocab_size=4, **SMALL)
    assert vocabulary(result.path) == ["<unk>", "</s>", "a", "b"]
    assert (result.sentences, result.words) == (3, 12)


@pytest.mark.parametrize(
    "sentences",
    [
        ["He left .", "She stayed !", "Why ?"],
        ['He said " Go . "', '" No . "'],
        ["It rained ( a lot . )", "Then not"],
        ["Apples , pears etc . are fruit ."],
        ["all in lower case .", "still two ."],
    ],
)
def test_paragraphs_are_split_into_sentences(sentences):
    assert [" ".join(s) for s in split_paragraph(" ".join(sentences).split())] == sentences


def test_of_a_folder_only_the_train_split_is_read(corpus):
    assert encoders.train(corpus, "lm", epochs=0, **SMALL).sentences == 30


def test_no_epochs_saves_it_untrained(text):
    result = encoders.train(text, "lm", epochs=0, **SMALL)
    assert result.train_perplexity is None
    assert set(contents(result.path)) == {
        "config.json",
        "vocabulary.json",
        "rules.json",
        "model.safetensors",
    }
    for name, tensor in load_file("lm/model.safetensors").items():
        assert np.abs(tensor).max() == 0 if "bias" in name else 0.07 < np.abs(tensor).max() <= 0.1


def test_the_seed_decides_the_weights(text):
    def weights(out, seed):
        return model_files(encoders.train(text, out, epochs=2, seed=seed, **SMALL).path)

    first, same, other = weights("a", 1), weights("b", np.int64(1)), weights("c", 2)
    assert first == same
    assert first["model.safetensors"] != other["model.safetensors"]


def test_a_saved_model_is_kept_unless_overwrite_is_given(text):
    before = contents(encoders.train(text, "lm", epochs=1, **SMALL).path)
    assert encoders.train(text, "lm", epochs=1, **SMALL).cached
    with pytest.raises(ConflictError, match=r"changed: epochs.*--overwrite"):
        encoders.train(text, "lm", epochs=2, **SMALL)
    assert contents(Path("lm")) == before
    encoders.train(text, "lm", epochs=2, overwrite=True, **SMALL)
    assert json.loads(Path("lm/config.json").read_text())["training"]["epochs"] == 2


def test_a_loss_that_explodes_saves_nothing(corpus):
    with pytest.raises(InputError, match="lower --learning-rate"):
        encoders.train(corpus, "lm", learning_rate=1e6, **SMALL)
    assert not Path("lm").exists()


@pytest.mark.parametrize(
    "setting", [{"depth": 0}, {"epochs": -1}, {"vocab_size": 2}, {"dropout": 1}, {"device": "tpu"}]
)
def test_impossible_settings_are_refused(text, setting):
    with pytest.raises(SettingError, match=next(iter(setting)).replace("_", "[-_]")):
        encoders.train(text, "lm", **setting)


def test_the_unigram_perplexity_is_that_of_counts_raised_by_one(tmp_path):
    (tmp_path / "train.txt").write_text("a a b\na c\n" * 10)
    (tmp_path / "dev.txt").write_text("a b new\n")
    trained = encoders.train("train.txt", "lm", dev_source="dev.txt", depth=1, width=4, epochs=1)
    counts = {"a": 31, "b": 11, "unknown": 1, "boundary": 21}
    assert trained.unigram_perplexity == pytest.approx(75 / math.prod(counts.values()) ** 0.25)
