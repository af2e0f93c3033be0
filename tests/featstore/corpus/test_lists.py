import numpy as np
import pytest

import encoders
from featstore import ConflictError, InputError, SettingError
from support import FORMS, SENTENCES, SPLITS, TAGS


@pytest.mark.parametrize("argument", ["corpus", "train"])
def test_a_list_keeps_its_order_and_is_split(model, argument):
    words = encoders.build("store", model, **{argument: iter(SENTENCES)}).features.words
    assert list(words["form"]) == list(FORMS)
    splits = words.groupby("split", sort=False)["sentence"].nunique()
    assert splits.to_dict() == {"train": 36, "dev": 5, "test": 5}


@pytest.mark.parametrize(
    ("spell", "columns"),
    [
        (lambda words: words, "form,upos"),
        (lambda words: [(tag, 0, form) for form, tag in words], "upos,_,form"),
        (
            lambda w: {"id": "x", "tokens": [f for f, _ in w], "upos": np.array([t for _, t in w])},
            None,
        ),
    ],
)
def test_labelled_lists_are_the_same_corpus_as_its_files(model, corpus, spell, columns):
    from_files = encoders.build("store", model, corpus).features.words
    splits = {split: map(spell, SPLITS[split]) for split in reversed(SPLITS)}
    built = encoders.build("store", model, **splits, columns=columns)
    assert (built.corpus, built.encoded_sentences) == ("sentences", 0)
    assert list(built.features.words["upos"]) == list(TAGS)
    assert list(built.features.words["split"]) == list(from_files["split"])


def test_numbers_become_labels_and_gaps_stay_gaps(model):
    sentence = {"form": list("abcd"), "tag": [np.int64(0), None, "_", float("nan")]}
    tags = encoders.build("store", model, {"valid": [sentence]}).features.select(split="dev").words
    assert (tags["tag"][0], list(tags["tag"].isna())) == ("0", [False, True, True, True])


def test_changed_lists_are_noticed(model):
    encoders.build("store", model, [[("a", "X"), ("b", "Y"), ("c", "Y")]])
    mended = encoders.build("store", model, [[("a", "Z"), ("b", "Y"), ("c", "Y")]])
    assert (mended.features.words["label"][0], mended.encoded_sentences) == ("Z", 0)
    with pytest.raises(ConflictError, match="changed: words"):
        encoders.build("store", model, [["a", "b"], ["c"]])


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ([["A"], "The dog barks"], InputError, "Sentence 1 of the corpus: give a list of words"),
        ([["a"], []], InputError, "Sentence 1 .* no words"),
        ([["a", ""]], InputError, "word 1 must be non-empty"),
        ([["a", 7]], InputError, "word 1 must be .* not 7"),
        ([["\ud800"]], InputError, "Unicode text"),
        ([[("a", "X", "Y")]], InputError, "columns='form,pos,ner'"),
        ([{"form": ["a"], "tag": []}], InputError, "1 words, but 0 values of tag"),
        ([{"form": ["a"], "split": ["x"]}], InputError, "cannot be named 'split'"),
        ([{"form": ["a"]}, {"text": "a"}], InputError, "under one of: form, tokens, words"),
        ([("the dog barks", "yes"), ("no", "no")], InputError, "a text and its label"),
        ([("好吃", "yes"), ("难吃", "no")], InputError, "a text and its label"),
        ([["yes", "the dog barks"], ["no", "a cat"]], InputError, "a text and its label"),
        ([("the dog barks", 1, "x")], InputError, "a text and its label"),
        ([(["the", "dog"], ["DET", "NOUN"])], InputError, "words and then their tags"),
        ([[["the", "dog"], ["DET", "NOUN"]]], InputError, "words and then their tags"),
        ([(["a", "b", "c"], ["X", "Y", "Z"])], InputError, "'form': words, 'label': tags"),
        ([(["the", "dog"], "yes")], InputError, "'form': words, 'label': tags"),
        ([], InputError, "no sentences"),
        ({"tokens": [["a"]]}, SettingError, "has the keys train, dev"),
        ({"train": "file.txt"}, SettingError, "Paths and lists cannot be mixed"),
    ],
)
def test_a_mistake_is_named(model, given, error, message):
    with pytest.raises(error, match=message):
        encoders.build("store", model, given)


def test_a_gap_in_an_array_makes_no_new_class(model):
    sentences = [{"form": ["a", "dog"], "n": np.array(n)} for n in ([1, 0], [1, np.nan])]
    words = encoders.build("store", model, test=sentences).features.words
    assert list(words["n"].dropna()) == ["1", "0", "1"]


@pytest.mark.parametrize(
    "given",
    [
        [[("New York", "X"), ("sleeps", "Y")]],
        [[["New York", "X"], ["sleeps", "Y"]], [["now", "Z"]]],
        [["New York", "sleeps"], ["now"]],
        [{"form": ("New York", "sleeps")}],
    ],
)
def test_what_only_resembles_a_mistake_is_read(model, given):
    words = encoders.build("store", model, given).features.words
    assert list(words["form"][:2]) == ["New York", "sleeps"]
