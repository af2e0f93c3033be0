"""The stacked LSTM, and what is trained on top of it: a softmax, or a decoder and a softmax."""

from typing import NamedTuple, TypeVar

import torch
from safetensors.torch import load
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from encoders.models.lstm.folder import WEIGHTS, SavedModel
from encoders.models.lstm.shape import Output, Shape
from encoders.models.lstm.vocabulary import Padded
from featstore.compute.runtime import seeded
from featstore.errors import InputError

UNIFORM_RANGE = 0.1
_CUTOFFS = (1_000, 5_000, 20_000)

State = tuple[Tensor, Tensor]
M = TypeVar("M", bound=nn.Module)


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
                backward, _ = self.backward_blocks[number](mirrored(below, lengths))
                output = torch.cat([output, mirrored(backward, lengths)], dim=-1)
            layers.append(output + layers[-1] if self.shape.residual and number else output)
            last.append(state)
        return layers, last


def mirrored(padded: Tensor, lengths: Tensor) -> Tensor:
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
    with seeded(seed):
        stacks = [leave_untrained(StackedLstm(shape)) for _ in shape.prefixes]
    return [stack.eval().requires_grad_(False) for stack in stacks]


@torch.no_grad()
def leave_untrained(module: M) -> M:
    """As Zhang and Bowman's untrained LSTMs: weights uniform in ±0.1, and zero biases."""
    for name, parameter in module.named_parameters():
        if "bias" in name:
            parameter.zero_()
        else:
            parameter.uniform_(-UNIFORM_RANGE, UNIFORM_RANGE)
    return module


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


class DecoderState(NamedTuple):
    steps: int
    states: list[State]
    output: Tensor
    """Of the last step, (1, sentences, width)."""

    def take(self, sentences: Tensor) -> "DecoderState":
        states = [(hidden[:, sentences], cell[:, sentences]) for hidden, cell in self.states]
        return DecoderState(self.steps, states, self.output[:, sentences])


class Decoder(nn.Module):
    def __init__(self, encoder: Shape, output: Output, vocabulary: int, dropout: Dropout) -> None:
        super().__init__()
        self.settings, source = output, encoder.stack_widths[-1]
        shape = output.decoder(encoder, vocabulary)
        depth, width = shape.depth, shape.width
        extra_inputs = width * output.input_feeding + source * output.aligned
        self.stack = StackedLstm(shape, dropout.between_blocks, extra_inputs)
        self.bridges = nn.ModuleList(nn.Linear(source, width) for _ in range(depth))
        if output.attention:
            self.query = nn.Linear(width, source, bias=False)
            self.merge = nn.Linear(source + width, width, bias=False)
        self.embedding_dropout = nn.Dropout(dropout.embedding)
        self.top_dropout = nn.Dropout(dropout.top)

    def start(self, summaries: list[Tensor]) -> DecoderState:
        """From the last outputs of the encoder's highest layers, (1, sentences, width)."""
        states = []
        for bridge, last in zip(self.bridges, summaries[-len(self.bridges) :], strict=True):
            cell = bridge(last)
            states.append((last.to(cell.dtype) if last.shape == cell.shape else cell.tanh(), cell))
        return DecoderState(0, states, torch.zeros_like(cell))

    def forward(
        self, words: Tensor, state: DecoderState, memory: Memory
    ) -> tuple[Tensor, DecoderState]:
        """Read (time, sentences) ids. Gives what the softmax reads, (time, sentences, width)."""
        embedded = self.embedding_dropout(self.stack.embedding(words))
        if self.settings.aligned:
            own = memory.values[:, state.steps + 1 : state.steps + 1 + len(words)]
            embedded = torch.cat([embedded, own.transpose(0, 1)], dim=-1)
        if not self.settings.input_feeding:
            return self._advance(embedded, state, memory)
        outputs = []
        for step in embedded.split(1):
            output, state = self._advance(torch.cat([step, state.output], dim=-1), state, memory)
            outputs.append(output)
        return torch.cat(outputs), state

    def _advance(
        self, inputs: Tensor, state: DecoderState, memory: Memory
    ) -> tuple[Tensor, DecoderState]:
        layers, states = self.stack(inputs, state.states)
        output = layers[-1]
        if self.settings.attention:
            scores = self.query(output).transpose(0, 1) @ memory.values.transpose(1, 2)
            if self.settings.scaled_attention:
                scores = scores / memory.values.shape[-1] ** 0.5
            weights = scores.masked_fill(memory.padding[:, None], -torch.inf).softmax(-1)
            context = (weights @ memory.values).transpose(0, 1)
            output = self.merge(torch.cat([context, output], dim=-1)).tanh()
        output = self.top_dropout(output)
        return output, DecoderState(state.steps + len(inputs), states, output[-1:])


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
        ids, lengths = _tensors(target, self.encoder.embedding.weight.device)
        embedded = self.embedding_dropout(self.encoder.embedding(ids[:-1]))
        layers, states = self.encoder(embedded, states)
        return _summed_loss(self.head, self.top_dropout(layers[-1]), ids, lengths), states


class EncoderDecoder(nn.Module):
    def __init__(self, shape: Shape, output: Output, vocabulary: int, dropout: Dropout) -> None:
        super().__init__()
        self.encoder = StackedLstm(shape, dropout.between_blocks)
        self.decoder = Decoder(shape, output, vocabulary, dropout)
        self.head = HEADS[output.softmax](self.decoder.stack.shape.width, vocabulary)
        self.embedding_dropout = nn.Dropout(dropout.embedding)

    def forward(
        self, source: Padded, target: Padded, states: None
    ) -> tuple[Tensor, list[State] | None]:
        """As a language model's, but no state goes from one batch to the next."""
        memory, state = self.read(source)
        ids, lengths = _tensors(target, memory.values.device)
        outputs, _ = self.decoder(ids[:-1], state, memory)
        return _summed_loss(self.head, outputs, ids, lengths), None

    def read(self, source: Padded) -> tuple[Memory, DecoderState]:
        ids, lengths = _tensors(source, self.encoder.embedding.weight.device)
        embedded = self.embedding_dropout(self.encoder.embedding(ids))
        layers, _ = self.encoder(embedded, lengths=lengths)
        top = layers[-1]
        # Forward units have read the sentence at its last position, backward ones at its first.
        forward = torch.arange(top.shape[-1], device=top.device) < self.encoder.shape.width
        ends = ((lengths - 1)[:, None] * forward)[None]
        padding = torch.arange(len(ids), device=top.device) >= lengths[:, None]
        state = self.decoder.start([layer.gather(0, ends) for layer in layers[1:]])
        return Memory(top.transpose(0, 1), padding), state


TrainableNetwork = LanguageModel | EncoderDecoder


def new_model(saved: SavedModel, dropout: Dropout) -> TrainableNetwork:
    if saved.objective.decodes:
        return EncoderDecoder(saved.shape, saved.output, len(saved.vocabularies.predicted), dropout)
    return LanguageModel(saved.shape, saved.output, dropout)


def load_network(
    saved: SavedModel, tensors: dict[str, Tensor], prefix: str = ""
) -> TrainableNetwork:
    with seeded(0):
        network = new_model(saved, Dropout())
    try:
        network.load_state_dict({name: tensors[prefix + name] for name in network.state_dict()})
    except (KeyError, RuntimeError):
        raise InputError(
            f"The model's {WEIGHTS} does not match its other files. Copy it again."
        ) from None
    return network.eval()


def _tensors(padded: Padded, device: torch.device) -> list[Tensor]:
    return [torch.from_numpy(array).to(device) for array in padded]


def _summed_loss(head: Head, outputs: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
    real = torch.arange(1, len(ids), device=outputs.device)[:, None] < lengths
    rows = real.flatten().nonzero().flatten()
    return head.summed_loss(outputs.flatten(0, 1).index_select(0, rows), ids[1:][real])
