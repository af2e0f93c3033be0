"""The stacked LSTM itself."""

import torch
from safetensors.torch import load
from torch import Tensor, nn

from encoders.arithmetic import seeded
from encoders.lstm.shape import Shape

UNIFORM_RANGE = 0.1

State = tuple[Tensor, Tensor]


class StackedLstm(nn.Module):
    """A module per layer and direction, because a multi-layer nn.LSTM shows only its top."""

    def __init__(self, shape: Shape, dropout: float = 0.0, extra_inputs: int = 0) -> None:
        """`dropout` lies between blocks. The first block reads `extra_inputs` more units."""
        super().__init__()
        self.shape = shape
        inputs = [w + (0 if n else extra_inputs) for n, w in enumerate(shape.stack_widths[:-1])]
        self.embedding = nn.Embedding(shape.vocabulary, shape.embedding_width)
        self.blocks = nn.ModuleList(nn.LSTM(width, shape.width) for width in inputs)
        backward_inputs = inputs if shape.directions == "joint" else []
        self.backward_blocks = nn.ModuleList(nn.LSTM(w, shape.width) for w in backward_inputs)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        embedded: Tensor,
        states: list[State] | None = None,
        depth: int | None = None,
        lengths: Tensor | None = None,
    ) -> tuple[list[Tensor], list[State]]:
        """Layers 0 to `depth`, each (time, sentences, width), and each forward block's last state.

        Padding comes after a sentence. A backward direction needs `lengths`, to keep it there.
        """
        layers, last = [embedded], []
        for number, block in enumerate(self.blocks[:depth]):
            below = self.dropout(layers[-1]) if number else embedded
            output, state = block(below, states[number] if states else None)
            if self.backward_blocks:
                assert lengths is not None
                backward, _ = self.backward_blocks[number](_mirrored(below, lengths))
                output = torch.cat([output, _mirrored(backward, lengths)], dim=-1)
            layers.append(output + layers[-1] if self.shape.residual and number else output)
            last.append(state)
        return layers, last


def _mirrored(padded: Tensor, lengths: Tensor) -> Tensor:
    """Each sentence reversed, with its padding still at the end."""
    times = torch.arange(len(padded), device=padded.device)[:, None]
    sources = torch.where(times < lengths, lengths - 1 - times, times)
    return padded.gather(0, sources[..., None].expand_as(padded))


def load_stacks(shape: Shape, weights: bytes) -> list[StackedLstm]:
    """One, or the forward and the backward one of a bilm."""
    tensors, stacks = load(weights), []
    for prefix in shape.prefixes:
        with seeded(0):  # Making the modules draws random numbers.
            stack = StackedLstm(shape)
        stack.load_state_dict({n: tensors[f"{prefix}encoder.{n}"] for n in shape.tensors()})
        stacks.append(stack.eval().requires_grad_(False))
    return stacks


def untrained_stacks(shape: Shape, seed: int) -> list[StackedLstm]:
    stacks = []
    with seeded(seed):
        for _ in shape.prefixes:
            stacks.append(StackedLstm(shape).eval().requires_grad_(False))
            leave_untrained(stacks[-1])
    return stacks


@torch.no_grad()
def leave_untrained(module: nn.Module) -> None:
    """As Zhang and Bowman's untrained LSTMs: weights uniform in ±0.1, and zero biases."""
    for name, parameter in module.named_parameters():
        if "bias" in name:
            parameter.zero_()
        else:
            parameter.uniform_(-UNIFORM_RANGE, UNIFORM_RANGE)
