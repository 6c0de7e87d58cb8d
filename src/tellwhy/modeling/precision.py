"""Runs a model in a chosen precision, without copying it or changing its weights."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

HALF_DTYPES = (torch.bfloat16, torch.float16)
_IS_STANDARD_NORM: dict[type, bool] = {}
_METADATA = {"shape", "device", "ndim", "is_cpu", "is_cuda", "is_meta", "requires_grad"}


def get_compute_dtype(precision: str, weight_dtype: torch.dtype) -> torch.dtype:
    """The dtype of matrix products. "mixed" keeps the half precision that the weights have."""
    if precision == "mixed":
        return weight_dtype if weight_dtype in HALF_DTYPES else torch.bfloat16
    return getattr(torch, precision)


@contextmanager
def use_precision(model: Any, precision: str, blocks: Iterable[nn.Module]) -> Iterator[None]:
    """With "mixed", the residual stream through `blocks` is float32 and all else is half."""
    with ExitStack() as stack:
        # Quantized weights cannot be cast, and such a model computes in its own precision.
        if not getattr(model, "is_quantized", False):
            dtype = get_compute_dtype(precision, model.dtype)
            if precision == "mixed":
                for block in blocks:
                    hook = partial(_cast_input, torch.float32)
                    stack.enter_context(block.register_forward_pre_hook(hook))
                for module in model.modules():
                    if (weight := module._parameters.get("weight")) is not None:
                        hook = partial(_cast_input, weight.dtype if dtype == model.dtype else dtype)
                        stack.enter_context(module.register_forward_pre_hook(hook))
            if dtype != model.dtype:
                stack.enter_context(_CastWeights(dtype))
            elif model.device.type == "cuda":
                stack.enter_context(fuse_rms_norms(model))
        yield


def _cast_input(dtype: torch.dtype, _: nn.Module, args: tuple[Any, ...]) -> Any:
    if args and isinstance(args[0], Tensor) and args[0].is_floating_point():
        return args[0].to(dtype), *args[1:]
    return None


class _CastWeights(TorchFunctionMode):
    """Casts each parameter when an operation reads it, so one cast copy exists at a time."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        attribute = getattr(getattr(func, "__self__", None), "__name__", None)
        if attribute == "dtype" and self._is_weight(args[0]):
            return self._dtype
        if attribute in _METADATA or func in (Tensor.size, Tensor.is_floating_point):
            return func(*args, **kwargs)
        if func is F.embedding:
            return func(*args, **kwargs).to(self._dtype)
        return func(*map(self._cast, args), **{k: self._cast(v) for k, v in kwargs.items()})

    def _is_weight(self, value: Any) -> bool:
        return isinstance(value, nn.Parameter) and value.is_floating_point()

    def _cast(self, value: Any) -> Any:
        return value.to(self._dtype) if self._is_weight(value) else value


@contextmanager
def fuse_rms_norms(model: nn.Module) -> Iterator[None]:
    """transformers spells an RMS norm as seven kernels, and PyTorch has one for it."""
    norms: list[Any] = [
        module
        for module in model.modules()
        if type(module).__name__.endswith("RMSNorm")
        and hasattr(module, "variance_epsilon")
        and "forward" not in vars(module)
    ]
    norms = list(filter(_is_standard_norm, norms))
    try:
        for norm in norms:
            vars(norm)["forward"] = partial(_apply_rms_norm, norm)
        yield
    finally:
        for norm in norms:
            del vars(norm)["forward"]


def _apply_rms_norm(norm: Any, states: Tensor) -> Tensor:
    return F.rms_norm(states, norm.weight.shape, norm.weight, norm.variance_epsilon)


def _is_standard_norm(norm: Any) -> bool:
    """False for a variant, such as one that adds 1 to its weight."""
    if type(norm) not in _IS_STANDARD_NORM:  # once for each class, since it waits for the device
        states = torch.linspace(-1, 3, norm.weight.numel()).view(1, 1, -1).to(norm.weight)
        outputs = _apply_rms_norm(norm, states), norm.forward(states)
        _IS_STANDARD_NORM[type(norm)] = torch.allclose(*outputs, 0.02, 1e-3)
    return _IS_STANDARD_NORM[type(norm)]
