"""The one protocol through which every kind of model is run, and the public `Encoder`.

`featstore build --help` loads this module, so it imports little.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeGuard, runtime_checkable

from featstore.compute.devices import check_device, device_setting
from featstore.errors import SettingError, require_choice
from featstore.fingerprints import ListFingerprint
from featstore.spec import Spec, flag_of, setting
from featstore.storage.options import DECODER, RESIDUAL, SITES

if TYPE_CHECKING:
    from torch import Tensor

    from encoders.tokens.texts import Tokenize
    from featstore.corpus.sentences import Sentence
    from featstore.results.predictions import Floats
    from featstore.rows import Indices, Vectors
    from featstore.storage.entry_rows import TokenizedText
    from featstore.storage.records import Record
    from featstore.storage.row_table import Corpus
    from featstore.storage.writing.requests import ModelInfo, NumberWords

    Batch = Sequence[Sentence] | Sequence[TokenizedText]

log = logging.getLogger(__name__)

NOT_OURS = "a model that featstore did not train"
TOKEN_ALGORITHM = "pieces-1"
"""Change it when the same model of tokens, words and settings would give other values."""


def _parse_sites(flag: str, given: str | Iterable[str]) -> tuple[str, ...]:
    names = [name.strip() for name in given.split(",")] if isinstance(given, str) else list(given)
    for name in names or [""]:
        require_choice(flag, name, SITES)
    return tuple(dict.fromkeys(names))


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Spec):
    """How a model is found and run. Each adapter refuses the settings that it has no use for.

    `tokenizer`, `revision`, `untrained`, `seed` and `trust_remote_code` have no key: they choose
    files or weights, and the fingerprint has those. Each `site` is an entry of its own.
    """

    site: tuple[str, ...] = setting(
        (RESIDUAL,),
        f"Where in each block to read, one or several: {', '.join(SITES)}.",
        metavar="NAMES",
        shown=RESIDUAL,
        parse=_parse_sites,
    )
    pooling: str | None = setting(
        None,
        "How tokens make a row's vector.",
        choices=("mean", "first", "last", "max"),
        shown="mean, but last for a decoder's texts and spans",
        key="always",
        stored=lambda pooling: pooling or "mean",
    )
    input: str = setting(
        "words",
        "text gives the model each sentence as it was written.",
        choices=("words", "text"),
        key="always",
    )
    context: str = setting(
        "sentence",
        "document carries an LSTM's state from one sentence to the next.",
        choices=("sentence", "document"),
        key="changed",
    )
    window: int | None = setting(
        None, "The most tokens in one pass.", least=1, key="changed", shown="the model's"
    )
    weights: str = setting(
        "float32",
        "The type that a transformer is loaded and run in. The others take half the memory.",
        choices=("float32", "bfloat16", "float16", "saved"),
    )
    precision: str = setting(
        "float32",
        "Of the model's arithmetic. bf16 is faster and coarser.",
        choices=("float32", "bf16"),
        key="changed",
    )
    bos: bool = setting(False, "Begin each sentence with the model's start token.", key="changed")
    language: str | None = setting(
        None, "Of the corpus, for NLLB, mBART and their kin.", key="changed", metavar="CODE"
    )
    tokenizer: Any = setting(None, "Where the model's folder has none.", metavar="MODEL")
    revision: str | None = setting(None, "A branch, tag or commit on the Hub.", metavar="NAME")
    untrained: bool = setting(False, "Random weights, stored as NAME-untrained.")
    seed: int = setting(0, "For --untrained.", least=0)
    trust_remote_code: bool = setting(False, "Run Python code that the model brings.")
    device: str = device_setting(mps=True)
    predicts: bool = setting(False)
    """It is to score its input, and so needs its head."""
    edited: str | None = setting(None)
    """The site of any edits."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.seed and not self.untrained:
            raise SettingError("--seed chooses random weights, so it needs --untrained.")
        if self.decodes and self.site[1:]:
            raise SettingError("The decoder has other rows than the encoder. Build it on its own.")
        if self.weights != "float32":
            self.refuse(f"--weights {self.weights}", "precision")
        check_device(self.device, mps=True)

    @property
    def decodes(self) -> bool:
        return DECODER in self.site

    @property
    def looks_inside(self) -> bool:
        return self.site != (RESIDUAL,) or self.edited not in (None, RESIDUAL)

    @property
    def name_suffix(self) -> str:
        """Random weights never take the trained model's name by default."""
        return "-untrained" * self.untrained + (f"-seed{self.seed}" if self.seed else "")

    @property
    def is_bf16(self) -> bool:
        return self.precision == "bf16"

    def changed_among(self, *names: str) -> dict[str, Any]:
        return {name: value for name, value in self.changed().items() if name in names}

    def refuse(self, model: str, *names: str) -> None:
        """A setting that would do nothing is an error, or its user would believe that it did."""
        for name in self.changed_among(*names):
            raise SettingError(f"{flag_of(name)} does not apply to {model}. Leave it out.")

    def refuse_all_but(self, model: str, *names: str) -> None:
        always = {"site", "trust_remote_code", "device", "predicts", "edited"}
        self.refuse(model, *self.changed().keys() - {*names, *always})

    def require_plain_use(self, model: str) -> None:
        if self.predicts or self.edited:
            raise SettingError(
                f"Surprisal and edits need a transformers model or one of featstore's, not {model}."
            )

    def token_key(self, corpus: Corpus) -> dict[str, object]:
        """Their share of the fingerprint of any model that reads tokens."""
        key = {"encoder": TOKEN_ALGORITHM} | self.key()
        if self.input == "text":
            key["spacing"] = _spacing_fingerprint(corpus, quiet=self.predicts)
        return key


def _spacing_fingerprint(corpus: Corpus, *, quiet: bool) -> str:
    """The words' own fingerprint leaves out how they were written."""
    content, natural = ListFingerprint(), False
    for sentences in corpus.scan():
        content.extend([sentence.written() for sentence in sentences])
        natural = natural or any(each.no_space_after or each.multiwords for each in sentences)
    if not (natural or quiet):
        log.warning(
            "%s has no SpaceAfter=No or multiword token, so its text is its words with spaces "
            "between them.",
            corpus.record.name,
        )
    return content.result()


class HookPoint(NamedTuple):
    layer: int
    site: str = RESIDUAL
    """A model that runs its decoder has that decoder's stream as its residual."""


@dataclass(frozen=True, eq=False)
class Edit:
    """A change to the vectors at one point, made while the model runs."""

    point: HookPoint

    def apply(self, states: Tensor) -> Tensor:
        """A new tensor, of the same type. The units are the last axis."""
        return self._changed(states.float()).to(states.dtype)

    def _changed(self, states: Tensor) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True)
class Capture:
    """What a run keeps. It reaches the hooks as it is, and a run goes no deeper than it needs."""

    points: Sequence[HookPoint]
    edit: Edit | None = None
    """What is captured at its point, and above it, has been edited."""

    @classmethod
    def of(cls, layers: Iterable[int]) -> Capture:
        return cls(list(map(HookPoint, layers)))

    @property
    def layers(self) -> list[int]:
        """Of the residual stream."""
        return [layer for layer, site in self.points if site == RESIDUAL]

    @property
    def depth(self) -> int:
        return max(self.points).layer


class Activations(NamedTuple):
    """Some rows of a run. Its arrays are its own, so it may be held while later ones are made."""

    rows: Indices
    """Which these are, counted from 0 through the whole batch."""
    vectors: Mapping[HookPoint, Vectors]
    """Each has the shape (len(rows), width)."""


class Surprisals(NamedTuple):
    """In nats, for a batch."""

    rows: Floats
    """Without any edit. NaN where a row has no score."""
    totals: Floats
    """(1 + edits, texts): the sum over each text's scored tokens, first without an edit."""
    tokens: Indices
    """How many those are."""


class Site(NamedTuple):
    widths: list[int]
    """Of each layer, from 0 on. 0 where a layer lacks the site, as the embedding does."""
    heads: list[int] | None = None
    """How many each layer has, side by side."""


class TextReader(NamedTuple):
    """How a model takes whole texts."""

    tokenize: Tokenize
    widths: list[int]
    description: Record
    causal: bool = False
    """No token sees those after it."""
    window: int | None = None
    reads_words: bool = False
    """It is run on the tokens' strings, and not on their ids."""
    has_vocabulary: bool = True
    start: int | None = None
    """The token that `--bos` would put first."""


def are_sentences(batch: Batch) -> TypeGuard[Sequence[Sentence]]:
    return not isinstance(batch[0], tuple)


class Model(Protocol):
    """A cached build calls only `fingerprint`, which must not import torch for a saved model."""

    number_words: NumberWords | None = None
    """The vocabulary look-up of a word-level model."""
    scores: Sequence[Record] = ()
    """What `featstore evaluate` has saved with the model."""

    def fingerprint(self, corpus: Corpus) -> dict[str, object]:
        """Everything but the words that decides a value, under names fit for a message."""

    def info(self, corpus: Corpus) -> ModelInfo:
        """It may take a loaded model, so only an entry's first build asks, and keeps it."""

    def text_reader(self, corpus: Corpus) -> TextReader:
        """Instead of `info`, for other rows than words."""

    def sites(self, corpus: Corpus) -> dict[str, Site]:
        """Those that it has beside the residual stream. A decoder's widths need not be known."""
        return {}

    def weight_bytes(self) -> tuple[int, int] | None:
        """What its weights would take when loaded, and what is free for them, if it can tell."""
        return None

    def chat_fingerprint(self) -> str | None:
        """Of the files of its chat template, if files tell."""
        return None

    def load(self, corpus: Corpus) -> None:
        """Before the first `run` on sentences of this corpus."""

    def run(self, batch: Batch, capture: Capture) -> Iterator[Activations]:
        """Every row exactly once, in any order. No row depends on what else is asked for.

        A sentence has a row for each word, and a tokenised text says which rows it has.
        The batch may be of any size: the model cuts it into passes that fit in memory.
        """

    def score(self, batch: Batch, edits: Sequence[Edit] = ()) -> Surprisals:
        """If it was opened to predict. Each edit is made alone, and shares the blocks below it."""
        raise SettingError("This kind of model predicts nothing.")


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
