from hypothesis import given
from hypothesis import strategies as st

from encoders.tokens.batching import Batcher


@given(st.lists(st.integers(1, 60), min_size=1, max_size=80), st.integers(1, 200), st.booleans())
def test_each_sequence_is_in_one_batch_that_keeps_the_budget(lengths, budget, pads):
    batches = list(Batcher(budget, pads=pads).map(lengths, list))
    assert sorted(number for batch in batches for number in batch) == list(range(len(lengths)))
    for batch in batches:
        sizes = [lengths[number] for number in batch]
        assert sizes == sorted(sizes, reverse=True)
        assert len(batch) == 1 or len(batch) * sizes[0] <= budget
        assert pads or len(set(sizes)) == 1


def test_a_batch_is_cut_only_where_that_saves_much_padding():
    assert list(Batcher(800).map([5, 100, 4, 99, 5], list)) == [[1, 3], [0, 4, 2]]
