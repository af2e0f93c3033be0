"""The settings of a build, a training and an evaluation. `--help` loads it, so it is light."""

import logging
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from encoders.models.lstm.shape import OBJECTIVES, SOFTMAXES, Objective, Output, Shape
from encoders.models.protocol import ModelOptions
from featstore.compute.devices import check_device, device_setting
from featstore.corpus.options import CorpusSpec, ReadOptions, TextOptions
from featstore.errors import SettingError, listed
from featstore.spec import Spec, flag_of, plain_scalar, setting
from featstore.storage.options import ROW_KINDS, SITES, WORD, WriteOptions, require_name
from featstore.wording import LayerChoice, parse_layers

log = logging.getLogger(__name__)

DEFAULT_RECIPE = "default"

_OF_DECODERS = (
    *("bidirectional", "decoder_depth", "decoder_width", "attention", "input_feeding"),
    "max_length",
)
_OF_LSTMS = (
    *("depth", "residual", "softmax", "init", "batch_size", "optimizer", "schedule"),
    *("min_learning_rate", "validate_every", "keep", "dropout", "precision"),
)
_SKIPGRAM_RATE = 0.025
_PLATEAU_EPOCHS = 100


@dataclass(frozen=True, kw_only=True)
class RowOptions(Spec):
    """What a stored vector stands for."""

    rows: str | None = setting(
        None,
        "What gets a vector.",
        choices=ROW_KINDS,
        shown="word; text for pairs, chats and templates; span with --span",
        key="always",
    )
    texts: TextOptions = field(default_factory=TextOptions)
    role: str | None = setting(
        None, "Only this role's tokens, such as assistant.", key="changed", metavar="NAME"
    )
    keep: str | None = setting(
        None,
        "These tokens of a text that is longer than the window.",
        choices=("first", "last"),
        shown="refuse it",
        key="changed",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [*self.texts.changed(), *self.changed().keys() - {"rows"}]
        if self.rows is None and given:
            object.__setattr__(self, "rows", "span" if self.texts.span else "text")
        if self.rows == WORD and given:
            raise SettingError(f"{flag_of(given[0])} needs --rows text, token or span.")
        if self.rows == "span" and not self.texts.span:
            raise SettingError("--rows span needs --span, with the column that has the spans.")
        if self.rows == "text" and self.texts.span:
            raise SettingError("--span needs --rows span, or --rows token to label its tokens.")
        if self.role is not None and (self.rows == "span" or not self.texts.chat):
            raise SettingError("--role is for --chat, with --rows text or token.")


def _parse_scales(flag: str, given: Any) -> tuple[float, ...]:
    items = given.split(",") if isinstance(given, str) else given
    with suppress(ValueError, TypeError):
        scales = [float(each) + 0 for each in (items if isinstance(items, Iterable) else [items])]
        if scales and all(map(math.isfinite, scales)):
            return tuple(dict.fromkeys(scales))
    raise SettingError(f"Cannot read {given!r} as {flag}. Write it as 4 or -4,4.")


@dataclass(frozen=True, kw_only=True)
class EditSpec(Spec):
    """A change to a model while it runs, and the stored rows that it is fitted on."""

    erase: str | None = setting(None, "Remove what is linear in this label.", metavar="TASK")
    steer: str | None = setting(None, "Add the direction of this stored probe.", metavar="ID")
    scale: tuple[float, ...] = setting(
        (), "How far, in spreads of the layer, as in -4,4.", metavar="NUMBERS", parse=_parse_scales
    )
    toward: str | None = setting(
        None, "The class or number to steer for.", metavar="NAME", shown="the second of two"
    )
    ablate: Any = setting(
        None,
        "Set these to their mean: units, heads at that site, or the id of a ranking.",
        metavar="UNITS",
    )
    top: int | None = setting(None, "So many of that ranking's units.", least=1, shown="10")
    fit_corpus: str | None = setting(
        None, "The stored corpus to fit on.", metavar="NAME", shown="this one, or the only one"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.changed()
        if len(kinds := given.keys() & {"erase", "steer", "ablate"}) != bool(given):
            raise SettingError("Give one of --erase, --steer and --ablate.")
        if self.steer is not None and not self.scale:
            raise SettingError("--steer needs --scale, as in --scale -4,4.")
        for name, kind in {"scale": "steer", "toward": "steer", "top": "ablate"}.items():
            if name in given and kind not in kinds:
                raise SettingError(f"{flag_of(name)} is for --{kind}. Leave it out.")


@dataclass(frozen=True, kw_only=True)
class BuildSpec(Spec):
    """Its settings and those of the specs within it are the flags of `featstore build`."""

    model: Any = setting(
        None,
        "A name on the Hugging Face Hub, or a folder saved by transformers or featstore train. "
        "Repeat it, or give a pattern such as 'run/checkpoint-*', for several.  [required]",
        metavar="MODEL",
        multiple=True,
    )
    """One model, which may be in memory. The command makes a spec for each that it is given."""
    corpus: CorpusSpec = field(default_factory=CorpusSpec)
    layers: LayerChoice = setting(
        None, "4, 0-4 or 0,2; 0 is the embedding.", flags=["--layers", "--layer"], shown="all"
    )
    row_settings: RowOptions = field(default_factory=RowOptions)
    running: ModelOptions = field(default_factory=ModelOptions)
    source: Any = setting(
        None, "For --site decoder: what the encoder reads, a line for each text.", metavar="FILE"
    )
    editing: EditSpec = field(default_factory=EditSpec)
    edit_layer: int | None = setting(
        None, "Where to edit.", least=0, shown="that of the probe or ranking"
    )
    edit_site: str | None = setting(
        None, "Likewise.", choices=SITES, metavar="NAME", shown="that, else residual"
    )
    model_name: str | None = setting(
        None,
        "{name} in it stands for the default.",
        shown="the last part of --model",
        metavar="NAME",
    )
    writing: WriteOptions = field(default_factory=WriteOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "layers", parse_layers(self.layers))
        if self.model_name is not None:
            require_name("model", self.model_name)
        rows, is_edited = self.row_settings, bool(self.editing.changed())
        if not is_edited and (self.edit_layer is not None or self.edit_site):
            raise SettingError("--edit-layer and --edit-site need --erase, --steer or --ablate.")
        if self.editing.scale[1:] or (is_edited and self.running.decodes):
            raise SettingError("A build takes one --scale, and no edit with --site decoder.")
        if self.source is not None and not self.running.decodes:
            raise SettingError("--source is for --site decoder. Leave it out.")
        if self.running.decodes:
            self.running.refuse("--site decoder", "bos")
            if rows.rows == WORD or rows.keep:
                raise SettingError(
                    "--site decoder takes whole texts, as --rows token, text or span."
                )
            object.__setattr__(self, "row_settings", replace(rows, rows=rows.rows or "token"))

    @property
    def depth(self) -> int | None:
        """The highest layer that is asked for. None is the model's last."""
        return max(layers) if (layers := parse_layers(self.layers)) else None


def _default(spec: "TrainSpec") -> "TrainSpec":
    return replace(spec, depth=2, width=256, batch_size=0) if spec.kind.decodes else spec


def _toolkit_defaults(spec: "TrainSpec") -> "TrainSpec":
    """The papers trained with seq2seq-attn and OpenNMT-py, whose defaults these are."""
    return replace(
        spec,
        optimizer="sgd",
        schedule="halving",
        keep="best",
        init="uniform",
        softmax="full",
        input_feeding=True,
        batch_size=64,
        dropout=0.3,
        max_length=50,
    )


def _belinkov2017(spec: "TrainSpec") -> "TrainSpec":
    epochs = spec.epochs if spec.kind.embeddings_only else 20
    return replace(_toolkit_defaults(spec), depth=4, width=500, epochs=epochs)


def _zhang2018(spec: "TrainSpec") -> "TrainSpec":
    if spec.kind.embeddings_only:
        return replace(spec, truecase=True)
    return replace(
        _toolkit_defaults(spec),
        depth=2,
        width=1000 if spec.objective == "lm" else 500,
        embedding_width=500,
        bidirectional=True,
        truecase=True,
        epochs=100,
        min_learning_rate=0.5**15,
        validate_every=5_000_000,
    )


RECIPES: dict[str, Callable[["TrainSpec"], "TrainSpec"]] = {
    DEFAULT_RECIPE: _default,
    "belinkov2017": _belinkov2017,
    "zhang2018": _zhang2018,
}
"""docs/reference/lstm.md marks the values that the papers leave open."""

_saved = partial(setting, key="always")
"""A setting that is saved with the model, and is part of its identity.

A new one too is saved always: older models, which lack it, count as having its default.
"""


@dataclass(frozen=True, kw_only=True)
class TrainSpec(Spec):
    """A saved model that lacks one of these settings was trained with the default given here."""

    objective: str = _saved(
        "lm", f"{', '.join(OBJECTIVES)}.", choices=list(OBJECTIVES), metavar="NAME"
    )
    recipe: str = _saved(
        DEFAULT_RECIPE,
        f"{', '.join(RECIPES)}. Any flag overrides it.",
        choices=list(RECIPES),
        metavar="NAME",
        show_default=False,
    )

    depth: int = _saved(4, "LSTM layers.", least=1, shown="4, with a decoder 2")
    width: int = _saved(
        500, "Units in each layer and direction.", least=1, shown="500, with a decoder 256"
    )
    embedding_width: int | None = _saved(None, "Units in layer 0.", least=1, shown="--width")
    bidirectional: bool = _saved(
        False, "An encoder that also reads backward.", flags=["--bidirectional/--no-bidirectional"]
    )
    residual: bool = _saved(
        False,
        "From the second LSTM on, add its input to its output.",
        flags=["--residual/--no-residual"],
    )
    decoder_depth: int | None = _saved(None, "The decoder's LSTM layers.", least=1, shown="--depth")
    decoder_width: int | None = _saved(
        None, "Units in each of them.", least=1, shown="as in a layer of the encoder"
    )
    attention: bool = _saved(True, "In the decoder.", flags=["--attention/--no-attention"])
    input_feeding: bool = _saved(
        False,
        "Feed the attention's output to the next step.",
        flags=["--input-feeding/--no-input-feeding"],
    )
    softmax: str = _saved("adaptive", "adaptive is faster.", choices=SOFTMAXES)
    init: str = _saved("scaled", "uniform is in ±0.1.", choices=("scaled", "uniform"))

    reading: ReadOptions = field(default_factory=ReadOptions)
    vocab_size: int = _saved(50_000, "The most words to keep on each side.", least=3)
    """Counting the unknown word and the sentence boundary."""
    tokenize: str = _saved(
        "auto",
        "none is for tokenised text; auto looks at the text.",
        choices=("auto", "moses", "none"),
    )
    truecase: bool | None = _saved(
        None,
        "Learn each word's usual case.",
        flags=["--truecase/--no-truecase"],
        shown="with Moses",
    )
    source_language: str | None = _saved(None, "For Moses.", shown="de for train.de, else en")
    target_language: str | None = _saved(None, "For Moses and BLEU.", shown="likewise")
    task: str | None = _saved(
        None, "word2tag's labels.", shown="upos, or the only ones", metavar="NAME"
    )
    cut_lines: bool = _saved(
        True,
        "Cut tokenised paragraphs into sentences.",
        flags=["--cut-lines/--no-cut-lines"],
        shown="cut",
    )
    sentences: int | None = _saved(None, "Train on a seeded sample of this many.", least=1)
    first: int | None = _saved(None, "Train on this many from the start.", least=1)
    max_length: int = _saved(100, "An encoder-decoder leaves out longer sentences.", least=1)

    epochs: int = _saved(5, "0 saves the model untrained.", least=0, shown="5, with plateau 100")
    batch_size: int = _saved(
        32,
        "Sentences, or an lm's streams; 0 goes by the text.",
        least=0,
        shown="32, with a decoder 0",
    )
    optimizer: str = _saved("adam", "How the weights are moved.", choices=("adam", "sgd"))
    learning_rate: float | None = _saved(
        None, "At its peak.", shown="1 / width, at most 0.01; for sgd 1"
    )
    schedule: str = _saved(
        "linear",
        "plateau trains until the dev loss stops falling; halving is the papers' rule.",
        choices=("linear", "plateau", "halving"),
    )
    min_learning_rate: float = _saved(0.0, "halving stops here.")
    validate_every: int | None = _saved(
        None, "Sentences between validations.", least=1, shown="an epoch"
    )
    keep: str = _saved(
        "last", "The last weights, or those with the best dev loss.", choices=("last", "best")
    )
    dropout: float = _saved(0.1, "The share of units dropped.")
    precision: str = _saved(
        "auto", "auto multiplies in 16 bits where the hardware can.", choices=("auto", "float32")
    )
    seed: int = _saved(0, "For weights, order and sample.", least=0)
    keep_checkpoints: bool = _saved(False, "Save each epoch as --out/checkpoint-N.")

    overwrite: bool = setting(False, "Replace another model in --out.")
    device: str = device_setting()

    @classmethod
    def resolve(cls, objective: str, recipe: str, **settings: Any) -> "TrainSpec":
        """The recipe's values, with those of `settings` that are not None over them."""
        plain = cls(objective=objective, recipe=recipe)
        given = {name: plain_scalar(v) for name, v in settings.items() if v is not None}
        unused = _unused_by(plain.kind)
        _point_out_unused(plain.kind, {name: given.pop(name) for name in unused if name in given})
        if given.get("input_feeding") and not given.get("attention", True):
            raise SettingError("--input-feeding feeds attention back, so it needs attention.")
        limit: dict[str, Any] = (
            {"epochs": _PLATEAU_EPOCHS} if given.get("schedule") == "plateau" else {}
        )
        values = RECIPES[recipe](plain).changed() | limit | given
        return cls(**{name: value for name, value in values.items() if name not in unused})

    def __post_init__(self) -> None:
        super().__post_init__()
        check_device(self.device)
        if self.learning_rate is not None and not 0 < self.learning_rate < math.inf:
            raise SettingError(f"learning_rate must be above 0, not {self.learning_rate}.")
        if not 0 <= self.min_learning_rate < self.peak_learning_rate:
            raise SettingError(
                f"min_learning_rate must be at least 0 and below the learning rate, "
                f"{self.peak_learning_rate:g}, not {self.min_learning_rate:g}."
            )
        if not 0 <= self.dropout < 1:
            raise SettingError(f"dropout must be at least 0 and below 1, not {self.dropout}.")
        for language in filter(None, [self.source_language, self.target_language]):
            if not re.fullmatch(r"[a-z]{2,3}", language):
                raise SettingError(f"A language is a code such as de, not {language!r}.")
        if (self.decoder_depth or 0) > self.depth:
            raise SettingError(
                f"--decoder-depth is at most --depth, {self.depth}: each of the decoder's layers "
                "starts from one of the encoder's."
            )
        if self.sentences and self.first:
            raise SettingError("Give --sentences for a sample or --first, but not both.")

    @property
    def kind(self) -> Objective:
        return OBJECTIVES[self.objective]

    @property
    def peak_learning_rate(self) -> float:
        if self.learning_rate:
            return self.learning_rate
        if self.kind.embeddings_only:
            return _SKIPGRAM_RATE
        # Adam moves every weight by about this much, so wider layers need less.
        widest = self.width * (1 + self.bidirectional)
        return 1.0 if self.optimizer == "sgd" else min(0.01, 1 / widest)

    @property
    def needs_dev(self) -> bool:
        validates = self.keep == "best" or self.schedule != "linear" or self.validate_every
        return bool(self.epochs and validates)

    def shape(self, vocabulary: int) -> Shape:
        embedding = self.embedding_width or self.width
        if self.kind.embeddings_only:
            return Shape(vocabulary, 0, embedding, embedding)
        directions = "apart" if self.kind.twice else "joint" if self.bidirectional else "forward"
        return Shape(vocabulary, self.depth, self.width, embedding, directions, self.residual)

    @property
    def output(self) -> Output:
        attention = self.kind.decodes and self.attention
        feeds, scaled = attention and self.input_feeding, attention and self.init == "scaled"
        size = self.decoder_depth, self.decoder_width
        return Output(self.softmax, attention, feeds, self.kind.tags, scaled, *size)

    def record(self) -> dict[str, Any]:
        """As a model saves it: the settings that have a value and a meaning for this objective."""
        values = self.key() | {"learning_rate": self.peak_learning_rate}
        unused = _unused_by(self.kind)
        return _as_saved({n: v for n, v in values.items() if v is not None and n not in unused})

    @classmethod
    def saved_defaults(cls) -> dict[str, Any]:
        """What a record means by each setting that it lacks."""
        return _as_saved(cls().key())


def _as_saved(settings: Mapping[str, Any]) -> dict[str, Any]:
    # A saved model's own `sentences` counts those that were drawn, long pairs too.
    return {"sample" if name == "sentences" else name: value for name, value in settings.items()}


def _unused_by(objective: Objective) -> list[str]:
    return [
        *(() if objective.decodes else _OF_DECODERS),
        *(_OF_LSTMS if objective.embeddings_only else ()),
        *(() if objective.tags else ("task",)),
        *(("cut_lines",) if objective.parallel else ()),
        *(() if objective.parallel and not objective.tags else ("target_language",)),
    ]


def _point_out_unused(objective: Objective, given: Mapping[str, Any]) -> None:
    """Mostly a note and no error, so that one set of flags can serve a sweep over objectives."""
    if objective.name == "lm" and given.get("bidirectional"):
        raise SettingError("An lm reads forward only. For both directions, give --objective bilm.")
    true_anyway = {"bidirectional": objective.twice}
    flags = [flag_of(name) for name, v in given.items() if v is not true_anyway.get(name, False)]
    if flags:
        log.warning("Left out, as %s has no use for them: %s.", objective.name, listed(flags))


@dataclass(frozen=True, kw_only=True)
class EvaluateSpec(Spec):
    reading: ReadOptions = field(default_factory=ReadOptions)
    task: str | None = setting(None, "word2tag's labels.", shown="as in training", metavar="NAME")
    beam: int = setting(5, "1 is greedy search.", least=1)
    name: str | None = setting(
        None, "For the scores.", shown="the file's, with its folder", metavar="NAME"
    )
    model_name: str | None = setting(None, "Of word2tag's entry, as in build.", metavar="NAME")
    corpus_name: str | None = setting(None, "Of word2tag's entry, as in build.", metavar="NAME")
    overwrite: bool = setting(False, "Replace another --output, or word2tag entry.")
    device: str = device_setting()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_device(self.device)
