"""Intervals and tests keep their promises, in seeded simulations where the truth is known."""

import json

import numpy as np
import pytest
from scipy import stats

import featstore
import probes
from featstore.results.intervals import bootstrap_variance, share_interval
from probes.statistics.significance import Difference
from probing_support import one_word_sentences, plant_arrays


@pytest.mark.parametrize("sentences", [5, 20, 200])
@pytest.mark.parametrize("accuracy", [0.6, 0.95])
@pytest.mark.parametrize(("longest", "alike"), [(1, 0.5), (25, 0.02), (25, 0.2)])
def test_the_interval_covers_the_true_accuracy(sentences, accuracy, longest, alike):
    """`alike` is the correlation between the words of a sentence."""
    random, intervals = np.random.default_rng(0), []
    for _ in range(500):
        words = random.integers(1, longest + 1, sentences)
        chances = random.beta(*np.array([accuracy, 1 - accuracy]) * (1 / alike - 1), sentences)
        intervals.append(share_interval(random.binomial(words, chances)[None], words))
    low, high = np.transpose(intervals)
    assert np.mean((low <= accuracy) & (accuracy <= high)) > 0.91


def test_on_many_sentences_it_is_scipys_bootstrap_and_on_single_words_the_exact_one():
    random = np.random.default_rng(0)
    words = random.integers(1, 30, 400)
    right = random.binomial(words, random.beta(1, 0.3, 400))
    expected = stats.bootstrap(
        (right, words),
        lambda r, w, axis: r.sum(axis) / w.sum(axis),
        paired=True,
        method="percentile",
        rng=0,
    ).confidence_interval
    assert share_interval(right[None], words) == pytest.approx(tuple(expected), abs=0.003)
    exact = stats.binomtest(20, 20).proportion_ci()
    assert share_interval(np.ones((1, 20)), np.ones(20, int)) == pytest.approx(tuple(exact))


def test_labels_of_documents_are_resampled_by_document(tmp_path, command):
    random, lines, vectors = np.random.default_rng(0), ["document\tword\ttopic\ttag"], []
    for document in range(600):
        topic, style = document % 2, random.standard_normal()
        for sentence in range(8):
            lines += [f"{document}\tw{document}x{sentence}\tT{topic}\tT{sentence % 2}", ""]
            vectors.append([topic + style + 0.1 * random.standard_normal(), sentence % 2 + style])
    (tmp_path / "topics.tsv").write_text("\n".join(lines))
    np.save("m.npy", np.array(vectors, np.float32))
    features = featstore.open(create=True).import_files("m.npy", "topics.tsv")
    topic, tag = probes.run(features, 0, "topic,tag").itertuples()
    assert (topic.test_documents, topic.test_sentences, np.isnan(tag.test_documents)) == (
        60,
        480,
        True,
    )
    predictions = probes.load("store", topic.id).predictions()
    right = predictions.eval("label == predicted").groupby(predictions["row"] // 8).mean()
    assert topic.accuracy_high - topic.accuracy_low == pytest.approx(4 * right.sem(), rel=0.1)
    assert "over the 60 test documents" in command("probe --layer 0 --task topic").stderr


def test_the_closed_form_is_what_drawing_seeds_and_sentences_gives():
    random, (seeds, sentences) = np.random.default_rng(0), (40, 150)
    words = random.integers(1, 20, sentences)
    chances = random.uniform(0.3, 0.6, (seeds, 1)) + random.uniform(0, 0.3, sentences)
    right, drawn = random.binomial(words, chances), []
    for _ in range(4000):
        rows, columns = (
            random.integers(seeds, size=seeds),
            random.integers(sentences, size=sentences),
        )
        drawn.append(right[rows][:, columns].sum() / seeds / words[columns].sum())
    assert bootstrap_variance(right, words).value == pytest.approx(np.var(drawn), rel=0.08)


def accuracy_gaps(samples, test, gain):
    """Two layers with a nearest-mean classifier each. One has `gain` more signal."""
    counts = []
    for sample in samples:
        right = []
        for layer, signal in enumerate((1 + gain, 1)):
            mean = np.full(sample.shape[2], signal / sample.shape[2] ** 0.5)
            right.append((test[layer] + mean) @ (sample[layer].mean(axis=0) + mean) > 0)
        counts.append(right[0].astype(int) - right[1])
    return np.array(counts)


@pytest.mark.parametrize(
    ("seeds", "pool", "gain", "least", "most"),
    [
        *((seeds, 5000, 0, 0, 0.1) for seeds in (1, 2, 5)),
        (5, 200, 0, 0, 0.1),
        (5, 250, 0, 0, 0.1),
        (5, 5000, 0.3, 0.9, 1),
    ],
)
def test_how_often_a_difference_is_found_from_200_training_rows(seeds, pool, gain, least, most):
    random, ps = np.random.default_rng(0), []
    for _ in range(100):
        train, test = (random.standard_normal((2, n, 30), np.float32) for n in (pool, 4000))
        samples = [train[:, random.permutation(pool)[:200]] for _ in range(seeds)]
        counts = accuracy_gaps(samples, test, gain)
        ps.append(Difference.of(counts, np.ones(4000, int), min(pool, 200 * seeds)).p)
    assert least <= np.mean(np.array(ps) < 0.05) <= most


def test_five_seeds_on_equally_good_layers_seldom_differ(command):
    random = np.random.default_rng(0)
    labels = random.integers(4, size=10_500)
    layers = [
        np.eye(4, 30)[labels] * 1.5 + random.standard_normal((len(labels), 30)) for _ in range(8)
    ]
    features = plant_arrays("m", one_word_sentences(labels, 5000, 500), layers)
    rows = probes.run(features, train_words=200, seed=range(5))
    assert rows["sd_accuracy"].min() > 0.003
    line = "compare --train-words 200 --layer all --against layer=all --examples 0 --json"
    ps = np.array([row["p"] for row in json.loads(command(line).stdout)])
    assert (len(ps), np.mean(ps < 0.05) <= 0.1) == (28, True)
