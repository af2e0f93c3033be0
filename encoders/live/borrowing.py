"""Runs the caller's modules without a trace, so that a build fits inside a training loop."""

import hashlib
import random
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from featstore.devices import resolve_device
from featstore.errors import InputError, SettingError
from featstore.fingerprints import ID_LENGTH, canonical

_CAPTURING = "_output_capturing_hooks_installed"


@contextmanager
def borrowed(module: nn.Module, device: str) -> Iterator[None]:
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
        if device != "auto" and (homes := {tensor.device for tensor in _tensors(module)}):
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


def unwrapped(model: object) -> object:
    """What torch.compile, data parallelism or PEFT has wrapped."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    if isinstance(model, nn.Module) and "_orig_mod" in model._modules:
        return unwrapped(model._orig_mod)
    if type(model).__module__.startswith("peft.") and hasattr(model, "get_base_model"):
        if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
            raise InputError(
                "This PEFT model puts a learnt prompt before each sentence, which a build would "
                "leave out. Write an encoders.Encoder that skips the prompt's positions."
            )
        return unwrapped(model.get_base_model())
    return model


def device_of(module: nn.Module) -> torch.device:
    return next((tensor.device for tensor in _tensors(module)), torch.device("cpu"))


def weights_fingerprint(module: nn.Module) -> str:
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


def _tensors(module: nn.Module) -> Iterator[Tensor]:
    return chain(module.parameters(), module.buffers())
