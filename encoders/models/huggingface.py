"""Loads a transformers model safely, and computes its hidden states no deeper than wanted."""

import inspect
import logging
import os
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest.mock import patch

import torch
import transformers
from torch import Tensor, nn

from encoders.models.folders import CHAT_TEMPLATE, CODE, Folder, not_a_text_model
from encoders.models.huggingface_tokenizer import HuggingFaceTokenizer, added_tokens
from encoders.models.network import (
    Network,
    StopEarly,
    TokenBatch,
    TokenModel,
    largest_difference,
    run_padded,
)
from encoders.models.protocol import Capture, ModelOptions
from featstore.compute.devices import is_out_of_memory, resolve_device
from featstore.compute.runtime import exact_inference, seeded
from featstore.errors import FeatstoreError, InputError, listed

log = logging.getLogger(__name__)

Call = tuple[nn.Module, int]
"""A block, and which of its calls in one pass: ALBERT runs the same block for every layer."""
Seen = list[tuple[Call, Tensor]]


class HiddenStates(Network):
    def __init__(self, model: Any, tokenizer: HuggingFaceTokenizer, label: str) -> None:
        self.model, self._types, self._label = text_side(model, label), tokenizer.types, label
        self.device = next(self.model.parameters()).device
        self.limit = position_limit(self.model, model.config)
        # LongRoPE scales all positions by the longest sequence of the batch.
        self.takes_mask = "longrope" not in str(getattr(model.config, "rope_parameters", ""))
        self._vocabulary = _vocabulary_size(self.model)
        self._takes_cache = "use_cache" in inspect.signature(self.model.forward).parameters
        self._inputs: list[Call] = []
        self._places: list[int] = []
        """Where each layer is among the hidden states that the model reports, or -1."""
        if self._vocabulary and abs(tokenizer.size / self._vocabulary - 1) > 0.03:
            log.warning(
                "The tokenizer has %s pieces and %s has %s. Check that they belong together.",
                f"{tokenizer.size:,}",
                label,
                f"{self._vocabulary:,}",
            )

    def find_layers(self, ids: Tensor) -> Capture:
        """Finds, by its value, the block that each hidden state goes into.

        A pass can then stop at a block's door. Cutting the list of blocks instead would put the
        final norm on the last state kept. For a state that enters no block, all the model runs.
        """
        seen, states = self._trial(ids)
        self._places = list(range(len(states)))
        if (embedding := self._unreported_embedding(ids, seen, states)) is not None:
            # Then the last block's output is there twice: as it is, and after the final norm.
            if len(states) == len(self._doors(seen)) + 1:
                del self._places[-2]
            states = [embedding, *(states[place] for place in self._places)]
            self._places.insert(0, -1)
        self._inputs, later = [], iter(seen)
        for state in states:
            call = next((call for call, given in later if _same(given, state)), None)
            if call is None:
                break
            self._inputs.append(call)
        return Capture(range(len(states)))

    def run(self, batch: TokenBatch, capture: Capture) -> dict[int, Tensor]:
        layers = capture.layers
        wanted = {self._inputs[layer]: layer for layer in layers if layer < len(self._inputs)}
        states, stops = {}, len(wanted) == len(layers)

        def keep(call: Call, state: Tensor) -> None:
            if call in wanted:
                # No trial has shown that the model leaves an unreported state as it is.
                states[wanted[call]] = state.clone() if self._places[wanted[call]] < 0 else state
                if stops and len(states) == len(wanted):
                    raise StopEarly

        with _watching({block for block, _ in wanted}, keep), suppress(StopEarly):
            every = self._forward(batch, output_hidden_states=not stops).hidden_states
            states |= {n: every[self._places[n]] for n in layers if n >= len(self._inputs)}
        return states

    def _trial(self, ids: Tensor) -> tuple[Seen, list[Tensor]]:
        """What goes into each block, and the hidden states that the model reports."""
        seen: Seen = []
        blocks = {block for blocks in self._lists() for block in blocks if block is not None}
        with _watching(blocks, lambda call, state: seen.append((call, state.clone()))):
            return seen, self._first_pass(ids)

    def _lists(self) -> list[nn.ModuleList]:
        return [each for each in self.model.modules() if isinstance(each, nn.ModuleList)]

    def _doors(self, seen: Seen) -> list[Tensor]:
        """The inputs of the main blocks, which are those with the most weights."""
        weights = {each: sum(p.numel() for p in each.parameters()) for each in self._lists()}
        main = set(max(weights, key=weights.__getitem__, default=nn.ModuleList()))
        return [state for (block, _), state in seen if block in main]

    def _unreported_embedding(self, ids: Tensor, seen: Seen, states: list[Tensor]) -> Tensor | None:
        """Mamba and RWKV report only their blocks' outputs, so their first state has context."""
        doors = self._doors(seen)
        if doors and _same(doors[0], states[0]):
            return None
        changed, place = ids.clone(), (ids.shape[1] - 1) // 2
        # Not one of the first ids: padding would move the positions of RoBERTa and its kin.
        changed[0, place] = (5 if ids[0, place] != 5 else 6) % (self._vocabulary or 7)
        others = [number for number in range(ids.shape[1]) if number != place]
        seen_again, states_again = self._trial(changed)

        def has_no_context(state: Tensor, again: Tensor) -> bool:
            is_by_token = state.shape[:-1] == ids.shape and state.is_floating_point()
            return is_by_token and largest_difference(state[0, others], again[0, others]) < 1e-4

        is_a_blocks_output = any(_same(door, states[0]) for door in doors)
        if not is_a_blocks_output and has_no_context(states[0], states_again[0]):
            return None
        if doors and has_no_context(doors[0], self._doors(seen_again)[0]):
            return doors[0]
        raise InputError(
            f"The first hidden state of {self._label} depends on other pieces, so it is not the "
            "embedding, and none was found before it. Name its layers with encoders.TappedModel."
        )

    def _first_pass(self, ids: Tensor) -> list[Tensor]:
        try:
            output = self._forward(TokenBatch(ids, torch.ones_like(ids)), output_hidden_states=True)
            return list(output.hidden_states)
        except Exception as error:
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            raise InputError(
                f"{self._label} gives no hidden states for text alone ({type(error).__name__}: "
                f"{error}). If it is not a plain text model, pass its text part to encoders.build."
            ) from error

    def _forward(self, batch: TokenBatch, **options: object) -> Any:
        ids, mask, types = batch
        if self._vocabulary and (largest := int(ids.max())) >= self._vocabulary:
            raise InputError(
                f"The tokenizer gave piece {largest:,}, but {self._label} has only "
                f"{self._vocabulary:,}. Give the model's own --tokenizer."
            )
        if self._takes_cache:
            options["use_cache"] = False
        if types is not None:
            options["token_type_ids"] = types
        elif self._types:
            options["token_type_ids"] = _token_types(mask, *self._types)
        return self.model(input_ids=ids, attention_mask=mask, return_dict=True, **options)


def text_side(model: Any, label: str) -> Any:
    """The model without its head and, if it has an encoder and a decoder, without the decoder."""
    model, kind = model.base_model, model.config.model_type
    if "decoder_input_ids" in inspect.signature(model.forward).parameters:
        model = model.get_encoder()
    if "input_ids" not in inspect.signature(model.forward).parameters:
        raise not_a_text_model(label, kind)
    return model


def position_limit(side: Any, whole_config: Any) -> int | None:
    config = getattr(side, "config", whole_config).get_text_config()
    stated = getattr(config, "max_position_embeddings", None)
    if not isinstance(stated, int) or stated < 1:
        return None
    if getattr(config, "attention_type", None) == "block_sparse":
        # BigBird attends fully up to here, and keeps doing so once it has seen a short input.
        stated = min(stated, int((5 + 2 * config.num_random_blocks) * config.block_size))
    # RoBERTa and its kin number positions from after the padding id.
    skipped = (
        table.padding_idx + 1
        for name, table in side.named_modules()
        if name.endswith("position_embeddings")
        and getattr(table, "padding_idx", None) is not None
        and len(table.weight) == stated
    )
    return stated - next(skipped, 0)


def _vocabulary_size(model: Any) -> int | None:
    with suppress(NotImplementedError, AttributeError):
        return getattr(model.get_input_embeddings(), "num_embeddings", None)
    return None


def _token_types(mask: Tensor, before: list[int], inside: int, after: list[int]) -> Tensor:
    types = torch.full_like(mask, inside)
    types[:, : len(before)] = mask.new_tensor(before)
    ends = mask.sum(dim=1, keepdim=True) + torch.arange(-len(after), 0, device=mask.device)
    return types.scatter(1, ends, mask.new_tensor(after).expand_as(ends))


def _same(given: Tensor, state: object) -> bool:
    return isinstance(state, Tensor) and torch.equal(given.to(state.device), state)


@contextmanager
def _watching(
    blocks: Iterable[nn.Module], on_input: Callable[[Call, Tensor], None]
) -> Iterator[None]:
    calls = Counter[nn.Module]()

    def hook(block: nn.Module, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        state = next((each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)), None)
        calls[block] += 1
        if state is not None:
            on_input((block, calls[block]), state)

    with ExitStack() as stack:
        for block in blocks:
            stack.enter_context(block.register_forward_pre_hook(hook, with_kwargs=True))
        yield


def load_saved(
    folder: Folder, tokenizer_folder: Folder, options: ModelOptions, description: dict[str, object]
) -> TokenModel:
    """It runs no code of the model's own, unless the options allow that."""
    device = resolve_device(options.device, torch.cuda.device_count())
    log.info("Loading %s.", folder.label)
    # Some architectures would fetch compiled kernels from the Hub.
    with _loading(folder), seeded(options.seed), patch.dict(os.environ, USE_HUB_KERNELS="NO"):
        model, missing = _load_model(folder, options)
    loaded = load_tokenizer(tokenizer_folder, options)
    tokenizer = HuggingFaceTokenizer(loaded, options, model.config)
    model.eval().requires_grad_(False)
    text_side(model, folder.label).to(device)
    network = HiddenStates(model, tokenizer, folder.label)
    if missing:
        _refuse_if_used(network, model, missing, folder)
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


def _load_model(folder: Folder, options: ModelOptions) -> tuple[Any, list[str]]:
    trust = {"trust_remote_code": options.trust_remote_code}
    settings = transformers.AutoConfig.from_pretrained(folder.path, local_files_only=True, **trust)
    # A config can name a kernel to download and run, or another file of weights.
    settings._attn_implementation = settings._experts_implementation = None
    vars(settings).pop("transformers_weights", None)
    auto = _auto_class(settings, options.trust_remote_code)
    if options.untrained:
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
        every = network.find_layers(torch.tensor([ids], device=network.device))
        states = run_padded(network, [ids], every)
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
