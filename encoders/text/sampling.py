"""Which sentences of a text are used."""

from collections.abc import Iterable, Iterator

import numpy as np

from encoders.text.reading import Example

_RUN_LENGTHS = (2, 32)
_LEAST_RUNS = 100


def sample_runs(total: int, size: int, seed: int) -> Iterator[range]:
    """`size` of `total` sentences, in their order and in short runs of neighbours.

    Every objective samples so, also those that need no order, so that all read the same text.
    """
    length = int(np.clip(size // _LEAST_RUNS, *_RUN_LENGTHS))
    runs = -(-total // length)
    # One more than needed, as the text's last run may be short.
    drawn = np.random.default_rng(seed).choice(runs, min(size // length + 2, runs), replace=False)
    starts = drawn * length
    ends = np.minimum(np.cumsum(np.minimum(length, total - starts)), size)
    taken = np.diff(ends, prepend=0)
    return (range(starts[n], starts[n] + taken[n]) for n in np.argsort(starts) if taken[n])


def within(examples: Iterable[Example], runs: Iterable[range]) -> Iterator[Example]:
    """The complete examples whose numbers are in the ascending runs. None follows across a gap."""
    numbered, previous = enumerate(each for each in examples if each.complete), None
    for run in runs:
        for number, example in numbered:
            if number >= run.start:
                yield example if previous == number - 1 else example._replace(follows=False)
                previous = number
            if number == run.stop - 1:
                break
