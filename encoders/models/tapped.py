"""Any torch model, with the outputs of named submodules as its layers."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import KW_ONLY, dataclass
from difflib import get_close_matches
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from encoders.models.network import Network, StopEarly
from encoders.models.passes import TokenBatch
from encoders.models.protocol import Capture, HookPoint
from featstore.errors import InputError, NotFoundError, SettingError, listed


@dataclass(frozen=True, eq=False, repr=False)
class TappedModel:
    """A `model` for `encoders.build`, whose layer k is the output of the submodule `taps[k]`.

    The model gets ids of shape (sentences, tokens), never padded.
    """

    model: nn.Module
    taps: Sequence[str]
    """Names from `model.named_modules()`."""
    tokenizer: Mapping[str, Any] | Callable[[str], Any]
    """A dict or function from a word to its id or ids, or a Hugging Face tokenizer."""
    _: KW_ONLY
    unknown: int | None = None
    """The id for a word to which a dict or function gives none."""
    before: Sequence[int] = ()
    """Ids to put before each sentence. A Hugging Face tokenizer brings its own."""
    after: Sequence[int] = ()
    forward: Callable[[Tensor], object] | None = None
    """Runs the model on the ids, where `model(ids)` will not do."""

    def __post_init__(self) -> None:
        if not isinstance(self.model, nn.Module):
            raise SettingError(f"model must be a torch module, not {type(self.model).__name__}.")
        if isinstance(self.taps, str) or not isinstance(self.taps, Sequence) or not self.taps:
            raise SettingError("taps must be a list of submodules' names, such as ['embedding'].")
        if not isinstance(self.tokenizer, Mapping) and not callable(self.tokenizer):
            raise SettingError("tokenizer must be a dict, a function or a transformers tokenizer.")

    def __repr__(self) -> str:
        return f"<TappedModel: {type(self.model).__name__}, taps {listed(self.taps)}>"


class TappedNetwork(Network):
    takes_mask = False

    def __init__(
        self,
        tapped: TappedModel,
        unwrapped: nn.Module,
        forward: Callable[..., object],
        limit: int | None,
        takes_types: bool,
    ) -> None:
        # A wrapper, such as DataParallel, gives each submodule a second name.
        roots, taps = (unwrapped, tapped.model), tapped.taps
        modules = {k: v for root in roots for k, v in root.named_modules(remove_duplicate=False)}
        for tap in taps:
            if tap not in modules:
                near = get_close_matches(str(tap), modules, 8) or list(modules)[1:]
                raise NotFoundError(
                    f"The model has no submodule {tap!r}. Tap names from model.named_modules(), "
                    f"such as: {listed(near, 12)}."
                )
        self._taps, self._modules = taps, [modules[tap] for tap in taps]
        self.model, self._forward, self.limit = tapped.model, forward, limit
        tensors = chain(self.model.parameters(), self.model.buffers())
        self.device = next((tensor.device for tensor in tensors), torch.device("cpu"))
        self._axes: list[tuple[int, ...]] = []
        self._takes_types = takes_types

    def find_layers(self, ids: Tensor) -> Capture:
        """Tells each output's axes apart by how they follow the size of the input."""
        every = Capture.of(range(len(self._taps)))
        inputs = ids.repeat(2, 1), ids[:, 1:].repeat(3, 1)
        outputs = [self._outputs(each, every, stop_early=False) for each in inputs]
        self._axes = []
        for layer, tap in enumerate(self._taps):
            if (calls := len(outputs[0][layer])) != 1:
                raise InputError(
                    f"The submodule {tap!r} ran {calls} times in one pass. Tap one that runs once "
                    "(a ModuleList never runs; its members do), or write an encoders.Encoder."
                )
            shapes = [each[layer][0].shape for each in outputs]
            sizes = list(zip(*shapes, strict=False))
            known = list(zip(*(each.shape for each in inputs), strict=True))
            widths = [size for size in sizes if size[0] == size[1]]
            if len(sizes) != 3 or sorted(sizes) != sorted(known + widths):
                raise InputError(
                    f"The submodule {tap!r} gave shape {tuple(shapes[0])} for ids of shape "
                    f"{tuple(inputs[0].shape)}. Tap one that gives a vector for each token."
                )
            self._axes.append(tuple(map(sizes.index, known + widths)))
        self._refuse_reversed(ids, every)
        return every

    def _refuse_reversed(self, ids: Tensor, every: Capture) -> None:
        """Where the first token moves the last vector alone, the sentence was flipped."""
        changed, mask = ids.clone(), torch.ones_like(ids)
        changed[0, 0] = ids.min() if ids[0, 0] == ids.max() else ids.max()
        before, after = (self.run(TokenBatch(each, mask), every) for each in (ids, changed))
        for layer, tap in enumerate(self._taps):
            moved = (before[HookPoint(layer)] != after[HookPoint(layer)]).any(dim=-1)[0]
            if moved[-1] and not moved[:-1].any():
                raise InputError(
                    f"The submodule {tap!r} gives its vectors in reversed order. Pass them through "
                    "an nn.Identity once they are flipped back, and tap that."
                )

    def run(self, batch: TokenBatch, capture: Capture) -> dict[HookPoint, Tensor]:
        types = {} if batch.types is None else {"token_type_ids": batch.types}
        if types and not self._takes_types:
            raise InputError(
                "This tokenizer tells tokens apart by their types, and a TappedModel with a "
                "forward of its own gets ids alone. Join a pair's texts with a template."
            )
        outputs, layers = self._outputs(batch.ids, capture, True, **types), capture.layers
        if idle := [self._taps[layer] for layer in layers if len(outputs[layer]) != 1]:
            raise InputError(f"{idle[0]!r} does not run once for every batch. Tap another.")
        return {HookPoint(n): outputs[n][0].permute(self._axes[n]) for n in layers}

    def _outputs(
        self, ids: Tensor, capture: Capture, stop_early: bool, **inputs: Tensor
    ) -> dict[int, list[Tensor]]:
        outputs: dict[int, list[Tensor]] = defaultdict(list)

        def keep(layer: int, _module: nn.Module, _inputs: object, output: object) -> None:
            # A copy, since the next step may work in place.
            outputs[layer].append(_first_tensor(output, self._taps[layer]).clone())
            if stop_early and len(outputs) == len(capture.layers):
                raise StopEarly

        with ExitStack() as stack, suppress(StopEarly):
            for layer in capture.layers:
                hook = partial(keep, layer)
                stack.enter_context(self._modules[layer].register_forward_hook(hook))
            # The fast path of nn.TransformerEncoder hands its layers nested tensors.
            fast = torch.backends.mha.get_fastpath_enabled()
            stack.callback(torch.backends.mha.set_fastpath_enabled, fast)
            torch.backends.mha.set_fastpath_enabled(False)
            try:
                self._forward(ids, **inputs)
            except Exception as error:
                error.add_note(
                    f"The model was given ids of shape {tuple(ids.shape)}. If it takes other "
                    "arguments, give TappedModel a forward; if fewer tokens, give build a window."
                )
                raise
        return outputs


def _first_tensor(output: object, tap: str) -> Tensor:
    """Of an LSTM's (states, last state), say, or of a transformer block's tuple."""
    if isinstance(output, PackedSequence):
        return pad_packed_sequence(output)[0]
    if isinstance(output, tuple | list | Mapping) and output:
        values = output.values() if isinstance(output, Mapping) else output
        return _first_tensor(next(iter(values)), tap)
    if not isinstance(output, torch.Tensor):
        raise InputError(f"The submodule {tap!r} gave {type(output).__name__}. Tap another.")
    return output
