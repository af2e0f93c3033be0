"""The softmax over a vocabulary."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

_CUTOFFS = (1_000, 5_000, 20_000)


class FullHead(nn.Linear):
    def summed_loss(self, hidden: Tensor, words: Tensor) -> Tensor:
        return cross_entropy(self(hidden), words, reduction="sum")

    def log_prob(self, hidden: Tensor) -> Tensor:
        scores: Tensor = self(hidden)
        return scores.log_softmax(-1)

    def start_as_unigram(self, counts: Tensor) -> None:
        self.bias.copy_(_log_shares(counts))


class AdaptiveHead(nn.AdaptiveLogSoftmaxWithLoss):
    """An exact distribution in which rare words cost less. A full one outweighs the LSTM."""

    def __init__(self, width: int, vocabulary: int) -> None:
        # It needs one cluster at least, if only of the last word.
        cutoffs = [c for c in _CUTOFFS if 2 * c <= vocabulary] or [vocabulary - 1]
        narrowing = 2.0 if width >= 32 else 1.0
        super().__init__(width, vocabulary, cutoffs, div_value=narrowing, head_bias=True)

    def summed_loss(self, hidden: Tensor, words: Tensor) -> Tensor:
        """torch's own `forward` mixes dtypes under autocast."""
        choices, total = words, hidden.new_zeros((), dtype=torch.float32)
        for number, cluster in enumerate(self.tail):
            first, stop = self.cutoffs[number : number + 2]
            inside = (words >= first) & (words < stop)
            rows = inside.nonzero().flatten()
            if len(rows):
                scores = cluster(hidden.index_select(0, rows))
                total = total + cross_entropy(scores, words[rows] - first, reduction="sum")
                choices = choices.masked_fill(inside, self.shortlist_size + number)
        return total + cross_entropy(self.head(hidden), choices, reduction="sum")

    def start_as_unigram(self, counts: Tensor) -> None:
        frequent, *clusters = counts.tensor_split(self.cutoffs[:-1])
        totals = torch.stack([cluster.sum() for cluster in clusters])
        self.head.bias.copy_(_log_shares(torch.cat([frequent, totals])))


Head = FullHead | AdaptiveHead

HEADS: dict[str, type[Head]] = {"full": FullHead, "adaptive": AdaptiveHead}


def _log_shares(counts: Tensor) -> Tensor:
    return ((counts + 1) / (counts + 1).sum()).log()
