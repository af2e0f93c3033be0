"""A shared beginning is computed once, where a trial shows that the model allows it."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from encoders.models.huggingface import HiddenStates
from encoders.models.passes import tree_pass
from encoders.tokens.prefixes import prefix_trees
from site_support import assert_sites, save_architecture
from text_support import PlainTexts, exact, pooled
from transformer_support import assert_rows

TEXTS = [f"Answer yes or no: is {n} a dog{'?' * (n % 3)}" for n in range(70)]


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=40), min_size=1, max_size=20))
def test_each_token_of_a_tree_has_its_position_and_sees_just_its_own_sequence(sequences):
    batch, places = tree_pass(prefix_trees(sequences), torch.device("cpu"))
    assert sorted(places) == list(range(len(sequences)))
    sees = batch.ancestors().flatten(0, 2)
    for number, path in places.items():
        assert batch.ids.flatten()[path].tolist() == sequences[number]
        assert batch.positions.flatten()[path].tolist() == list(range(len(path)))
        for position, place in enumerate(path):
            assert list(np.flatnonzero(sees[place])) == list(path[: position + 1] % sees.shape[1])


@pytest.fixture
def tokens_run(monkeypatch):
    counts, run = [], HiddenStates.run
    monkeypatch.setattr(HiddenStates, "run", lambda *g: counts.append(g[1].ids.numel()) or run(*g))
    return counts


@pytest.mark.parametrize(
    ("kind", "settings", "shares"),
    [
        *((kind, {}, True) for kind in ("gpt2", "llama", "opt", "mixtral", "gemma2")),
        ("gemma2", {"sliding_window": 28}, False),  # Only the longest texts pass it.
        *((kind, {}, False) for kind in ("mamba", "bloom", "bert")),
    ],
)
def test_rows_are_the_plain_models_with_or_without_sharing(kind, settings, shares, tokens_run):
    plain = PlainTexts.load(model := save_architecture(kind, **settings))
    states = [plain.of(text) for text in TEXTS]
    if kind == "mamba":  # It does not report its embedding.
        expected = {3: pooled(states)[-1]}
        assert_rows(exact(model, TEXTS, rows="token", layers=3).features, expected, [3])
    else:
        assert_rows(exact(model, TEXTS, rows="token").features, pooled(states))
    assert (sum(tokens_run) < 0.7 * sum(len(each[0]) for each in states)) == shares


def test_sites_and_words_come_from_trees_too():
    assert_sites(model := save_architecture("llama"), "llama", TEXTS)
    sentences = [text.split() for text in TEXTS]
    expected = PlainTexts.load(model).rows(sentences)
    assert_rows(exact(model, {"train": sentences}).features, expected)
