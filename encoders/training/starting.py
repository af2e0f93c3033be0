"""The weights that a training starts from."""

import torch
from torch import Tensor, nn

from encoders.lstm.models import Model
from encoders.lstm.network import UNIFORM_RANGE, leave_untrained
from encoders.training.settings import TrainConfig

_EMBEDDING_SPREAD = 0.3
_INPUT_GAIN = 3.0
"""Makes up for the input and output gates, which each start half shut."""


@torch.no_grad()
def start_weights(model: Model, config: TrainConfig, counts: Tensor) -> None:
    """`counts` says how often each word is predicted."""
    if not config.epochs:
        leave_untrained(model)
    elif config.init == "uniform":
        for parameter in model.parameters():
            parameter.uniform_(-UNIFORM_RANGE, UNIFORM_RANGE)
    else:
        _start_scaled(model, counts)


def _start_scaled(model: Model, counts: Tensor) -> None:
    """As a unigram model whose layers pass the signal on at a steady size.

    Otherwise a deep stack saturates its units just to predict the word frequencies.
    """
    model.head.start_as_unigram(counts)
    for module in model.modules():
        if isinstance(module, nn.Embedding):
            module.weight.normal_(std=_EMBEDDING_SPREAD)
        elif isinstance(module, nn.LSTM):
            for name, parameter in module.named_parameters():
                if "bias" in name:
                    parameter.zero_()
                elif "weight_ih" in name:
                    parameter.normal_(std=_INPUT_GAIN / parameter.shape[1] ** 0.5)
