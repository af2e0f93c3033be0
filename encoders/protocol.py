"""The public way to bring any model to a build."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class Encoder(Protocol):
    """Any object with these three members can be the `model` of `encoders.build`.

    If it is a torch module, or has some as attributes, the build hashes their weights and runs
    them in eval mode without gradients.
    """

    @property
    def widths(self) -> Sequence[int]:
        """The width of each layer, from layer 0 on."""

    @property
    def fingerprint(self) -> Mapping[str, object]:
        """All else that decides a value, as JSON data. While it stays, stored rows are reused."""

    def encode(self, sentences: list[list[str]], layers: list[int]) -> Iterable[Any]:
        """For each sentence of a batch, in order, a list or dict indexed by layer number.

        Each of `layers` is an array or tensor of shape (words, width). No word's vector may
        depend on the other sentences.
        """
