"""The stacked LSTM itself."""

import torch
from safetensors.torch import load
from torch import Tensor, nn

from encoders.arithmetic import seeded
from encoders.lstm.folder import Shape

_UNTRAINED_RANGE = 0.1

State = tuple[Tensor, Tensor]


class StackedLstm(nn.Module):
    """A module per layer, because a multi-layer nn.LSTM shows only its top."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.embedding = nn.Embedding(shape.vocabulary, shape.width)
        self.blocks = nn.ModuleList(nn.LSTM(shape.width, shape.width) for _ in range(shape.depth))

    def forward(
        self, embedded: Tensor, states: list[State] | None = None, depth: int | None = None
    ) -> tuple[list[Tensor], list[State]]:
        """Layers 0 to `depth`, each (time, sentences, width), and each block's last state."""
        layers, last = [embedded], []
        for number, block in enumerate(self.blocks[:depth]):
            output, state = block(layers[-1], states[number] if states else None)
            layers.append(output)
            last.append(state)
        return layers, last


def load_network(shape: Shape, weights: bytes) -> StackedLstm:
    tensors = load(weights)
    with seeded(0):  # Making the modules draws random numbers.
        network = StackedLstm(shape)
    network.load_state_dict(
        {name.removeprefix("encoder."): tensors[name] for name in shape.tensors()}
    )
    return network.eval().requires_grad_(False)


def untrained_network(shape: Shape, seed: int) -> StackedLstm:
    with seeded(seed):
        network = StackedLstm(shape)
        leave_untrained(network)
    return network.eval().requires_grad_(False)


@torch.no_grad()
def leave_untrained(module: nn.Module) -> None:
    """As Zhang and Bowman's untrained LSTMs: weights uniform in ±0.1, and zero biases."""
    for name, parameter in module.named_parameters():
        if "bias" in name:
            parameter.zero_()
        else:
            parameter.uniform_(-_UNTRAINED_RANGE, _UNTRAINED_RANGE)
