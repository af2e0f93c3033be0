"""Matrix products without gradients, on the fastest kernel of the machine.

torch's default, MKL, leaves AVX-512 unused on AMD's processors, where oneDNN is up to twice as
fast. The choice never rests on a timing, so a machine always rounds alike.
"""

import logging
from contextlib import suppress
from functools import cache, cached_property

import torch
from torch import Tensor
from torch.nn.functional import linear

log = logging.getLogger(__name__)

_LEAST_MULTIPLICATIONS = 1 << 20
"""Below this, oneDNN's set-up costs more than it saves."""
# oneDNN keeps half a megabyte for every shape that it has seen, so it gets few different ones.
_ROW_STEP = 64
_SIZES_PER_DOUBLING = 16


def product(rows: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows @ matrix + bias`"""
    if not _gains(rows, matrix):
        return linear(rows, matrix.T, bias)
    if len(rows) > _ROW_STEP and (rest := len(rows) % _ROW_STEP):
        head, tail = rows.split([len(rows) - rest, rest])
        return torch.cat([_onednn(head, matrix.T, bias), linear(tail, matrix.T, bias)])
    return _onednn(rows, matrix.T, bias)


def transposed_product(first: Tensor, second: Tensor) -> Tensor:
    """`first.T @ second`"""
    head = len(first) // _ROW_STEP * _ROW_STEP
    if not _gains(first[:head].T, second[:head]):
        return first.T @ second
    return _onednn(first[:head].T, second[:head].T, None).addmm_(first[head:].T, second[head:])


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
        multiply = _padded_onednn if self._uses_onednn else linear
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
    return _onednn_works() and bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def warn_without_bf16(device: torch.device) -> None:
    if not has_bf16(device):
        log.warning("This %s has no bfloat16, so --precision bf16 will be no faster.", device.type)


def _gains(rows: Tensor, matrix: Tensor) -> bool:
    is_large = len(rows) * matrix.numel() >= _LEAST_MULTIPLICATIONS
    is_dense = matrix.is_contiguous() or matrix.T.is_contiguous()
    return is_large and is_dense and _suits_onednn(matrix)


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


def _padded_onednn(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    flat = rows.reshape(-1, rows.shape[-1])
    count = len(flat)
    if extra := -count % max((1 << count.bit_length()) // (2 * _SIZES_PER_DOUBLING), 4):
        flat = torch.cat([flat, flat.new_zeros(extra, flat.shape[1])])
    result = _onednn(flat, weight, bias)[:count]
    return result.view(*rows.shape[:-1], result.shape[1])


def _onednn(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    bias = None if bias is None else bias.contiguous()
    result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return result
