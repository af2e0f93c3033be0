"""Loads a saved transformer safely: only the blocks that are needed, and a head only if it is."""

import logging
import os
import pickle
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import wraps
from typing import Any
from unittest.mock import patch

import torch
import transformers
from torch import nn

from encoders.models.folders import CHAT_TEMPLATE, CODE, Folder, ModelFolders
from encoders.models.hooks import Call
from encoders.models.huggingface import HiddenStates, block_lists, has_decoder
from encoders.models.huggingface_tokenizer import HuggingFaceTokenizer, added_tokens
from encoders.models.language import class_with_head, network_kind
from encoders.models.network import run_padded
from encoders.models.placement import Needs, place
from encoders.models.protocol import ModelOptions
from encoders.models.token_model import TokenModel
from featstore.compute.devices import is_out_of_memory
from featstore.compute.runtime import exact_inference, seeded
from featstore.errors import FeatstoreError, InputError, listed, require_extra

log = logging.getLogger(__name__)


class Skeleton:
    """A model as its config describes it. It has no weights, so it takes no memory."""

    def __init__(self, folder: Folder, options: ModelOptions) -> None:
        self._folder, self._options = folder, options
        self._trust = {"trust_remote_code": options.trust_remote_code}
        with _loading(folder), seeded(0), torch.device("meta"):
            settings = self._settings()
            self._auto = _auto_class(settings, options.trust_remote_code)
            if options.predicts:
                self._auto = class_with_head(settings, folder.label)
            self._model = model = self._auto.from_config(settings, **self._trust)
        self._quantisation = getattr(settings, "quantization_config", None)
        self.kind = network_kind(model, options)
        self._main = self._main_list(self.kind.side_of(model, folder.label))
        is_unused = has_decoder(model) and not options.decodes
        self._unused = is_unused and self._main_list(model.base_model.get_decoder())

    def _settings(self) -> Any:
        path = self._folder.path
        settings = transformers.AutoConfig.from_pretrained(
            path, local_files_only=True, **self._trust
        )
        # A config can name a kernel to download and run, or another file of weights.
        settings._attn_implementation = settings._experts_implementation = None
        vars(settings).pop("transformers_weights", None)
        return settings

    def _main_list(self, side: nn.Module) -> str | None:
        """The name of its blocks, if some of them can be left out."""
        blocks = next(iter(block_lists(side).values()), None)
        name = next((name for name, each in self._model.named_modules() if each is blocks), None)
        tied = str(getattr(self._model, "all_tied_weights_keys", ""))
        # A seed's weights depend on all that was drawn before them.
        return None if self._options.untrained or f"{name}." in tied else name

    def stand_ins(self, depth: int | None) -> list[int]:
        """For each block that is left out, a loaded one of its shape, for the trial to run."""
        if depth is None or not self._main:
            return []
        shapes = [
            [type(block), *((name, each.shape) for name, each in block.named_parameters())]
            for block in self._model.get_submodule(self._main)
        ]
        firsts = [shapes.index(each) for each in shapes]
        return firsts[max(depth, max(firsts) + 1) :]

    def _lengths(self, depth: int | None) -> dict[str, int]:
        """Of the lists of blocks that are cut short."""
        lengths = {self._unused: 0} if self._unused else {}
        if self._main and (left_out := len(self.stand_ins(depth))):
            lengths[self._main] = len(self._model.get_submodule(self._main)) - left_out
        return lengths

    def needs(self, depth: int | None) -> Needs:
        def count(module: nn.Module) -> int:
            return sum(each.numel() for each in module.parameters())

        cut = (self._model.get_submodule(name)[n:] for name, n in self._lengths(depth).items())
        weights = count(self._model) - sum(map(count, cut))
        if not (settings := self._quantisation):
            return Needs(weights, 0)
        # Roughly: formats differ in what they leave out, and in their tables.
        tables = sum(count(m) for m in self._model.modules() if isinstance(m, nn.Embedding))
        bits = settings.get("bits") or (4 if "4" in f"{settings.get('quant_method')}" else 8)
        return Needs(
            tables, (weights - tables) * (4 if settings.get("load_in_4bit") else bits) // 8
        )

    def load(self, depth: int | None, *, with_weights: bool) -> tuple[Any, list[str]]:
        """Also the names of the weights that its files lack. `stand_in` must follow."""
        options, folder = self._options, self._folder
        devices = place(self.needs(depth), self.needs(1), options, folder.label)
        dtype = getattr(torch, options.weights)
        cut = _cut(type(self._model), self._lengths(depth))
        with _loading(folder), seeded(options.seed), cut, ExitStack() as stack:
            if options.untrained:
                model = self._auto.from_config(self._settings(), dtype=torch.float32, **self._trust)
                return model.to("cuda" if devices == "auto" else devices, dtype), []
            if not with_weights:
                vars(settings := self._settings()).pop("quantization_config", None)
                given = {"config": settings, "state_dict": {}, "dtype": dtype}
                return type(self._model).from_pretrained(None, **given), []
            if devices != "cpu":
                require_extra("accelerate", "hf", f"Loading onto --device {options.device}")
            is_copied = devices != "cpu" or (self._settings().dtype or torch.float32) != dtype
            stack.enter_context(_unmapped() if is_copied else nullcontext())
            model, report = self._auto.from_pretrained(
                folder.path,
                config=self._settings(),
                dtype=dtype,
                device_map=None if devices == "cpu" and not self._quantisation else devices,
                local_files_only=True,
                use_safetensors="safetensors" in folder.weight_files()[0].name,
                weights_only=True,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                **self._trust,
            )
        missing = (name for name in report["missing_keys"] if not _is_computed(name, model))
        return model, sorted({*missing, *(name for name, *_ in report["mismatched_keys"])})

    def stand_in(self, model: nn.Module, depth: int | None) -> list[Call]:
        """Gives the model its whole length again. Returns the calls up to the first stand-in."""
        if not (numbers := self.stand_ins(depth)):
            return []
        blocks: Any = model.get_submodule(str(self._main))
        calls = [*(Call(block, 1) for block in blocks), Call(blocks[numbers[0]], 2)]
        blocks.extend([blocks[number] for number in numbers])
        return calls


@contextmanager
def _cut(kind: Any, lengths: Mapping[str, int]) -> Iterator[None]:
    """Before any weights are read. A shorter config could change what the first blocks compute."""
    whole = kind.__init__

    @wraps(whole)
    def shortened(model: Any, *args: Any, **kwargs: Any) -> None:
        whole(model, *args, **kwargs)
        for name, length in lengths.items():
            del model.get_submodule(name)[length:]

    with patch.object(kind, "__init__", shortened):
        yield


def _unmapped() -> AbstractContextManager[object]:
    """transformers keeps all its files mapped to the end, beside their converted copies."""
    mapped = transformers.modeling_utils.safe_open

    def read(*args: Any, **kwargs: Any) -> Any:
        return mapped(*args, **kwargs | ({"backend": "pread"} if "backend" in kwargs else {}))

    return patch.object(transformers.modeling_utils, "safe_open", read)


def load_saved(
    skeleton: Skeleton,
    folders: ModelFolders,
    options: ModelOptions,
    description: dict[str, object],
    depth: int | None,
    *,
    with_weights: bool = True,
) -> TokenModel:
    """For the layers up to `depth`. It runs no code of the model's own, unless that is allowed.

    Without its weights, it can still say what a build would store.
    """
    folder = folders.model
    log.info("Loading %s.", folder.label)
    model, missing = skeleton.load(depth, with_weights=with_weights)
    if folders.adapter and with_weights:
        from encoders.models.lora import add_adapter

        with _loading(folders.adapter), seeded(0):
            add_adapter(model, folders.adapter)
    calls = skeleton.stand_in(model.eval().requires_grad_(False), depth)
    tokenizer = HuggingFaceTokenizer(
        load_tokenizer(folders.tokenizer, options), options, model.config
    )
    network = skeleton.kind(model, tokenizer, folder.label)
    if missing or calls:
        _refuse_if_used(network, model, missing, folder)
    if not network.enters(calls):  # Its layers are not simply its blocks, one after another.
        del model, network, calls
        return load_saved(skeleton, folders, options, description, None, with_weights=with_weights)
    network.depth = len(calls) - 1 if calls else None
    return TokenModel(network, tokenizer, options, description, distrust=options.trust_remote_code)


def load_tokenizer(folder: Folder, options: ModelOptions) -> Any:
    folder.tokenizer_files()  # Checks them, and like the next call, downloads them.
    folder.files(CHAT_TEMPLATE + (CODE if options.trust_remote_code else ()))
    with _loading(folder):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder.path, trust_remote_code=options.trust_remote_code, local_files_only=True
        )
    if len(tokenizer) <= len(added_tokens(tokenizer)) + 1:
        raise InputError(
            f"The tokenizer of {folder.label} knows no words: its vocabulary file is missing. "
            "Name the model or folder that has it with --tokenizer."
        )
    return tokenizer


def _is_computed(name: str, model: Any) -> bool:
    """As Marian's positions are. The class that saved the model says what it leaves out."""
    savers = (getattr(transformers, each, None) for each in model.config.architectures or [])
    unsaved = (
        key for each in savers for key in getattr(each, "_keys_to_ignore_on_save", None) or []
    )
    return any(key in (name, f"{model.base_model_prefix}.{name}") for key in unsaved)


def _auto_class(settings: Any, trusted: bool) -> Any:
    """Some models, and most with code of their own, come only with a head."""
    own = [name for name in getattr(settings, "auto_map", {}) if name.startswith("AutoModel")]
    usual = "AutoModelForSeq2SeqLM" if settings.model_type == "encoder-decoder" else "AutoModel"
    return getattr(transformers, min(own) if own and trusted else usual)


def _refuse_if_used(network: HiddenStates, model: Any, missing: list[str], folder: Folder) -> None:
    """transformers fills absent weights at random. As NaN, they show whether they matter."""
    tensors = model.state_dict()
    for name in missing:
        if name in tensors and tensors[name].is_floating_point():
            tensors[name].fill_(torch.nan)
    with exact_inference():
        ids = [1] * min(8, network.limit or 8)
        every = network.find_layers(torch.tensor([ids], device=network.device))
        states = run_padded(network, [ids], every) if missing else {}
    is_lost = any(name not in tensors for name in missing)  # Under an adapter's name, so in use.
    if is_lost or any(state.isnan().any() for state in states.values()):
        raise InputError(
            f"The weights of {folder.label} do not fit its config. These are missing or of another "
            f"shape, and would be random: {listed(missing, 4)}. Save the model with "
            "save_pretrained, or pass it to encoders.build from memory."
        )


@contextmanager
def _loading(folder: Folder) -> Iterator[None]:
    """Without the library's reports of unused heads, and with errors that say what to do."""
    settings = transformers.utils.logging
    level, bars = settings.get_verbosity(), settings.is_progress_bar_enabled()
    settings.set_verbosity_error()
    settings.disable_progress_bar()
    try:
        # Some architectures would fetch compiled kernels from the Hub.
        with patch.dict(os.environ, USE_HUB_KERNELS="NO"):
            yield
    except Exception as error:  # transformers raises errors of many kinds.
        if isinstance(error, FeatstoreError) or is_out_of_memory(error):
            raise
        raise InputError(_explained(error, folder.label)) from error
    finally:
        settings.set_verbosity(level)
        if bars:
            settings.enable_progress_bar()


def _explained(error: Exception, label: str) -> str:
    if isinstance(error, pickle.UnpicklingError):
        return (
            f"The pickled weights of {label} hold more than tensors, or are damaged. Loading them "
            "could run code, so it was refused. Use a copy in safetensors format."
        )
    if "trust_remote_code" in str(error):
        return (
            f"{label} needs Python code of its own, which was not run. "
            "Read that code, and if you trust it pass --trust-remote-code."
        )
    reason = " ".join(str(error).split())[:300]
    return (
        f"transformers {transformers.__version__} cannot load {label} ({reason}). "
        "Check that its files are whole; a new kind of model may need a newer transformers."
    )
