from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from encoders.models.lstm.folder import Vocabularies
from encoders.models.lstm.shape import OBJECTIVES
from encoders.models.lstm.vocabulary import Rules, Vocabulary
from encoders.training.batches import PairBatches, StreamBatches, alike_groups
from encoders.training.dataset import NumberedSplit
from encoders.training.files import Example


def numbered(objective, lengths):
    """Sentence n repeats the word whose id is n + 2, twice at least so that none stands in."""
    split = NumberedSplit(Path(), "train", OBJECTIVES[objective])
    examples = (Example([str(n)] * size, None, n % 7 > 0, n) for n, size in enumerate(lengths))
    split.tokenize(examples, [None])
    words = ["<unk>", "</s>", *map(str, range(len(lengths)))]
    split.number(Vocabularies(Vocabulary(words, Rules())))
    return split


LENGTHS = np.random.default_rng(0).integers(2, 40, 1500)


@given(
    st.lists(st.tuples(st.integers(1, 80), st.integers(1, 80)), max_size=300), st.integers(1, 70)
)
def test_whatever_the_lengths_padding_is_under_a_tenth(lengths, size):
    lengths = np.array(lengths).reshape(-1, 2)
    groups = alike_groups(lengths, size)
    assert sorted(n for group in groups for n in group) == list(range(len(lengths)))
    assert all(len(group) <= size for group in groups)
    places = sum(len(group) * lengths[group].max(axis=0).sum() for group in groups)
    assert places - lengths.sum() <= 0.1 * places


def test_unrelated_lengths_still_fill_most_batches():
    lengths = np.random.default_rng(0).integers(5, 50, (30_000, 2))
    assert len(alike_groups(lengths, 64)) < 1.02 * len(lengths) / 64


def test_an_epoch_has_each_pair_once_in_a_new_order_and_can_be_entered_anywhere(monkeypatch):
    monkeypatch.setattr("encoders.training.batches.POOL_SENTENCES", 600)
    data = PairBatches(numbered("skipthought", LENGTHS), 16)

    def sentences(batches):
        return [(b.source.ids[1] - 2).tolist() for b in batches]

    batches = list(data.shuffled(0, 1, 0))
    for batch in batches:
        np.testing.assert_array_equal(batch.target.ids[1], batch.source.ids[1] + 1)
        np.testing.assert_array_equal(batch.target.lengths, LENGTHS[batch.target.ids[1] - 2] + 2)
    expected = [n for n in range(len(LENGTHS) - 1) if (n + 1) % 7]
    for epoch in (batches, data.in_order()):
        assert sorted(n for batch in sentences(epoch) for n in batch) == expected
    assert sum(batch.share for batch in batches) == pytest.approx(1)
    assert sum(batch.words for batch in batches) == data.words
    assert sentences(data.shuffled(0, 1, 50)) == sentences(batches)[50:]
    assert sentences(data.shuffled(0, 2, 0)) != sentences(batches)


@pytest.mark.parametrize("backward", [False, True])
def test_streams_run_on_unbroken_and_score_each_word_once(backward):
    text = numbered("lm", LENGTHS).source
    data = StreamBatches(text, 8, backward=backward)
    ids = text.ids[:: -1 if backward else 1].tolist()
    batches = [batch.target.ids for batch in data.shuffled(0, 1, 0)]
    read = np.concatenate([batches[0][:1], *(batch[1:] for batch in batches)]).T
    assert all(str(stream.tolist())[1:-1] in str(ids + ids[1:]) for stream in read)
    assert not Counter(ids[1:]) - Counter(read[:, 1:].flat)
    scored = [batch.target for batch in data.in_order()]
    assert set(scored[0].ids[0]) == {1}
    columns = range(scored[0].ids.shape[1])
    assert len(columns) > 1
    assert [n for c in columns for b in scored for n in b.ids[1 : b.lengths[c], c]] == ids[1:]
