"""Picks how a saved LSTM is run, and joins the two directions of a bilm."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from encoders.lstm.documents import DocumentRunner, lay_out
from encoders.lstm.network import StackedLstm
from encoders.lstm.padded import PaddedRunner
from encoders.lstm.prefix_tree import PrefixTreeRunner
from encoders.lstm.vocabulary import Vocabulary
from encoders.producer import Batch
from featstore.corpus.sentences import Sentence
from featstore.rows import spread
from featstore.storage.row_table import Corpus

Run = Callable[[Sequence[Sentence], Sequence[int]], Iterator[Batch]]


def by_sentence(stacks: list[StackedLstm], vocabulary: Vocabulary, *, bf16: bool) -> Run:
    one_way_on_cpu = stacks[0].embedding.weight.is_cpu and not stacks[0].backward_blocks
    forward, *backward = [
        PrefixTreeRunner(stack, bf16=bf16) if one_way_on_cpu else PaddedRunner(stack)
        for stack in stacks
    ]

    def run(sentences: Sequence[Sentence], layers: Sequence[int]) -> Iterator[Batch]:
        ids = [vocabulary.number(sentence.forms) for sentence in sentences]
        if not backward:
            return forward.run(ids, layers)
        mirrored = backward[0].run([words[::-1] for words in reversed(ids)], layers)
        return _side_by_side(forward.run(ids, layers), mirrored, sum(map(len, ids)))

    return run


def by_document(stacks: list[StackedLstm], vocabulary: Vocabulary, corpus: Corpus) -> Run:
    documents, first_places = lay_out(corpus, vocabulary.number)
    forward, *backward = map(DocumentRunner, stacks, (documents, documents.reversed()))

    def run(sentences: Sequence[Sentence], layers: Sequence[int]) -> Iterator[Batch]:
        firsts = first_places[[sentence.number for sentence in sentences]]
        places = spread(firsts, firsts + np.array([len(each.forms) for each in sentences]))
        if not backward:
            return forward.run(places, layers)
        mirrored = backward[0].run(len(documents.ids) - 1 - places[::-1], layers)
        return _side_by_side(forward.run(places, layers), mirrored, len(places))

    return run


def _side_by_side(
    forward: Iterable[Batch], mirrored: Iterable[Batch], words: int
) -> Iterator[Batch]:
    """`mirrored` counts the words from the last one back."""
    held = {}
    for batch in forward:
        for layer, vectors in batch.layers.items():
            if layer not in held:
                held[layer] = np.full((words, vectors.shape[1]), np.nan, np.float32)
            held[layer][batch.words] = vectors
    for batch in mirrored:
        rows = words - 1 - batch.words
        yield Batch(rows, {n: np.hstack([held[n][rows], v]) for n, v in batch.layers.items()})
