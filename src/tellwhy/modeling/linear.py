"""Float32 linear layers through oneDNN, which on AMD's with AVX-512 is twice as fast as MKL."""

import platform
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_IS_FASTER = (
    torch.backends.mkldnn.is_available()
    and platform.machine() in ("x86_64", "AMD64")
    and torch.backends.cpu.get_cpu_capability() == "AVX512"  # with AVX2 it is a tenth slower
    and "Intel" not in torch.cpu.get_capabilities().get("cpu_name", "")  # there MKL is ahead
)


def _suits(inputs: Tensor, weight: Tensor) -> bool:
    return (
        _IS_FASTER
        and inputs.is_cpu
        and inputs.dtype == weight.dtype == torch.float32
        and inputs.dim() > 1
        and weight.dim() == 2
        and inputs.numel() > 0
        and not (torch.is_grad_enabled() and (inputs.requires_grad or weight.requires_grad))
        and not torch.is_autocast_enabled("cpu")
    )


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, by the faster route wherever no gradient is wanted."""
    if not _suits(inputs, weight):
        return F.linear(inputs, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class FastLinear(TorchFunctionMode):
    """While it is entered, any model's linear layers take that route. The model is not changed.

    Weights in oneDNN's own layout are a tenth faster still, but are copies. So up to `spare_bytes`
    of them are kept, for as long as this object lives, and the weights must not change meanwhile.
    """

    def __init__(self, spare_bytes: int = 0) -> None:
        super().__init__()
        self._spare_bytes = spare_bytes
        self._packed: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not kwargs:
            if func is F.linear:
                return self.apply(*args)
            if func is torch.addmm and args[0].dim() == 1:  # how GPT-2 spells a linear layer
                return self.apply(args[1], args[2], args[0], transposed=True)
        return func(*args, **(kwargs or {}))

    def apply(
        self, inputs: Tensor, weight: Tensor, bias: Tensor | None = None, transposed: bool = False
    ) -> Tensor:
        ready = weight.t() if transposed else weight
        if id(weight) in self._packed:
            ready = self._packed[id(weight)][1] if _suits(inputs, weight) else ready
        elif (
            type(weight) is torch.nn.Parameter
            and weight.nbytes <= self._spare_bytes
            and _suits(inputs, weight)
        ):
            self._spare_bytes -= weight.nbytes
            ready = torch.ops.mkldnn._reorder_linear_weight(ready.contiguous(), 1024)
            self._packed[id(weight)] = weight, ready
        return linear(inputs, ready, bias)
