"""What the page shows of probes. featstore cannot import them, so the command hands these in."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from featstore.storage.layout import Layout


class Chart(NamedTuple):
    section: str
    title: str
    note: str
    file: str
    """Among the report's files."""


class Report(NamedTuple):
    files: Mapping[str, bytes]
    """index.html, and all that it links to."""
    charts: Sequence[Chart]


class Tagging(NamedTuple):
    """Results that answer one question about the same test words, each from other layers."""

    model: str
    corpus: str
    title: str
    results: Mapping[str, tuple[str, float]]
    """By the name of its layers, each one's id and test accuracy."""


class Views(Protocol):
    def taggings(self, layout: Layout) -> Sequence[Tagging]: ...

    def report(self, layout: Layout, corpus: str) -> Report:
        """Of every model on a corpus. Without results, it has no files."""
