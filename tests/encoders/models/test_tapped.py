import numpy as np
import pytest
import torch
from torch import nn
from transformers import AutoModelForMaskedLM

import encoders
from encoders import TappedModel
from featstore import ConflictError, InputError, NotFoundError, SettingError
from support import FORMS, SENTENCES
from transformer_support import TINY, Plain, assert_rows, tiny_model, tiny_tokenizer

IDS = {str(form): number for number, form in enumerate(np.unique(FORMS), 2)}
TAPS = ["embedding", "lstm", "convolution"]


class Mixed(nn.Module):
    """Its three layers have their axes in three orders."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding, self.dropout = nn.Embedding(len(IDS) + 2, 2), nn.Dropout(0.5)
        self.lstm = nn.LSTM(2, 6, bidirectional=True)
        self.convolution = nn.Conv1d(12, 3, 3, padding=1)
        self.unused, self.pool = nn.ModuleList([nn.Identity()]), nn.AdaptiveMaxPool1d(1)

    def layers(self, ids):
        embedded = self.embedding(ids)
        states, _ = self.lstm(self.dropout(embedded).transpose(0, 1))
        return embedded, states, self.convolution(self.dropout(states).permute(1, 2, 0))

    def forward(self, ids):
        return self.pool(self.layers(ids)[2].relu_())


@torch.no_grad()
def plain_rows(model, sentences, before=()):
    layers = [model.layers(torch.tensor([[*before, *ids]])) for ids in sentences]
    rows = [(a[0], b[:, 0], c[0].T) for a, b, c in layers]
    return [torch.cat([s[len(before) :] for s in layer]) for layer in zip(*rows, strict=True)]


def test_each_tap_is_a_layer(corpus, small_parts):
    model = Mixed()
    built = encoders.build(
        "store", TappedModel(model, TAPS, IDS, before=[1]), corpus, dtype="float32"
    )
    assert (built.model, model.training) == ("Mixed", True)
    ids = [[IDS[word] for word in words] for words in SENTENCES]
    assert_rows(built.features, plain_rows(model.eval(), ids, before=[1]))


def test_a_function_may_give_several_pieces_or_none():
    model = Mixed().eval()
    tapped = TappedModel(model, TAPS, lambda word: [int(c) for c in word if c.isdigit()], unknown=0)
    built = encoders.build("store", tapped, [["12", "?", "345"]], pooling="last", dtype="float32")
    assert_rows(
        built.features, [rows[[1, 2, 5]] for rows in plain_rows(model, [[1, 2, 0, 3, 4, 5]])]
    )
    assert built.audit["words_without_pieces"] == 1


def test_the_pass_stops_at_the_last_tap_asked_for():
    model, lengths = Mixed(), []
    model.convolution.register_forward_hook(lambda _, x, y: lengths.append(y.shape[2]))
    encoders.build("store", TappedModel(model, TAPS, IDS), [["dog"] * 30], layers="0-1")
    assert 30 not in lengths
    encoders.build("store", TappedModel(model, TAPS, IDS), [["dog"] * 30])
    assert 30 in lengths


def test_inner_states_of_a_transformer_can_be_tapped():
    tokenizer = tiny_tokenizer("unigram")
    model = tiny_model("t5", tokenizer, **TINY["t5"][1])
    tapped = TappedModel(
        model, ["encoder.block.0.layer.1.DenseReluDense.act", "encoder.block.1"], tokenizer
    )
    features = encoders.build("store", tapped, SENTENCES, dtype="float32").features
    assert features.layer(0).shape == (len(FORMS), 24)
    np.testing.assert_allclose(
        features.layer(1), Plain(model, tokenizer).rows(SENTENCES)[2], atol=1e-3
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"taps": TAPS[::-1]}, "taps"),
        ({"tokenizer": IDS | {"river": 2}}, "tokenizer"),
        ({"after": [1]}, "tokenizer"),
    ],
)
def test_other_taps_or_ids_are_never_taken_for_the_stored_ones(change, message):
    usual = {"model": Mixed(), "taps": TAPS, "tokenizer": IDS}
    encoders.build("store", TappedModel(**usual), SENTENCES)
    with pytest.raises(ConflictError, match=f"changed: .*{message}"):
        encoders.build("store", TappedModel(**usual | change), SENTENCES)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"taps": ["lsmt"]}, NotFoundError, "no submodule 'lsmt'.*such as: lstm"),
        ({"taps": "lstm"}, SettingError, "a list of"),
        ({"taps": ["dropout"]}, InputError, "ran 2 times"),
        ({"taps": ["unused"]}, InputError, "ran 0 times"),
        ({"taps": ["pool"]}, InputError, r"gave shape \(2, 3, 1\)"),
        ({"tokenizer": {}}, InputError, "no token for the word .* unknown="),
        ({"tokenizer": str}, InputError, "must give a whole number"),
    ],
)
def test_a_mistake_is_named(change, error, message):
    usual = {"model": Mixed(), "taps": TAPS, "tokenizer": IDS}
    with pytest.raises(error, match=message):
        encoders.build("store", TappedModel(**usual | change), SENTENCES)


def test_another_forward_is_never_taken_for_the_stored_one():
    model = Mixed()
    encoders.build("store", TappedModel(model, TAPS, IDS), SENTENCES)
    shifted = TappedModel(model, TAPS, IDS, forward=lambda ids: model(ids - 1))
    with pytest.raises(ConflictError, match="changed: outputs"):
        encoders.build("store", shifted, SENTENCES)


def test_a_model_that_reads_across_the_batch_is_refused():
    forgot_batch_first = nn.Sequential(nn.Embedding(99, 4), nn.LSTM(4, 4))
    with pytest.raises(InputError, match="check batch_first"):
        encoders.build("store", TappedModel(forgot_batch_first, ["1"], IDS), SENTENCES)


def test_a_tap_that_sees_a_large_batch_sorted_is_refused():
    embedding = nn.Embedding(99, 4)
    sorting = lambda ids: embedding(ids.flip(0) if len(ids) > 16 else ids)  # noqa: E731
    sentences = [[first, second] for first in IDS for second in IDS]
    with pytest.raises(InputError, match="no tap sees the batch sorted"):
        encoders.build("store", TappedModel(embedding, [""], IDS, forward=sorting), sentences)


def test_a_backward_rnn_is_refused_until_it_is_flipped_back():
    model = nn.Sequential(nn.Embedding(99, 4), nn.GRU(4, 4, batch_first=True), nn.Identity())

    def backward(ids):
        return model[2](model[1](model[0](ids).flip(1))[0].flip(1))

    with pytest.raises(InputError, match="'1' gives its vectors in reversed order"):
        encoders.build("store", TappedModel(model, ["0", "1"], IDS, forward=backward), SENTENCES)
    built = encoders.build("store", TappedModel(model, ["2"], IDS, forward=backward), SENTENCES[:1])
    expected = backward(torch.tensor([[IDS[word] for word in SENTENCES[0]]]))
    assert_rows(built.features, expected.detach(), within=1e-3)


def test_torchs_own_transformer_with_few_positions_and_a_wrapper():
    class Small(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.places = nn.Embedding(99, 4), nn.Embedding(5, 4)
            self.body = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, batch_first=True), 2)

        def forward(self, ids):
            embedded = self.words(ids) + self.places(torch.arange(ids.shape[1]))
            return self.body(embedded, src_key_padding_mask=ids == 0)

    tapped = TappedModel(nn.DataParallel(Small()), ["module.body.layers.0", "body.layers.1"], IDS)
    with pytest.raises(IndexError, match="give build a window"):
        encoders.build("store", tapped, SENTENCES)
    built = encoders.build("store", tapped, SENTENCES, window=5)
    assert built.audit["long_sentences"] == sum(len(words) > 5 for words in SENTENCES)
    assert torch.backends.mha.get_fastpath_enabled()


def test_a_transformers_head_can_be_tapped():
    tokenizer = tiny_tokenizer("wordpiece")
    model = tiny_model("bert", tokenizer, AutoModelForMaskedLM, **TINY["bert"][1])
    built = encoders.build("store", TappedModel(model, ["cls"], tokenizer), [["the", "dog"]])
    logits = model(**tokenizer("the dog", return_tensors="pt")).logits
    assert_rows(built.features, logits.detach()[:, 1:-1], within=1e-3)
