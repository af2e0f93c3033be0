"""Matrix products without gradients, on the fastest kernel of the machine.

torch's default, MKL, leaves AVX-512 unused on AMD's processors, where oneDNN is up to twice as
fast. The choice never rests on a timing, so a machine always rounds alike.
"""

from contextlib import suppress
from functools import cache, cached_property

import torch
from torch import Tensor
from torch.nn.functional import linear

_LEAST_MULTIPLICATIONS = 1 << 20
"""Below this, oneDNN's set-up costs more than it saves."""


def product(rows: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows @ matrix + bias`"""
    is_large = len(rows) * matrix.numel() >= _LEAST_MULTIPLICATIONS
    if is_large and _suits_onednn(matrix) and (matrix.is_contiguous() or matrix.T.is_contiguous()):
        return _onednn(rows, matrix.T, bias)
    return rows @ matrix if bias is None else torch.addmm(bias, rows, matrix)


class Dense:
    """A linear layer for many products, from float32 to float32.

    With `bf16`, its inputs, weights and outputs are rounded to bfloat16, on every machine.
    Unless `copies`, float32 weights are used as they lie, which is slower but takes no memory.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None, *, bf16: bool, copies: bool = True
    ) -> None:
        """`weight` has shape (outputs, inputs)."""
        self._weight, self._bf16 = weight, bf16
        is_native = bf16 and has_bf16(weight.device)
        self._dtype = torch.bfloat16 if is_native else torch.float32
        self._bias = None if bias is None else self._rounded(bias)
        self._uses_onednn = _suits_onednn(weight)
        self.is_packed = self._uses_onednn and (copies or bf16)

    def __call__(self, rows: Tensor) -> Tensor:
        multiply = _onednn if self._uses_onednn else linear
        return self._rounded(multiply(self._rounded(rows), self._laid_out, self._bias)).float()

    def __deepcopy__(self, memo: object) -> "Dense":
        return self

    @cached_property
    def _laid_out(self) -> Tensor:
        """At the first use, since a build may stop before this layer."""
        weight = self._rounded(self._weight)
        if self.is_packed:
            weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), None)
        return weight

    def _rounded(self, values: Tensor) -> Tensor:
        return values.bfloat16().to(self._dtype) if self._bf16 else values


def has_bf16(device: torch.device) -> bool:
    """Whether its hardware multiplies bfloat16."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return _onednn_works() and bool(torch.cpu._is_avx512_bf16_supported())


def _suits_onednn(matrix: Tensor) -> bool:
    return matrix.is_cpu and bool(torch.backends.mkldnn.enabled) and _onednn_works()


@cache
def _onednn_works() -> bool:
    """Its operators are not public, and an environment variable can make them round coarsely."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    values = torch.arange(128 * 192, dtype=torch.float32, device="cpu").sin().view(128, 192)
    rows, weight, bias = values[:64], values.T.contiguous().T, values[:, 0]
    exact = linear(rows.double(), weight.double(), bias.double())
    with suppress(AttributeError, RuntimeError):
        packed = torch.ops.mkldnn._reorder_linear_weight(values, None)
        errors = (_onednn(rows, each, bias) - exact for each in (values, weight, packed))
        return all(error.abs().max() < 5e-4 for error in errors)
    return False


def _onednn(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    bias = None if bias is None else bias.contiguous()
    result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return result
