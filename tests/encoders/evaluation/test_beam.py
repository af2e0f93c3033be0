"""The batched search against plain ones, on models too young to be sure of anything."""

from itertools import product

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from encoders.evaluation import scoring
from encoders.models.lstm.folder import read_model
from training_support import loaded, network_of, next_word_scores, random_sentences, train_tiny

SHAPES = [
    {},
    {"attention": False, "residual": True},
    {"bidirectional": True, "input_feeding": True, "softmax": "full"},
]


def unsure(objective, **shape):
    """Larger weights make each choice depend on the source and on the choices before."""
    path = train_tiny(objective, epochs=0, **shape).path
    tensors = load_file(path / "model.safetensors")
    save_file({name: 12 * tensor for name, tensor in tensors.items()}, path / "model.safetensors")
    saved = read_model(path)
    sources = [saved.vocabularies.source.number(s) for s in random_sentences(12, 1, (1, 6))]
    words = saved.vocabularies.predicted.words

    def search(sentences, width):
        return [[words.index(w) for w in said] for said in loaded(path).decode(sentences, width)]

    return network_of(path), sources, search


def greedy(network, source):
    said = []
    while len(said) < 3 * len(source) + 20:
        scores = next_word_scores(network, source, said)[-1]
        if not said:
            scores[1] = -torch.inf
        if (word := int(scores.argmax())) == 1:
            break
        said.append(word)
    return said


def total(network, source, said, *, closed=True):
    scores = next_word_scores(network, source, said if closed else said[:-1])
    return float(scores[range(len(scores)), [*said, 1][: len(scores)]].sum())


@pytest.mark.parametrize("shape", SHAPES)
def test_beam_1_is_greedy_search(shape):
    network, sources, search = unsure("translation", **shape)
    expected = [greedy(network, source) for source in sources]
    assert len({tuple(said) for said in expected}) > 3
    assert search(sources, 1) == expected


@pytest.mark.parametrize("shape", SHAPES)
def test_a_sentence_does_not_depend_on_its_batch(shape):
    _, sources, search = unsure("translation", **shape)
    together = search(sources, 5)
    assert together == [search([source], 5)[0] for source in sources]
    assert together != search(sources, 1)


def test_a_beam_wide_enough_finds_the_best_output_per_word(monkeypatch):
    monkeypatch.setattr(scoring, "_LONGEST_RATIO", 0)
    monkeypatch.setattr(scoring, "_LONGEST_EXTRA", 3)
    network, sources, search = unsure("translation", vocab_size=5)
    outputs = [list(said) for size in (1, 2, 3) for said in product([0, 2, 3, 4], repeat=size)]
    for source, found in zip(sources[:4], search(sources[:4], 100), strict=True):
        means = [total(network, source, said) / (len(said) + 1) for said in outputs]
        assert found == outputs[np.argmax(means)]


def test_a_tagger_gives_the_best_tags_and_one_for_each_word():
    network, sources, search = unsure("word2tag", bidirectional=True)
    for width in (1, 5):
        found = search(sources, width)
        assert [len(tags) for tags in found] == [len(source) for source in sources]
        assert min(tag for tags in found for tag in tags) > 1
    short = [source[:2] for source in sources[:4]]
    for source, found in zip(short, search(short, 36), strict=True):
        options = [list(tags) for tags in product(range(2, 8), repeat=len(source))]
        assert found == max(options, key=lambda tags: total(network, source, tags, closed=False))
