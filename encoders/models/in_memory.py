"""Models that the caller has in memory, and gets back as they were.

A build leaves no trace on them or on any random state, so that it fits inside a training loop.
"""

import hashlib
import operator
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from encoders.models.custom import CustomModel, modules_of
from encoders.models.folders import is_saved, locate
from encoders.models.protocol import NOT_OURS, Encoder, Model, ModelOptions
from encoders.models.tapped import TappedModel, TappedNetwork
from encoders.models.token_model import TokenModel
from encoders.tokens.alignment import LookupTokenizer, Tokenizer
from featstore.compute.devices import resolve_device
from featstore.errors import InputError, SettingError
from featstore.fingerprints import ID_LENGTH, ListFingerprint, canonical, fingerprint
from featstore.storage.row_table import Corpus

_FOR_SAVED_MODELS = ("revision", "untrained", "precision", "weights")
_NOT_ABOUT_VALUES = {"_name_or_path", "transformers_version", "architectures", "dtype", "use_cache"}
_CAPTURING = "_output_capturing_hooks_installed"


def class_name(given: object) -> str:
    """Never the name that it was loaded under, since its weights may be others by now."""
    return type(_unwrapped(given.model if isinstance(given, TappedModel) else given)).__name__


@contextmanager
def open_in_memory(given: object, options: ModelOptions) -> Iterator[Model]:
    options.refuse(NOT_OURS, "context")
    model: Any = _unwrapped(given)
    if isinstance(model, TappedModel):
        options.require_plain_use("a TappedModel")
        options.refuse("a TappedModel", *_FOR_SAVED_MODELS, "tokenizer")
        with _borrowed(model.model, options.device):
            yield _tapped(model, options)
    elif isinstance(model, Encoder):
        options.require_plain_use("an Encoder")
        options.refuse_all_but("an Encoder, which makes its own rows")
        modules = modules_of(model)
        with _borrowed(modules, options.device):
            yield CustomModel(model, _weights_fingerprint(modules))
    elif _is(model, "PreTrainedModel"):
        options.refuse("a model in memory", *_FOR_SAVED_MODELS)
        with _borrowed(model, options.device):
            yield _transformer(model, options)
    else:
        raise SettingError(
            f"A {type(model).__name__} cannot be built as it is. Give one folder or name on the "
            "Hub, a transformers model with its tokenizer, a torch module in an "
            "encoders.TappedModel, or an encoders.Encoder (widths, fingerprint and encode)."
        )


class InMemoryModel(TokenModel, Model):
    """No files vouch for its tokenizer or its code, so the fingerprint has what they give."""

    identity: dict[str, object]
    """The network's share of the fingerprint."""

    def fingerprint(self, corpus: Corpus) -> dict[str, object]:
        made_from = self.identity | self._options.token_key(corpus)
        self.load(corpus)
        tokens = ListFingerprint()
        tokens.extend([list(self._tokenizer.before), list(self._tokenizer.after)])
        for _, aligned in self._scan(corpus):
            tokens.extend([aligned.ids, aligned.starts, aligned.stops])
        return made_from | {
            "window": self._window,
            "tokenizer": tokens.result(),
            "outputs": fingerprint(self._behaviour.signature),
        }


def _is(value: object, kind: str) -> bool:
    """Nothing can be of a transformers class before that optional library is imported."""
    library = sys.modules.get("transformers")
    return library is not None and isinstance(value, getattr(library, kind))


def _transformer(model: Any, options: ModelOptions) -> Model:
    from encoders.models.huggingface_tokenizer import HuggingFaceTokenizer
    from encoders.models.language import network_kind
    from encoders.models.loading import load_tokenizer

    given = options.tokenizer
    if is_saved(given):
        given = load_tokenizer(locate(given), options)
    if not _is(given, "PreTrainedTokenizerBase"):
        raise SettingError("A transformers model needs its tokenizer: pass tokenizer=.")
    if getattr(model.base_model, "attention_type", None) == "block_sparse":
        raise InputError(
            "A short sentence would switch this BigBird to full attention for good. Call "
            "set_attention_type('original_full') on it or on a copy, or build its saved folder."
        )
    tokenizer = HuggingFaceTokenizer(given, options, model.config)
    network = network_kind(model, options)(model, tokenizer, class_name(model))
    settings = {k: v for k, v in model.config.to_dict().items() if k not in _NOT_ABOUT_VALUES}
    description = {"type": model.config.model_type, "class": class_name(model)}
    adapter = InMemoryModel(network, tokenizer, options, description)
    adapter.identity = {
        "config": fingerprint(repr(sorted(settings.items()))),
        "weights": _weights_fingerprint(network.body),
    }
    if options.predicts:
        adapter.identity["head"] = _weights_fingerprint(model)
    return adapter


def _tapped(tapped: TappedModel, options: ModelOptions) -> Model:
    model = _unwrapped(tapped.model)
    forward, limit = tapped.forward or model, None
    if is_plain := _is(model, "PreTrainedModel") and tapped.forward is None:
        from encoders.models.huggingface import position_limit, text_side

        side = text_side(model, class_name(model))
        limit = position_limit(side, model.config)
        # Only an encoder can run without a decoder's input. Elsewhere, a head can be tapped too.
        forward = model if side is model.base_model else side
    network = TappedNetwork(tapped, model, forward, limit, takes_types=is_plain)
    description: dict[str, object] = {"class": class_name(model), "taps": list(tapped.taps)}
    adapter = InMemoryModel(network, _tokenizer_of(tapped, options), options, description)
    adapter.identity = description | {"weights": _weights_fingerprint(model)}
    return adapter


def _tokenizer_of(tapped: TappedModel, options: ModelOptions) -> Tokenizer:
    if _is(tapped.tokenizer, "PreTrainedTokenizerBase"):
        from encoders.models.huggingface_tokenizer import HuggingFaceTokenizer

        if len(tapped.before) or len(tapped.after) or tapped.unknown is not None:
            raise SettingError("A Hugging Face tokenizer brings its own before, after and unknown.")
        config = getattr(tapped.model, "config", None)
        return HuggingFaceTokenizer(tapped.tokenizer, options, config)
    options.refuse("a TappedModel that has its own `before`", "bos", "language")
    before, after = (list(map(operator.index, ids)) for ids in (tapped.before, tapped.after))
    unknown = None if tapped.unknown is None else operator.index(tapped.unknown)
    return LookupTokenizer(tapped.tokenizer, before, after, unknown)


@contextmanager
def _borrowed(module: nn.Module, device: str) -> Iterator[None]:
    """In eval mode on `device`, where auto means where it is. Then all is put back."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
        stack.enter_context(torch.random.fork_rng(devices=gpus))
        stack.callback(_restore_modes, {each: each.training for each in module.modules()})
        for each in module.modules():
            stack.callback(
                _drop_capturing, each, set(each._forward_hooks), _CAPTURING in vars(each)
            )
            # Accelerate turns autocast on inside forward.
            if {"forward", "_original_forward"} <= vars(each).keys():
                stack.callback(setattr, each, "forward", each.forward)
                vars(each)["forward"] = each._original_forward
        tensors = chain(module.parameters(), module.buffers())
        if device != "auto" and (homes := {tensor.device for tensor in tensors}):
            if len(homes) > 1:
                raise SettingError("The model lies on several devices. Leave device at 'auto'.")
            target = resolve_device(device, torch.cuda.device_count())
            stack.callback(module.to, homes.pop())
            module.to(target)
        module.eval()
        yield


def _restore_modes(modes: dict[nn.Module, bool]) -> None:
    """Parents come first. Through train(), since some modules do more there than set a flag."""
    for module, training in modes.items():
        if module.training != training:
            module.train(training)


def _drop_capturing(module: nn.Module, hooks: set[int], was_capturing: bool) -> None:
    """transformers leaves hooks behind when asked for hidden states, and they do not pickle."""
    for key in module._forward_hooks.keys() - hooks:
        if module._forward_hooks[key].__module__.startswith("transformers."):
            del module._forward_hooks[key]
    if not was_capturing:
        vars(module).pop(_CAPTURING, None)


def _unwrapped(model: object) -> Any:
    """What torch.compile, data parallelism or PEFT has wrapped."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    if isinstance(model, nn.Module) and "_orig_mod" in model._modules:
        return _unwrapped(model._orig_mod)
    if type(model).__module__.startswith("peft.") and hasattr(model, "get_base_model"):
        if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
            raise InputError(
                "This PEFT model puts a learnt prompt before each sentence, which a build would "
                "leave out. Write an encoders.Encoder that skips the prompt's positions."
            )
        return _unwrapped(model.get_base_model())
    return model


def _weights_fingerprint(module: nn.Module) -> str:
    content = hashlib.sha256()
    for name, tensor in _flattened("", module.state_dict()):
        if tensor.is_meta or nn.parameter.is_lazy(tensor):
            raise InputError(f"The model's {name[1:]} has no values yet. Load its weights first.")
        values = tensor.detach().cpu()
        values = values.dequantize() if values.is_quantized else values.to_dense()
        content.update(canonical([name, str(values.dtype), values.shape]))
        content.update(values.contiguous().flatten().view(torch.uint8).numpy().data)
    return content.hexdigest()[:ID_LENGTH]


def _flattened(name: str, value: object) -> Iterator[tuple[str, Tensor]]:
    """Quantised layers keep their tensors in tuples."""
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, Mapping | tuple | list):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flattened(f"{name}.{key}", each)
