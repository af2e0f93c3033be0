"""The forward language model: the encoder, and a head that predicts the next word."""

import torch
from torch import Tensor, nn

from encoders.lstm.folder import Shape
from encoders.lstm.network import StackedLstm, State

_EMBEDDING_SPREAD = 0.3
_INPUT_GAIN = 3.0
"""Makes up for the input and output gates, which each start half shut."""
_CUTOFFS = (1_000, 5_000, 20_000)


class LanguageModel(nn.Module):
    def __init__(self, shape: Shape, dropout: float) -> None:
        super().__init__()
        self.encoder = StackedLstm(shape)
        self.dropout = nn.Dropout(dropout)
        # An exact distribution in which rare words cost less: a full softmax would take longer
        # than the LSTM itself. It needs one cluster at least, if only of the last word.
        cutoffs = [c for c in _CUTOFFS if 2 * c <= shape.vocabulary] or [shape.vocabulary - 1]
        self.head = nn.AdaptiveLogSoftmaxWithLoss(
            shape.width,
            shape.vocabulary,
            cutoffs,
            div_value=2.0 if shape.width >= 32 else 1.0,
            head_bias=True,
        )

    @torch.no_grad()
    def prepare_for_training(self, counts: Tensor) -> None:
        """Start as a unigram model whose layers pass the signal on at a steady size.

        Otherwise a deep stack saturates its units just to predict the word frequencies.
        """
        frequent, *clusters = counts.tensor_split(self.head.cutoffs[:-1])
        shares = torch.cat([frequent, torch.stack([cluster.sum() for cluster in clusters])]) + 1
        self.head.head.bias.copy_((shares / shares.sum()).log())
        self.encoder.embedding.weight.normal_(std=_EMBEDDING_SPREAD)
        for name, parameter in self.encoder.blocks.named_parameters():
            if "bias" in name:
                parameter.zero_()
            elif "weight_ih" in name:
                parameter.normal_(std=_INPUT_GAIN / parameter.shape[1] ** 0.5)

    def forward(
        self, words: Tensor, next_words: Tensor, states: list[State] | None
    ) -> tuple[Tensor, list[State]]:
        """The mean loss in nats over (time, streams) word ids, and the state to go on from."""
        layers, states = self.encoder(self.dropout(self.encoder.embedding(words)), states)
        loss = self.head(self.dropout(layers[-1]).flatten(0, 1), next_words.flatten()).loss
        return loss, states
