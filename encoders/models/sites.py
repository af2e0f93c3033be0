"""Finds attention, the MLP and their projections in a transformer's blocks, by their values.

A block has sites only if two things that its modules return, added to its input, give its output.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, count
from typing import NamedTuple

import torch
from torch import Tensor, nn

from encoders.models.hooks import Call, Tap, are_same, watching
from encoders.models.protocol import HookPoint
from featstore.storage.options import HEADS

_ROUNDINGS = 2
_HEAD_WIDTHS = ("v_head_dim", "head_dim", "attention_head_size", "head_size", "key_value_proj_dim")


class Found(NamedTuple):
    tap: Tap
    width: int
    heads: int = 0


@dataclass(eq=False)
class _Step:
    """One call within a block. Its tensors have a row for each token."""

    call: Call
    given: Tensor
    start: int
    result: Tensor
    end: int = 0

    def is_a(self, pattern: str) -> bool:
        return bool(re.search(pattern, type(self.call.module).__name__))


def find_sites(
    blocks: Sequence[Call], forward: Callable[[], object], tokens: int, usual_heads: int | None
) -> dict[HookPoint, Found]:
    """`forward` runs one sequence of so many tokens."""
    layers, clock = {call: layer for layer, call in enumerate(blocks, 1)}, count(1)
    steps, found = dict[Call, _Step](), dict[HookPoint, Found]()

    def record(tap: Tap, tensor: Tensor) -> None:
        is_by_token = tensor.is_floating_point() and tensor.shape[:-1].numel() == tokens
        # A copy, since the next step may work in place.
        rows = tensor.to("cpu", copy=True).reshape(tokens, -1) if is_by_token else torch.empty(0)
        if tap.is_input:
            if tap.call in layers:
                steps.clear()
            steps[tap.call] = _Step(tap.call, rows, next(clock), torch.empty(0))
        elif step := steps.get(tap.call):
            step.result, step.end = rows, next(clock)
            if layer := layers.get(tap.call):
                inner = sorted(steps.values(), key=lambda each: each.end)[:-1]
                own = _of_block(step, inner, usual_heads)
                found.update((HookPoint(layer, site), each) for site, each in own)

    with watching((each for block, _ in blocks for each in block.modules()), record):
        forward()
    return found


def _of_block(
    block: _Step, steps: list[_Step], usual_heads: int | None
) -> Iterator[tuple[str, Found]]:
    """`steps` are in the order in which they ended."""
    if not (addends := _addends(block, steps)):
        return
    first, second = addends
    attending = [step for step in steps if step.is_a("Attention|Attn")]
    # Where the first is some other mixer, such as Mamba, the block has only the MLP's sites.
    if own := [step.call.module for step in attending if step.start < first.end]:
        yield "attention", _output(first, steps)
        if projection := _projection(first.result, steps):
            width = projection.given.shape[1]
            if heads := _head_count(own, width, usual_heads):
                yield HEADS, Found(Tap(projection.call, is_input=True), width, heads)
    if not any(first.end < step.start < second.end for step in attending):
        yield "mlp", _output(second, steps)
        # Each expert has neurons of its own, for only some of the tokens.
        has_experts = any("expert" in name for name, _ in block.call.module.named_modules())
        if not has_experts and (projection := _projection(second.result, steps)):
            yield "neurons", Found(Tap(projection.call, is_input=True), projection.given.shape[1])


def _addends(block: _Step, steps: list[_Step]) -> tuple[_Step, _Step] | None:
    """The first steps that gave what is added, with norms before the sums, or else after them."""
    if block.given.ndim != 2 or block.given.shape != block.result.shape:
        return None
    whole = [step for step in steps if step.result.shape == block.given.shape]
    new = [step for step in whole if _makers(step.result, whole)[0] is step]
    fits = [
        (_error(block.result, block.given, a.result, b.result), a, b)
        for a, b in combinations(new, 2)
    ]
    norms = [step for step in whole if step.is_a("Norm") and step.given.shape == step.result.shape]
    for middle, last in combinations(norms, 2):
        if are_same(last.result, block.result):
            firsts = {a: _error(middle.given, block.given, a.result) for a in new}
            seconds = {b: _error(last.given, middle.result, b.result) for b in new}
            fits += [(max(firsts[a], seconds[b]), a, b) for a, b in combinations(new, 2)]
    fits = [each for each in fits if each[0] <= _ROUNDINGS]
    return min(fits, key=lambda each: each[0])[1:] if fits else None


def _error(total: Tensor, *parts: Tensor) -> float:
    """At the worst unit, in roundings of a sum of that size."""
    kind = max((torch.finfo(each.dtype) for each in (total, *parts)), key=lambda info: info.eps)
    stacked = torch.stack([each.double() for each in parts])
    rounding = kind.eps * (stacked.abs().sum(dim=0) + kind.tiny)
    return float(((stacked.sum(dim=0) - total).abs() / rounding).nan_to_num(torch.inf).max())


def _makers(value: Tensor, steps: list[_Step]) -> list[_Step]:
    return [step for step in steps if step.result is value or are_same(step.result, value)]


def _output(step: _Step, steps: list[_Step]) -> Found:
    """Of the outermost maker. An inner one, such as an expert, may give it only in this trial."""
    return Found(Tap(_makers(step.result, steps)[-1].call, is_input=False), step.result.shape[1])


def _projection(value: Tensor, steps: list[_Step]) -> _Step | None:
    """The linear layer that gave the value, perhaps through a norm, as in Gemma."""
    makers = [step for step in _makers(value, steps) if step.given.ndim == 2]
    if linear := [step for step in makers if step.is_a("Linear|Conv1D")]:
        return linear[-1]  # With LoRA, that which adds the adapter.
    norm = next((step for step in makers if step.is_a("Norm")), None)
    return norm and _projection(norm.given, [step for step in steps if step.end < norm.start])


def _head_count(attention: list[nn.Module], width: int, usual: int | None) -> int:
    """The module knows best, since heads can be pruned. 0 if they do not fill the width."""
    sizes = (getattr(module, name, None) for name in _HEAD_WIDTHS for module in attention)
    heads = next((width / size for size in sizes if isinstance(size, int)), usual)
    return int(heads) if heads and heads % 1 == 0 and width % heads == 0 else 0
