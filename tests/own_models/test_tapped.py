import numpy as np
import pytest
import torch
from torch import nn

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
        ({"tokenizer": {}}, InputError, "no piece for the word .* unknown="),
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
