"""The encoder with what is trained on top of it: a softmax, or a decoder and a softmax."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from encoders.lstm.decoder import Decoder, Dropout, Memory, Place
from encoders.lstm.heads import HEADS, Head
from encoders.lstm.network import StackedLstm, State
from encoders.lstm.shape import Output, Shape
from encoders.training.batches import TextBatch
from encoders.training.dataset import Padded
from featstore.compute.exactness import exact_inference


class Sequences(NamedTuple):
    ids: Tensor
    """(time, sequences), with padding at the end."""
    lengths: Tensor

    @classmethod
    def of(cls, padded: Padded, device: torch.device) -> "Sequences":
        return cls(*(torch.from_numpy(array).to(device) for array in padded))


class LanguageModel(nn.Module):
    def __init__(self, shape: Shape, output: Output, dropout: Dropout) -> None:
        super().__init__()
        self.encoder = StackedLstm(shape, dropout.between_blocks)
        self.head = HEADS[output.softmax](shape.width, shape.vocabulary)
        self.embedding_dropout = nn.Dropout(dropout.embedding)
        self.top_dropout = nn.Dropout(dropout.top)

    def forward(
        self, source: Padded | None, target: Padded, states: list[State] | None
    ) -> tuple[Tensor, list[State] | None]:
        """The summed loss in nats of all ids but the first, and the state to go on from."""
        words = Sequences.of(target, self.encoder.embedding.weight.device)
        embedded = self.embedding_dropout(self.encoder.embedding(words.ids[:-1]))
        layers, states = self.encoder(embedded, states)
        return _summed_loss(self.head, self.top_dropout(layers[-1]), words), states


class EncoderDecoder(nn.Module):
    def __init__(self, shape: Shape, output: Output, vocabulary: int, dropout: Dropout) -> None:
        super().__init__()
        self.encoder = StackedLstm(shape, dropout.between_blocks)
        self.decoder = Decoder(shape, output, vocabulary, dropout)
        self.head = HEADS[output.softmax](shape.stack_widths[-1], vocabulary)
        self.embedding_dropout = nn.Dropout(dropout.embedding)

    def forward(
        self, source: Padded, target: Padded, states: None
    ) -> tuple[Tensor, list[State] | None]:
        """As a language model's, but no state goes from one batch to the next."""
        memory, place = self.read(source)
        words = Sequences.of(target, memory.values.device)
        outputs, _ = self.decoder(words.ids[:-1], place, memory)
        return _summed_loss(self.head, outputs, words), None

    def read(self, source: Padded) -> tuple[Memory, Place]:
        ids, lengths = Sequences.of(source, self.encoder.embedding.weight.device)
        embedded = self.embedding_dropout(self.encoder.embedding(ids))
        layers, _ = self.encoder(embedded, lengths=lengths)
        top = layers[-1]
        # Forward units have read the sentence at its last position, backward ones at its first.
        forward = torch.arange(top.shape[-1], device=top.device) < self.encoder.shape.width
        ends = ((lengths - 1)[:, None] * forward)[None]
        padding = torch.arange(len(ids), device=top.device) >= lengths[:, None]
        place = self.decoder.start([layer.gather(0, ends) for layer in layers[1:]])
        return Memory(top.transpose(0, 1), padding), place


Model = LanguageModel | EncoderDecoder


def new_model(shape: Shape, output: Output, targets: int | None, dropout: Dropout) -> Model:
    """`targets` is the size of the decoder's vocabulary, if there is a decoder."""
    if targets is None:
        return LanguageModel(shape, output, dropout)
    return EncoderDecoder(shape, output, targets, dropout)


def mean_loss(model: Model, batches: Iterable[TextBatch]) -> float:
    """In nats per predicted word, without dropout and in float32."""
    loss, words, states = 0.0, 0, None
    with exact_inference():
        for batch in batches:
            summed, states = model.eval()(batch.source, batch.target, states)
            loss, words = loss + summed.item(), words + batch.words
    return loss / words


def _summed_loss(head: Head, outputs: Tensor, words: Sequences) -> Tensor:
    real = torch.arange(1, len(words.ids), device=outputs.device)[:, None] < words.lengths
    rows = real.flatten().nonzero().flatten()
    return head.summed_loss(outputs.flatten(0, 1).index_select(0, rows), words.ids[1:][real])
