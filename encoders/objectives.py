"""What a model can be trained to do."""

from dataclasses import dataclass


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
