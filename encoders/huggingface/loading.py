"""Loads saved models with transformers, running no code of theirs unless that was allowed."""

import logging
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import transformers

from encoders.arithmetic import seeded
from encoders.batching import is_out_of_memory
from encoders.config import ModelConfig
from encoders.huggingface.files import Folder
from encoders.huggingface.network import HiddenStates
from encoders.huggingface.splitter import TokenizerSplitter, added_tokens
from encoders.pieces.network import run_padded
from featstore.compute.exactness import exact_inference
from featstore.devices import resolve_device
from featstore.errors import FeatstoreError, InputError, listed

log = logging.getLogger(__name__)


def load_saved(
    folder: Folder, tokenizer: Folder, config: ModelConfig
) -> tuple[HiddenStates, TokenizerSplitter]:
    device = resolve_device(config.device, torch.cuda.device_count())
    log.info("Loading %s.", folder.label)
    # Some architectures would fetch compiled kernels from the Hub.
    with _loading(folder), seeded(config.seed), patch.dict(os.environ, USE_HUB_KERNELS="NO"):
        model, missing = _load_model(folder, config)
    splitter = TokenizerSplitter(load_tokenizer(tokenizer, config), config, model.config)
    model.eval().requires_grad_(False)
    network = HiddenStates(model, splitter, folder.label)
    network.model.to(device)
    if missing:
        _refuse_if_used(network, model, missing, folder)
    return network, splitter


def load_tokenizer(folder: Folder, config: ModelConfig) -> Any:
    folder.tokenizer_files()
    with _loading(folder):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder.path, trust_remote_code=config.trust_remote_code, local_files_only=True
        )
    if len(tokenizer) <= len(added_tokens(tokenizer)) + 1:
        raise InputError(
            f"The tokenizer of {folder.label} knows no words: its vocabulary file is missing. "
            "Name the model or folder that has it with --tokenizer."
        )
    return tokenizer


def _load_model(folder: Folder, config: ModelConfig) -> tuple[Any, list[str]]:
    trust = {"trust_remote_code": config.trust_remote_code}
    settings = transformers.AutoConfig.from_pretrained(folder.path, local_files_only=True, **trust)
    # A config can name a kernel to download and run, or another file of weights.
    settings._attn_implementation = settings._experts_implementation = None
    vars(settings).pop("transformers_weights", None)
    auto = _auto_class(settings, config.trust_remote_code)
    if config.untrained:
        return auto.from_config(settings, dtype=torch.float32, **trust), []
    model, report = auto.from_pretrained(
        folder.path,
        config=settings,
        dtype=torch.float32,
        local_files_only=True,
        use_safetensors="safetensors" in folder.weight_files()[0].name,
        weights_only=True,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
        **trust,
    )
    missing = (name for name in report["missing_keys"] if not _is_computed(name, model))
    return model, sorted({*missing, *(name for name, *_ in report["mismatched_keys"])})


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
        if tensors[name].is_floating_point():
            tensors[name].fill_(torch.nan)
    with exact_inference():
        ids = [1] * min(8, network.limit or 8)
        layers = range(network.prepare(torch.tensor([ids], device=network.device)))
        states = run_padded(network, [ids], layers)
    if any(state.isnan().any() for state in states.values()):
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
