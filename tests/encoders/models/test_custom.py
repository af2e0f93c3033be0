from types import SimpleNamespace

import numpy as np
import pytest
import torch

import encoders
from featstore import ConflictError, InputError, SettingError
from support import FORMS, SENTENCES


class Counting:
    """Layer 0 is a word's length, and layer 1 its position and its sentence's length."""

    widths = (1, 2)

    def __init__(self, spoil=lambda results: results):
        self.fingerprint, self.spoil, self.calls = {"version": 1}, spoil, []

    def encode(self, sentences, layers):
        self.calls.append(layers)
        return self.spoil([self.rows(words) for words in sentences])

    def rows(self, words):
        return [[[len(word)] for word in words], [[n, len(words)] for n in range(len(words))]]


def test_any_object_with_the_three_members_is_built(corpus, small_parts, caplog):
    encoder = Counting()
    assert isinstance(encoder, encoders.Encoder)
    features = encoders.build("store", encoder, corpus).features
    assert list(features.layer(0)[:, 0].compute()) == list(map(len, FORMS))
    assert list(features.layer(1)[:, 0].compute()) == list(features.words["position"])
    assert "in a batch than alone" not in caplog.text


def test_its_fingerprint_decides_what_is_encoded_again():
    encoder = Counting()
    encoders.build("store", encoder, SENTENCES, layers=[1])
    assert set(map(tuple, encoder.calls)) == {(1,)}
    encoder.calls.clear()
    assert encoders.build("store", encoder, SENTENCES, layers=[1]).encoded_sentences == 0
    assert encoder.calls == []
    encoder.fingerprint["version"] = 2
    with pytest.raises(ConflictError, match=r"changed: fingerprint\['version'\]"):
        encoders.build("store", encoder, SENTENCES)


def test_a_new_name_or_overwrite_encodes_anew_since_code_may_have_changed(tmp_path):
    def first_value(encoder, **settings):
        built = encoders.build("store", encoder, [["dog"]], **settings)
        return built.features.sentence(0, 0).item(), built.encoded_sentences

    edited = Counting(lambda results: [[np.add(a, 1), b] for a, b in results])
    assert first_value(Counting()) == (3, 1)
    assert first_value(edited, model_name="edited") == (4, 1)
    assert first_value(edited, overwrite=True) == (4, 1)
    assert first_value(edited) == (4, 0)
    assert first_value(Counting(), overwrite=True) == (3, 1)
    assert len(list(tmp_path.glob("store/features/*"))) == 2


@pytest.mark.parametrize(
    "held", [lambda net: net, lambda net: {"a": [net]}, lambda net: SimpleNamespace(model=net)]
)
def test_the_modules_that_it_holds_are_hashed_and_run_in_eval_mode(held):
    class Scaled(Counting):
        def rows(self, words):
            return [net(torch.ones(len(words), 1)), torch.ones(len(words), 2)]

    encoder = Scaled()
    net = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Dropout(0.5))
    encoder.part = held(net)
    built = encoders.build("store", encoder, SENTENCES, dtype="float32")
    assert len(np.unique(built.features.layer(0).compute().round(5))) == 1
    assert net.training
    net[0].bias.data += 1
    with pytest.raises(ConflictError, match="changed: weights"):
        encoders.build("store", encoder, SENTENCES, dtype="float32")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda results: results[1:] and results[:-1], "results for 46 sentences"),
        (lambda results: results * 2, "92 results for 46 sentences"),
        (
            lambda results: results[::-1],
            r"gave shape \(3, 1\) instead of \(7, 1\) in layer 0 for '",
        ),
        (lambda results: [layers[:1] for layers in results], "gave no layer 1"),
        (lambda results: [[np.nan * np.array(a), b] for a, b in results], "NaN .* sentence 0 "),
    ],
)
def test_a_wrong_answer_stores_nothing(spoil, message, tmp_path):
    with pytest.raises(InputError, match=message):
        encoders.build("store", Counting(spoil), SENTENCES)
    assert not list(tmp_path.glob("store/features/*"))


def test_vectors_that_depend_on_the_batch_are_made_one_sentence_at_a_time(caplog):
    leaking = Counting(lambda results: [[np.add(a, len(results)), b] for a, b in results])
    values = encoders.build("store", leaking, SENTENCES).features.layer(0).compute()
    assert list(values[:, 0]) == [len(form) + 1 for form in FORMS]
    assert "other vectors in a batch than alone" in caplog.text


def test_a_batch_that_does_not_fit_is_halved():
    def fit(results):
        if len(results) > 5:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return results

    features = encoders.build("store", Counting(fit), SENTENCES).features
    assert list(features.layer(0)[:, 0].compute()) == list(map(len, FORMS))


def test_bad_members_and_idle_settings_are_refused():
    with pytest.raises(SettingError, match="--pooling does not apply"):
        encoders.build("store", Counting(), SENTENCES, pooling="first")
    encoder = Counting()
    encoder.fingerprint = {"function": len}
    with pytest.raises(InputError, match="dict of JSON data"):
        encoders.build("store", encoder, SENTENCES)
