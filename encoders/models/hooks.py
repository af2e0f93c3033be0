"""Watches, or changes, what goes into and comes out of modules while a model runs."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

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


@contextmanager
def editing(root: nn.Module, tap: Tap | None, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """In each pass through `root`, but for padding. Without a tap, it is root's last state."""
    calls, mask = 0, None

    def begin(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        nonlocal calls, mask
        calls, mask = 0, signature.bind(*args, **kwargs).arguments.get("attention_mask")
        if isinstance(mask, Tensor) and mask.ndim == 4 and mask.shape[2] == mask.shape[3]:
            own = mask[:, 0].diagonal(dim1=1, dim2=2)  # Padding does not see itself.
            mask = own == 0 if own.is_floating_point() else own

    def changed(states: Tensor) -> Tensor:
        if not (isinstance(mask, Tensor) and mask.ndim == 2):
            return change(states)
        # With a cache, as in generate, only the last tokens pass.
        is_real = mask[:, -(states.shape[:-1].numel() // len(mask)) :].to(states.device) != 0
        return torch.where(is_real.reshape(*states.shape[:-1], 1), change(states), states)

    def first_changed(values: Iterable[Any]) -> list[Any]:
        values = list(values)
        place = next(n for n, each in enumerate(values) if isinstance(each, Tensor))
        return [*values[:place], changed(values[place]), *values[place + 1 :]]

    def before(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal calls
        calls += 1
        if tap and tap.is_input and calls == tap.call.number:
            values = first_changed([*args, *kwargs.values()])
            return (*values[: len(args)],), dict(zip(kwargs, values[len(args) :], strict=True))
        return None

    def after(_: nn.Module, __: object, output: Any) -> Any:
        if tap is None:
            output.last_hidden_state = last = changed(output.last_hidden_state)
            output.hidden_states = output.hidden_states and (*output.hidden_states[:-1], last)
        elif not tap.is_input and calls == tap.call.number:
            return changed(output) if isinstance(output, Tensor) else (*first_changed(output),)
        return output

    signature, module = inspect.signature(root.forward), tap.call.module if tap else root
    with (
        root.register_forward_pre_hook(begin, with_kwargs=True),
        # Before any other, so that whoever watches sees what the model goes on with.
        module.register_forward_pre_hook(before, with_kwargs=True, prepend=True),
        module.register_forward_hook(after, prepend=True),
    ):
        yield


def are_same(first: object, second: object) -> bool:
    if not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        return False
    return torch.equal(first.to(second.device), second)
