"""The stacked LSTM itself."""

import torch
from safetensors.torch import load
from torch import Tensor, nn

from encoders.lstm.folder import Shape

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
    with torch.random.fork_rng(devices=[]):  # Making the modules draws random numbers.
        network = StackedLstm(shape)
    network.load_state_dict(
        {name.removeprefix("encoder."): tensors[name] for name in shape.tensors()}
    )
    return network.eval().requires_grad_(False)
