"""What a model is made of and trained to do. It needs no torch, so a cached build can read it."""

from dataclasses import asdict, dataclass

from featstore.errors import require_choice, require_integer

DIRECTIONS = ("forward", "joint", "apart")
SOFTMAXES = ("adaptive", "full")

BACKWARD = "backward."
"""Begins the tensor names of a bilm's second model."""


@dataclass(frozen=True)
class Shape:
    """The encoder."""

    vocabulary: int
    depth: int
    width: int
    """Of one direction."""
    embedding_width: int
    directions: str = "forward"
    """joint: each block reads both directions of the one below. apart: two separate stacks."""
    residual: bool = False

    def __post_init__(self) -> None:
        for name in ("vocabulary", "depth", "width", "embedding_width"):
            require_integer(name, getattr(self, name), 0 if name == "depth" else 1)
        require_choice("directions", self.directions, DIRECTIONS)

    def record(self) -> dict[str, object]:
        """Without what a plain forward stack has, whose fingerprint must stay as it is."""
        plain = {"embedding_width": self.width, "directions": "forward", "residual": False}
        return {name: value for name, value in asdict(self).items() if value != plain.get(name)}

    @property
    def prefixes(self) -> list[str]:
        """Of each stack's tensor names."""
        return ["", BACKWARD] if self.directions == "apart" else [""]

    @property
    def stack_widths(self) -> list[int]:
        block = self.width * (2 if self.directions == "joint" else 1)
        return [self.embedding_width, *[block] * self.depth]

    @property
    def layer_widths(self) -> list[int]:
        return [width * len(self.prefixes) for width in self.stack_widths]

    def tensors(self) -> dict[str, list[int]]:
        """The shape of each tensor of one stack."""
        shapes = {"embedding.weight": [self.vocabulary, self.embedding_width]}
        gates = 4 * self.width
        for blocks in ("blocks", "backward_blocks")[: 1 + (self.directions == "joint")]:
            for block, inputs in enumerate(self.stack_widths[:-1]):
                for side, width in (("ih", inputs), ("hh", self.width)):
                    shapes[f"{blocks}.{block}.weight_{side}_l0"] = [gates, width]
                    shapes[f"{blocks}.{block}.bias_{side}_l0"] = [gates]
        return shapes


@dataclass(frozen=True)
class Output:
    """What stands on the encoder in training. A build does not use it."""

    softmax: str = "adaptive"
    attention: bool = False
    input_feeding: bool = False
    """The decoder's output at one step is part of its input at the next."""
    aligned: bool = False
    """Step t of the decoder reads the encoder's state of word t, and there is a step per word."""
    scaled_attention: bool = False
    """Its scores are divided by the root of the width, which learns faster under Adam."""
    depth: int | None = None
    width: int | None = None
    """Of the decoder. None is as in the encoder."""

    def __post_init__(self) -> None:
        require_choice("softmax", self.softmax, SOFTMAXES)

    def record(self) -> dict[str, object]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def decoder(self, encoder: Shape, vocabulary: int) -> Shape:
        depth, width = self.depth or encoder.depth, self.width or encoder.stack_widths[-1]
        return Shape(vocabulary, depth, width, encoder.embedding_width, residual=encoder.residual)


@dataclass(frozen=True)
class Objective:
    name: str
    decodes: bool = False
    """It is an encoder-decoder."""
    parallel: bool = False
    """Its targets come from another file or column, and have a vocabulary of their own."""
    tags: bool = False
    """Its targets are a tag per word."""
    next_sentence: bool = False
    twice: bool = False
    """A forward and a backward model are trained apart."""
    embeddings_only: bool = False


OBJECTIVES = {
    objective.name: objective
    for objective in (
        Objective("lm"),
        Objective("bilm", twice=True),
        Objective("translation", decodes=True, parallel=True),
        Objective("autoencoder", decodes=True),
        Objective("skipthought", decodes=True, next_sentence=True),
        Objective("word2tag", decodes=True, parallel=True, tags=True),
        Objective("skipgram", embeddings_only=True),
    )
}
