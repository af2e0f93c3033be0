"""Plain float32 arithmetic, whatever the caller has set for training."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


@contextmanager
def exact_inference() -> Iterator[None]:
    """No gradients, autocast, TF32 or bfloat16, whose rounding makes a row depend on its batch.

    Not inference_mode: a tensor that a model caches under it would break later training.
    """
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if torch.cuda.is_initialized():
            stack.enter_context(torch.autocast("cuda", enabled=False))
        precision = "highest"
        with suppress(RuntimeError):  # Raised for one who has used torch's newer switches.
            precision = torch.get_float32_matmul_precision()
        for switch, name, exact in _switches():
            if (value := getattr(switch, name)) != exact:
                stack.callback(setattr, switch, name, value)
                setattr(switch, name, exact)
        if precision != "highest":
            stack.callback(torch.set_float32_matmul_precision, precision)
            torch.set_float32_matmul_precision("highest")
        yield


def _switches() -> list[tuple[object, str, object]]:
    """Parents first: a switch that only follows its parent is then left to go on following it."""
    backends: Any = torch.backends
    if not hasattr(backends, "fp32_precision"):  # Before torch 2.9.
        return [(backends.cudnn, "allow_tf32", False)]
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    every = [backends, cudnn, cudnn.conv, cudnn.rnn, backends.cuda.matmul]
    every += [mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
    return [(switch, "fp32_precision", "ieee") for switch in every]
