"""Computes the hidden states of a transformers model, and its sites, no deeper than wanted."""

import inspect
import logging
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import pad

from encoders.models.folders import not_a_text_model
from encoders.models.hooks import Call, Tap, are_same, editing, watching
from encoders.models.huggingface_tokenizer import HuggingFaceTokenizer
from encoders.models.linear_layers import only_at
from encoders.models.network import (
    Network,
    StopEarly,
    largest_difference,
)
from encoders.models.passes import KeysAndValues, TokenBatch
from encoders.models.protocol import Capture, Edit, HookPoint, Site
from encoders.models.sites import find_sites
from featstore.compute.devices import is_out_of_memory
from featstore.errors import InputError
from featstore.storage.options import BLOCK_SITES, HEADS, RESIDUAL

log = logging.getLogger(__name__)

Seen = list[tuple[Call, Tensor]]


class HiddenStates(Network):
    def __init__(self, model: Any, tokenizer: HuggingFaceTokenizer, label: str) -> None:
        self.model = self.body = self._part(model, label)
        self._types, self._label = tokenizer.types, label
        self.device, self._side = _first_device(self.model), self.side_of(model, label)
        self.limit = position_limit(self._side, model.config)
        self.is_coarse = getattr(model, "is_quantized", False) or model.dtype != torch.float32
        self._heads = getattr(model.config.get_text_config(), "num_attention_heads", None)
        self.has_decoder = has_decoder(model)
        self._taps: dict[HookPoint, Tap] = {}
        # LongRoPE scales all positions by the longest sequence of the batch.
        self.takes_mask = "longrope" not in str(getattr(model.config, "rope_parameters", ""))
        self._vocabulary = _vocabulary_size(self.model)
        takes = inspect.signature(self.model.forward).parameters
        self._takes_cache = "use_cache" in takes
        self._cache_name = "cache" if "cache" in takes else "past_key_values"
        self.takes_trees = "position_ids" in takes and not (self.has_decoder or self._types)
        self._inputs: list[Call] = []
        self._places: list[int] = []
        """Where each layer is among the hidden states that the model reports, or -1."""
        if self._vocabulary and abs(tokenizer.size / self._vocabulary - 1) > 0.03:
            log.warning(
                "The tokenizer has %s tokens and %s has %s. Check that they belong together.",
                f"{tokenizer.size:,}",
                label,
                f"{self._vocabulary:,}",
            )

    @staticmethod
    def side_of(model: Any, label: str) -> Any:
        """That whose blocks give the layers."""
        return text_side(model, label)

    def _part(self, model: Any, label: str) -> Any:
        """That which is run."""
        return text_side(model, label)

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
            call = next((call for call, given in later if are_same(given, state)), None)
            if call is None:
                break
            self._inputs.append(call)
        self._taps = {HookPoint(n): Tap(call, is_input=True) for n, call in enumerate(self._inputs)}
        return Capture.of(range(len(states)))

    def find_sites(self, ids: Tensor) -> dict[str, Site]:
        layers, batch = range(len(self._places)), TokenBatch(ids, torch.ones_like(ids))
        blocks = self._inputs[: layers[-1]]
        found = find_sites(blocks, lambda: self._forward(batch), ids.numel(), self._heads)
        self._taps |= {point: each.tap for point, each in found.items()}
        sites = {}
        for site in (site for site in BLOCK_SITES if any(site == point.site for point in found)):
            own = [found.get(HookPoint(layer, site)) for layer in layers]
            heads = [each.heads if each else 0 for each in own] if site == HEADS else None
            sites[site] = Site([each.width if each else 0 for each in own], heads)
        return sites

    def enters(self, calls: list[Call]) -> bool:
        """Whether the layers from 0 on are the inputs of just these."""
        return self._inputs[: len(calls)] == calls

    def run(self, batch: TokenBatch, capture: Capture) -> dict[HookPoint, Tensor]:
        wanted = {self._taps[point]: point for point in capture.points if point in self._taps}
        reported = [layer for layer in capture.layers if HookPoint(layer) not in self._taps]
        states = {}

        def keep(tap: Tap, state: Tensor) -> None:
            if point := wanted.get(tap):
                # Only of a reported state has a trial shown that the model leaves it as it is.
                if point.site in BLOCK_SITES:
                    state = state.reshape(*batch.ids.shape, state.shape[-1]).clone()
                states[point] = state.clone() if self._places[point.layer] < 0 else state
                if not reported and len(states) == len(wanted):
                    raise StopEarly

        watched = watching((tap.call.module for tap in wanted), keep)
        last = self._inputs[capture.depth - 1] if 0 < capture.depth <= len(self._inputs) else None
        narrowed = only_at(last.module, batch) if last else nullcontext()
        with self.editing(capture.edit), watched, narrowed, suppress(StopEarly):
            every = self._forward(batch, output_hidden_states=bool(reported))
            states |= {HookPoint(layer): every[self._places[layer]] for layer in reported}
        return states

    def editing(self, edit: Edit | None) -> AbstractContextManager[None]:
        if edit is None:
            return nullcontext()
        if (tap := self._taps.get(edit.point)) is None and edit.point != (
            len(self._places) - 1,
            RESIDUAL,
        ):
            raise InputError(f"Layer {edit.point.layer} of {self._label} enters no block to edit.")
        return editing(self._trunk, tap, edit.apply)

    @property
    def _trunk(self) -> Any:
        """What gives the last layer. OPT's head goes past its base model, straight to this."""
        inner = getattr(self.body, "decoder", None)
        return inner if isinstance(inner, transformers.PreTrainedModel) else self.body

    def _trial(self, ids: Tensor) -> tuple[Seen, list[Tensor]]:
        """What goes into each block, and the hidden states that the model reports."""
        seen: Seen = []

        def keep(tap: Tap, state: Tensor) -> None:
            if tap.is_input:
                seen.append((tap.call, state.clone()))

        lists = block_lists(self._side).values()
        with watching((block for blocks in lists for block in blocks if block is not None), keep):
            return seen, self._first_pass(ids)

    def _doors(self, seen: Seen) -> list[Tensor]:
        """The inputs of the main blocks."""
        main = set(next(iter(block_lists(self._side).values()), nn.ModuleList()))
        return [state for (block, _), state in seen if block in main]

    def _unreported_embedding(self, ids: Tensor, seen: Seen, states: list[Tensor]) -> Tensor | None:
        """Mamba and RWKV report only their blocks' outputs, so their first state has context."""
        doors = self._doors(seen)
        if doors and are_same(doors[0], states[0]):
            return None
        changed, place = ids.clone(), (ids.shape[1] - 1) // 2
        # Not one of the first ids: padding would move the positions of RoBERTa and its kin.
        changed[0, place] = (5 if ids[0, place] != 5 else 6) % (self._vocabulary or 7)
        others = [number for number in range(ids.shape[1]) if number != place]
        seen_again, states_again = self._trial(changed)

        def has_no_context(state: Tensor, again: Tensor) -> bool:
            is_by_token = state.shape[:-1] == ids.shape and state.is_floating_point()
            return is_by_token and largest_difference(state[0, others], again[0, others]) < 1e-4

        is_a_blocks_output = any(are_same(door, states[0]) for door in doors)
        if not is_a_blocks_output and has_no_context(states[0], states_again[0]):
            return None
        if doors and has_no_context(doors[0], self._doors(seen_again)[0]):
            return doors[0]
        raise InputError(
            f"The first hidden state of {self._label} depends on other tokens, so it is not the "
            "embedding, and none was found before it. Name its layers with encoders.TappedModel."
        )

    def _first_pass(self, ids: Tensor) -> list[Tensor]:
        try:
            batch = TokenBatch(ids, torch.ones_like(ids))
            return list(self._forward(batch, output_hidden_states=True))
        except Exception as error:
            if isinstance(error, InputError) or is_out_of_memory(error):
                raise
            raise InputError(
                f"{self._label} gives no hidden states for text alone ({type(error).__name__}: "
                f"{error}). If it is not a plain text model, pass its text part to encoders.build."
            ) from error

    def _forward(self, batch: TokenBatch, **options: object) -> Any:
        """Returns the hidden states, if the options ask for them."""
        ids, mask, types, positions, *_ = batch
        if self._vocabulary and (largest := int(ids.max())) >= self._vocabulary:
            raise InputError(
                f"The tokenizer gave token {largest:,}, but {self._label} has only "
                f"{self._vocabulary:,}. Give the model's own --tokenizer."
            )
        if batch.past:
            options |= {"use_cache": True, self._cache_name: _Cache(batch.past[0], batch.start)}
        elif self._takes_cache:
            options["use_cache"] = False
        if types is not None:
            options["token_type_ids"] = types
        elif self._types:
            options["token_type_ids"] = _token_types(mask, *self._types)
        if positions is not None:
            options["position_ids"] = positions
            mask = torch.where(batch.visible(), 0, torch.finfo(torch.float32).min)
        output = self.body(input_ids=ids, attention_mask=mask, return_dict=True, **options)
        return output.hidden_states


class _Cache(transformers.DynamicCache):  # type: ignore[misc]
    """It keeps a prefix's keys and values, and after that only lends them, to any batch."""

    def __init__(self, kept: KeysAndValues, length: int) -> None:
        super().__init__()
        self._kept, self._length = kept, length

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *_: Any, **__: Any
    ) -> tuple[Tensor, Tensor]:
        if not self._length:
            self._kept[layer_idx] = key_states.clone(), value_states.clone()
            return key_states, value_states
        pairs = zip(self._kept[layer_idx], (key_states, value_states), strict=True)
        keys, values = (torch.cat([a.expand(len(b), -1, -1, -1), b], dim=2) for a, b in pairs)
        return keys, values

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self._length


class DecoderStates(HiddenStates):
    """A sequence is what the decoder reads, and then, with token type 1, what the encoder does."""

    @staticmethod
    def side_of(model: Any, label: str) -> Any:
        return model.base_model.get_decoder()

    def _part(self, model: Any, label: str) -> Any:
        return model.base_model

    def run(self, batch: TokenBatch, capture: Capture) -> dict[HookPoint, Tensor]:
        states, length = super().run(batch, capture), batch.ids.shape[1]
        return {p: pad(each, (0, 0, 0, length - each.shape[1])) for p, each in states.items()}

    def _forward(self, batch: TokenBatch, **options: object) -> Any:
        ids, mask, types, *_ = batch
        source, source_mask = (
            ids.new_full((len(ids), 2), 3),
            ids.new_ones(len(ids), 2),
        )  # In a trial.
        if types is not None:
            mask, lengths = mask - types, types.sum(dim=1, keepdim=True)
            steps, ends = torch.arange(int(lengths.max()), device=ids.device), mask.sum(1, True)
            source_mask = (steps < lengths).long()
            source = ids.gather(1, (ends + steps) * source_mask)
            ids, mask = ids[:, : int(ends.max())], mask[:, : int(ends.max())]
        options |= {"decoder_input_ids": ids * mask, "decoder_attention_mask": mask}
        output = self.model(source, source_mask, use_cache=False, return_dict=True, **options)
        return output.decoder_hidden_states


def has_decoder(model: Any) -> bool:
    return "decoder_input_ids" in inspect.signature(model.base_model.forward).parameters


def block_lists(side: nn.Module) -> dict[str, nn.ModuleList]:
    """By their names. The main blocks, which are those with the most weights, come first."""
    found = [(n, each) for n, each in side.named_modules() if isinstance(each, nn.ModuleList)]
    return dict(sorted(found, key=lambda pair: -sum(p.numel() for p in pair[1].parameters())))


def _first_device(model: nn.Module) -> torch.device:
    """Weights that accelerate keeps elsewhere until they are needed are on none."""
    devices = (each.device for each in model.parameters() if not each.is_meta)
    return next(devices, torch.device("cuda" if torch.cuda.is_available() else "cpu"))


def text_side(model: Any, label: str) -> Any:
    """The model without its head and, if it has an encoder and a decoder, without the decoder."""
    model, kind = model.base_model, model.config.model_type
    if has_decoder(model):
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
