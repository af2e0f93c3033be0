"""The cell, the gates and the decoder, against the LSTM's equations a word at a time."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import encoders
import featstore
from encoders.models.lstm.folder import read_model
from encoders.models.lstm.network import load_network
from encoders.models.lstm.vocabulary import BOUNDARY_ID, Padded
from featstore import NotFoundError
from featstore.storage.options import LSTM_SITES
from support import SENTENCES
from text_support import exact

SMALL = {"depth": 2, "width": 6, "epochs": 0, "init": "uniform", "device": "cpu"}


def by_hand(weights, name, inputs):
    """The outputs of one block, and each of LSTM_SITES."""
    w = {
        key: weights[f"{name}.{key}_l0"] for key in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    }
    hidden = cell = torch.zeros(w["weight_hh"].shape[1])
    steps = []
    for x in inputs:
        i, f, g, o = (
            w["weight_ih"] @ x + w["bias_ih"] + w["weight_hh"] @ hidden + w["bias_hh"]
        ).chunk(4)
        cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
        hidden = o.sigmoid() * cell.tanh()
        steps.append(torch.stack([hidden, cell, i.sigmoid(), f.sigmoid(), o.sigmoid()]))
    return torch.stack(steps, dim=1)


@pytest.mark.parametrize("bidirectional", [False, True])
def test_cells_and_gates_follow_the_equations(bidirectional, corpus):
    settings = {"objective": "autoencoder", "bidirectional": bidirectional, "residual": True}
    model = encoders.train(corpus, "model", **settings, **SMALL).path
    weights, number = (
        load_file(model / "model.safetensors"),
        read_model(model).vocabularies.source.number,
    )
    expected = []
    for words in SENTENCES:
        below = weights["encoder.embedding.weight"][[BOUNDARY_ID, *number(words), BOUNDARY_ID]]
        for block in range(2):
            found = by_hand(weights, f"encoder.blocks.{block}", below)
            if bidirectional:
                backward = by_hand(weights, f"encoder.backward_blocks.{block}", below.flip(0))
                found = torch.cat([found, backward.flip(1)], dim=-1)
            below = found[0]
        expected.append(found[1:, 1:-1])
    exact(model, corpus, site=LSTM_SITES)
    for site, rows in zip(LSTM_SITES, torch.cat(expected, dim=1), strict=True):
        features = featstore.open().features(site=site)
        assert features.layers == [1, 2]
        np.testing.assert_allclose(features.layer(2), rows, atol=1e-6)


@pytest.mark.parametrize("context", ["sentence", "document"])
@pytest.mark.parametrize("objective", ["lm", "bilm"])
def test_the_output_is_the_gated_cell_from_one_pass(
    objective, context, corpus, encoder_calls, monkeypatch
):
    monkeypatch.setattr("encoders.models.lstm.runners.STRETCH_WORDS", 16)
    model = encoders.train(corpus, "model", objective=objective, **SMALL).path
    exact(model, corpus, site="residual,cell,output-gate", context=context)
    assert len(encoder_calls.layers) == 1
    hidden, cell, gate = (
        featstore.open().features(site=site).layer(2)
        for site in ("residual", "cell", "output-gate")
    )
    np.testing.assert_allclose(hidden, gate * np.tanh(cell), atol=1e-6)
    with pytest.raises(NotFoundError, match=r"from: residual, cell, .*output-gate\.$"):
        exact(model, corpus, site="heads")


@pytest.mark.parametrize("input_feeding", [False, True])
def test_the_decoder_reads_the_target_after_the_source(input_feeding, corpus):
    sources = [[word.upper() for word in words[::-1]] for words in SENTENCES]
    for name, side in (("source.txt", sources), ("target.txt", SENTENCES)):
        Path(name).write_text("".join(" ".join(words) + "\n" for words in side))
    settings = {"objective": "translation", "target": "target.txt", "input_feeding": input_feeding}
    model = encoders.train("source.txt", "model", tokenize="none", **settings, **SMALL).path
    features = exact(model, corpus, site="decoder", source="source.txt").features
    assert list(features.table["token"]) == [word for words in SENTENCES for word in words]
    assert features.table["upos"].notna().all()
    saved = read_model(model)
    network, expected = load_network(saved, load_file(model / "model.safetensors")), []
    for source, target in zip(sources, SENTENCES, strict=True):
        ids = np.array([BOUNDARY_ID, *saved.vocabularies.source.number(source), BOUNDARY_ID])
        memory, state = network.read(Padded(ids[:, None], np.array([len(ids)])))
        for step, word in enumerate([BOUNDARY_ID, *saved.vocabularies.target.number(target)]):
            _, state = network.decoder(torch.tensor([[word]]), state, memory)
            layers = [
                network.decoder.stack.embedding.weight[word],
                *(h[0, 0] for h, _ in state.states),
            ]
            expected += [torch.stack(layers).detach()] * bool(step)
    for layer in range(3):
        np.testing.assert_allclose(
            features.layer(layer), torch.stack(expected)[:, layer], atol=1e-6
        )
