"""Tells the kinds of model in memory apart, and lends each to a build."""

import operator
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import nn

from encoders.config import ModelConfig
from encoders.live.borrowing import borrowed, unwrapped, weights_fingerprint
from encoders.live.custom import CustomProducer, modules_of
from encoders.live.tapped import TappedModel, TappedNetwork
from encoders.pieces.network import Network
from encoders.pieces.producer import PieceProducer
from encoders.pieces.splitter import LookupSplitter, Splitter
from encoders.producer import Producer
from encoders.protocol import Encoder
from featstore.errors import InputError, SettingError
from featstore.fingerprints import fingerprint
from featstore.storage.records import Record

_FOR_SAVED_MODELS = ("revision", "untrained", "precision")
_NOT_ABOUT_VALUES = {"_name_or_path", "transformers_version", "architectures", "dtype", "use_cache"}


@dataclass(frozen=True)
class LiveModel:
    identity: Mapping[str, object]
    description: Record
    open: Callable[[], tuple[Network, Splitter]]
    in_memory: bool = True

    def check_unchanged(self) -> None:
        """The caller waits for the build, so nothing trains the model meanwhile."""


def live_name(given: object) -> str:
    """Never the name that it was loaded under, since its weights may be others by now."""
    return type(unwrapped(given.model if isinstance(given, TappedModel) else given)).__name__


@contextmanager
def live_producer(given: object, config: ModelConfig) -> Iterator[Producer]:
    model: Any = unwrapped(given)
    if isinstance(model, TappedModel):
        config.refuse((*_FOR_SAVED_MODELS, "tokenizer"), "a TappedModel")
        with borrowed(model.model, config.device):
            yield PieceProducer(_tapped(model, config), config)
    elif isinstance(model, Encoder):
        unused = (*_FOR_SAVED_MODELS, "tokenizer", "pooling", "input", "window", "bos", "language")
        config.refuse(unused, "an Encoder, which makes its own rows")
        modules = modules_of(model)
        with borrowed(modules, config.device):
            yield CustomProducer(model, modules)
    elif _is(model, "PreTrainedModel"):
        config.refuse(_FOR_SAVED_MODELS, "a model in memory")
        with borrowed(model, config.device):
            yield PieceProducer(_transformer(model, config), config)
    else:
        raise SettingError(
            f"A {type(model).__name__} cannot be built as it is. Give one folder or name on the "
            "Hub, a transformers model with its tokenizer, a torch module in an "
            "encoders.TappedModel, or an encoders.Encoder (widths, fingerprint and encode)."
        )


def _is(value: object, kind: str) -> bool:
    """Nothing can be of a transformers class before that library is imported."""
    library = sys.modules.get("transformers")
    return library is not None and isinstance(value, getattr(library, kind))


def _transformer(model: Any, config: ModelConfig) -> LiveModel:
    from encoders.huggingface.loading import load_tokenizer
    from encoders.huggingface.network import HiddenStates
    from encoders.huggingface.saved import tokenizer_folder
    from encoders.huggingface.splitter import TokenizerSplitter

    tokenizer = config.tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = load_tokenizer(tokenizer_folder(tokenizer, config), config)
    if not _is(tokenizer, "PreTrainedTokenizerBase"):
        raise SettingError("A transformers model needs its tokenizer: pass tokenizer=.")
    if getattr(model.base_model, "attention_type", None) == "block_sparse":
        raise InputError(
            "A short sentence would switch this BigBird to full attention for good. Call "
            "set_attention_type('original_full') on it or on a copy, or build its saved folder."
        )
    splitter = TokenizerSplitter(tokenizer, config, model.config)
    network = HiddenStates(model, splitter, live_name(model))
    settings = {k: v for k, v in model.config.to_dict().items() if k not in _NOT_ABOUT_VALUES}
    identity = {
        "config": fingerprint(repr(sorted(settings.items()))),
        "weights": weights_fingerprint(network.model),
    }
    description = {"type": model.config.model_type, "class": type(model).__name__}
    return LiveModel(identity, description, lambda: (network, splitter))


def _tapped(tapped: TappedModel, config: ModelConfig) -> LiveModel:
    model = unwrapped(tapped.model)
    assert isinstance(model, nn.Module)
    forward, limit = model, None
    if _is(model, "PreTrainedModel") and tapped.forward is None:
        from encoders.huggingface.network import position_limit, text_side

        side = text_side(model, live_name(model))
        limit = position_limit(side, model.config)
        # Only an encoder can run without a decoder's input. Elsewhere, a head can be tapped too.
        forward = model if side is model.base_model else side
    network = TappedNetwork(tapped.model, tapped.taps, tapped.forward or forward, limit)
    splitter = _splitter(tapped, config)
    description = {"class": type(model).__name__, "taps": list(tapped.taps)}
    identity = {**description, "weights": weights_fingerprint(model)}
    return LiveModel(identity, description, lambda: (network, splitter))


def _splitter(tapped: TappedModel, config: ModelConfig) -> Splitter:
    if _is(tapped.tokenizer, "PreTrainedTokenizerBase"):
        from encoders.huggingface.splitter import TokenizerSplitter

        if len(tapped.before) or len(tapped.after) or tapped.unknown is not None:
            raise SettingError("A Hugging Face tokenizer brings its own before, after and unknown.")
        return TokenizerSplitter(tapped.tokenizer, config, getattr(tapped.model, "config", None))
    config.refuse(("bos", "language"), "a TappedModel that has its own `before`")
    before, after = (list(map(operator.index, ids)) for ids in (tapped.before, tapped.after))
    unknown = None if tapped.unknown is None else operator.index(tapped.unknown)
    return LookupSplitter(tapped.tokenizer, before, after, unknown)
