"""Watches what goes into and comes out of modules while a model runs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Call(NamedTuple):
    module: nn.Module
    number: int
    """From 1, in one pass: ALBERT runs the same block for every layer."""


class Tap(NamedTuple):
    call: Call
    is_input: bool


@contextmanager
def watching(
    modules: Iterable[nn.Module], on_tensor: Callable[[Tap, Tensor], None]
) -> Iterator[None]:
    """`on_tensor` gets the first tensor that each call is given, and the first that it returns."""
    calls = Counter[nn.Module]()

    def report(module: nn.Module, values: Iterable[object], *, is_input: bool) -> None:
        if (tensor := next((v for v in values if isinstance(v, Tensor)), None)) is not None:
            on_tensor(Tap(Call(module, calls[module]), is_input), tensor)

    def before(module: nn.Module, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        calls[module] += 1
        report(module, (*args, *kwargs.values()), is_input=True)

    def after(module: nn.Module, _: object, output: object) -> None:
        report(module, output if isinstance(output, tuple | list) else [output], is_input=False)

    with ExitStack() as stack:
        for module in set(modules):
            stack.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
            stack.enter_context(module.register_forward_hook(after))
        yield


def are_same(first: object, second: object) -> bool:
    if not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        return False
    return torch.equal(first.to(second.device), second)
