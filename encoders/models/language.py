"""A transformer with its head, which says how likely each token is."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers.models.auto import modeling_auto

from encoders.models.huggingface import DecoderStates, HiddenStates, has_decoder
from encoders.models.huggingface_tokenizer import HuggingFaceTokenizer
from encoders.models.network import largest_difference
from encoders.models.passes import TokenBatch
from encoders.models.protocol import Capture, Edit, ModelOptions
from encoders.models.scoring import Queries
from featstore.compute.runtime import upload
from featstore.errors import InputError
from featstore.storage.options import RESIDUAL

_LOGITS_AT_ONCE = 16 << 20


def network_kind(model: Any, options: ModelOptions) -> type[HiddenStates]:
    if options.predicts:
        return LanguageModel
    return DecoderStates if options.decodes and has_decoder(model) else HiddenStates


def is_masked(config: Any) -> bool:
    kind = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    return kind and not getattr(config, "is_decoder", False)


def class_with_head(config: Any, label: str) -> Any:
    if getattr(config, "is_encoder_decoder", False):
        raise InputError(f"{label} is an encoder-decoder, which gives a text alone no probability.")
    masked = is_masked(config)
    return transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM


class LanguageModel(HiddenStates):
    def __init__(self, model: Any, tokenizer: HuggingFaceTokenizer, label: str) -> None:
        class_with_head(model.config, label)
        super().__init__(model, tokenizer, label)
        self.model, self.is_masked, self._replays = model, is_masked(model.config), False
        self.word_marks, self.mask = tokenizer.word_marks(), tokenizer.mask
        if self.is_masked and self.mask is None:
            raise InputError(f"The tokenizer of {label} has no mask token. Give the model's own.")

    def find_layers(self, ids: Tensor) -> Capture:
        """The trial also shows that the head can run alone, and that blocks can be skipped."""
        every, batch = super().find_layers(ids), TokenBatch(ids, torch.ones_like(ids))
        logits = getattr(self.model(input_ids=ids, attention_mask=batch.mask), "logits", None)
        if logits is None or logits.shape[:-1] != ids.shape or logits.isnan().any():
            raise InputError(
                f"{self._label} has no head that predicts tokens, or lacks some of its weights. "
                "Choose a model that was saved as a causal or masked language model."
            )
        self._size, tolerance = logits.shape[-1], 5e-2 if self.is_coarse else 1e-3
        with self._recorded() as outputs:
            last = self._last(batch)
        if largest_difference(self._logits(last[0]), logits[0]) > tolerance:
            raise InputError(f"The head of {self._label} reads more than its last layer.")

        def is_unchanged(skipped: int) -> bool:
            with self._replayed(outputs[:skipped]):
                return torch.equal(self._last(batch), last)

        try:
            self._replays = all(map(is_unchanged, [1, len(outputs) - 1, 1]))
        except (
            KeyError,
            TypeError,
            AttributeError,
        ):  # Its blocks hand each other more than states.
            self._replays = False
        return every

    def predict(
        self, batch: TokenBatch, queries: Queries, edits: Sequence[Edit]
    ) -> tuple[np.ndarray, np.ndarray]:
        with self._recorded() if edits else ExitStack() as outputs:
            nats, chances = self._answered(self._last(batch), queries)
        every = [nats]
        for number, edit in enumerate(edits, 1):
            own = batch._replace(past=batch.past[number:])
            # A block's sites lie within it, and the stream of its layer after it.
            below = (edit.point.layer - (edit.point.site != RESIDUAL)) * self._replays
            with self._replayed(outputs[:below]), self.editing(edit):  # type: ignore[index]
                every.append(self._answered(self._last(own), queries)[0])
        return np.stack(every), chances

    def _last(self, batch: TokenBatch) -> Tensor:
        outputs = []
        with self._trunk.register_forward_hook(lambda *given: outputs.append(given[2])):
            self._forward(batch)
        self._output_kind = type(outputs[0])
        return torch.as_tensor(outputs[0].last_hidden_state)

    def _logits(self, states: Tensor) -> Tensor:
        """By the model's own code, which may scale or cap them, but for just these states."""
        output = self._output_kind(last_hidden_state=states[None])
        with patch.object(self._trunk, "forward", lambda *_, **__: output):
            ids = states.new_zeros((1, len(states)), dtype=torch.long)
            return torch.as_tensor(self.model(input_ids=ids).logits[0].float())

    def _answered(self, last: Tensor, queries: Queries) -> tuple[np.ndarray, np.ndarray]:
        """A few places at a time, so that memory does not grow with the batch."""
        states, step = last.flatten(0, 1), max(_LOGITS_AT_ONCE // self._size, 1)
        nats, chances = np.empty(len(queries.targets)), np.zeros((len(queries.places), 3))
        for start in range(0, len(queries.places), step):
            places = upload(queries.places[start : start + step], states.device)
            logits = self._logits(states.index_select(0, places))
            own = np.flatnonzero((queries.owners >= start) & (queries.owners < start + step))
            rows = upload(queries.owners[own] - start, logits.device)
            highest = logits.amax(dim=1, keepdim=True)
            chosen = logits[rows, upload(queries.targets[own], logits.device)] - highest[rows, 0]
            sums = (odds := logits.sub_(highest).exp_()).sum(dim=1)
            nats[own] = (sums.log()[rows] - chosen).cpu().numpy()
            if queries.with_word_ends:
                marks = upload(self.word_marks[: self._size], odds.device)
                found = odds[:, : len(marks)] @ marks / sums[:, None]
                chances[start : start + step] = found.cpu().numpy()
        return nats, chances

    @contextmanager
    def _recorded(self) -> Iterator[list[Any]]:
        """What each block returns."""
        outputs: list[Any] = []
        with ExitStack() as stack:
            for block in {call.module for call in self._inputs}:
                stack.enter_context(block.register_forward_hook(lambda *g: outputs.append(g[2])))
            yield outputs

    @contextmanager
    def _replayed(self, outputs: list[Any]) -> Iterator[None]:
        """The first blocks return these instead of running."""
        waiting = outputs[::-1]

        def instead(plain: Any) -> Any:
            return lambda *args, **kwargs: waiting.pop() if waiting else plain(*args, **kwargs)

        with ExitStack() as stack:
            for block in {call.module for call in self._inputs[: len(outputs)]}:
                stack.enter_context(patch.object(block, "forward", instead(block.forward)))
            yield
