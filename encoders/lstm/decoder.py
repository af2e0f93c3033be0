"""The decoder of every encoder-decoder objective."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from encoders.lstm.network import StackedLstm, State
from encoders.lstm.shape import Output, Shape


class Dropout(NamedTuple):
    embedding: float = 0.0
    between_blocks: float = 0.0
    top: float = 0.0


class Memory(NamedTuple):
    """What the decoder may read of the source."""

    values: Tensor
    """The encoder's top layer, (sentences, positions, width); position 0 is the boundary."""
    padding: Tensor
    """(sentences, positions)"""

    def take(self, sentences: Tensor) -> "Memory":
        return Memory(self.values[sentences], self.padding[sentences])


class Place(NamedTuple):
    """Where the decoder stands."""

    steps: int
    states: list[State]
    output: Tensor
    """Of the last step, (1, sentences, width)."""

    def take(self, sentences: Tensor) -> "Place":
        states = [(hidden[:, sentences], cell[:, sentences]) for hidden, cell in self.states]
        return Place(self.steps, states, self.output[:, sentences])


class Decoder(nn.Module):
    """As deep as the encoder, and as wide as its directions together."""

    def __init__(self, encoder: Shape, output: Output, vocabulary: int, dropout: Dropout) -> None:
        super().__init__()
        self.settings, width = output, encoder.stack_widths[-1]
        self.stack = StackedLstm(
            Shape(
                vocabulary, encoder.depth, width, encoder.embedding_width, residual=encoder.residual
            ),
            dropout.between_blocks,
            extra_inputs=width * (output.input_feeding + output.aligned),
        )
        self.bridges = nn.ModuleList(nn.Linear(width, width) for _ in range(encoder.depth))
        if output.attention:
            self.query = nn.Linear(width, width, bias=False)
            self.merge = nn.Linear(2 * width, width, bias=False)
        self.embedding_dropout = nn.Dropout(dropout.embedding)
        self.top_dropout = nn.Dropout(dropout.top)

    def start(self, summaries: list[Tensor]) -> Place:
        """From each encoder layer's last output, (1, sentences, width)."""
        cells = [bridge(summary) for bridge, summary in zip(self.bridges, summaries, strict=True)]
        states = [(last.to(cell.dtype), cell) for last, cell in zip(summaries, cells, strict=True)]
        return Place(0, states, torch.zeros_like(cells[-1]))

    def forward(self, words: Tensor, place: Place, memory: Memory) -> tuple[Tensor, Place]:
        """Read (time, sentences) ids. Gives what the softmax reads, (time, sentences, width)."""
        embedded = self.embedding_dropout(self.stack.embedding(words))
        if self.settings.aligned:
            own = memory.values[:, place.steps + 1 : place.steps + 1 + len(words)]
            embedded = torch.cat([embedded, own.transpose(0, 1)], dim=-1)
        if not self.settings.input_feeding:
            return self._advance(embedded, place, memory)
        outputs = []
        for step in embedded.split(1):
            output, place = self._advance(torch.cat([step, place.output], dim=-1), place, memory)
            outputs.append(output)
        return torch.cat(outputs), place

    def _advance(self, inputs: Tensor, place: Place, memory: Memory) -> tuple[Tensor, Place]:
        layers, states = self.stack(inputs, place.states)
        output = layers[-1]
        if self.settings.attention:
            scores = self.query(output).transpose(0, 1) @ memory.values.transpose(1, 2)
            if self.settings.scaled_attention:
                scores = scores / output.shape[-1] ** 0.5
            weights = scores.masked_fill(memory.padding[:, None], -torch.inf).softmax(-1)
            context = (weights @ memory.values).transpose(0, 1)
            output = self.merge(torch.cat([context, output], dim=-1)).tanh()
        output = self.top_dropout(output)
        return output, Place(place.steps + len(inputs), states, output[-1:])
