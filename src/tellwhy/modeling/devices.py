"""Where tensors live, and what to do when they do not fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from tellwhy.core import processes
from tellwhy.core.errors import TellwhyError, first_line, require
from tellwhy.core.progress import note

# Only CUDA's own allocator has an exception type for it. The rest raise a RuntimeError.
_NO_MEMORY = (
    "out of memory",
    "allocate memory",  # the CPU on Linux and macOS
    "not enough memory",  # the CPU on Windows
    "Invalid buffer size",  # MPS
    "_ALLOC_FAILED",  # cuBLAS and cuDNN
    "_ALLOCATION_FAILED",
    "bad_alloc",
)


def pick_device(name: str = "auto") -> torch.device:
    """CUDA, then MPS, then the CPU. Under a launcher, this process's own device."""
    if processes.count() > 1:
        process_device = processes.state().device  # from here on, "cuda" means this process's GPU
        name = str(process_device) if name == "auto" else name
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise TellwhyError(
            f"The device {name!r} cannot be used ({first_line(error)}). Try --device auto."
        ) from error


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError | OSError) and any(sign in str(error) for sign in _NO_MEMORY)
    )


@contextmanager
def needing_memory(error_message: str) -> Iterator[None]:
    """For work that cannot be made smaller: running out of memory raises `error_message`."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise TellwhyError(error_message) from error
        raise


def retry_smaller[Value](
    work: Callable[[int], Value], size: int, error_message: str, least: int = 1
) -> tuple[Value, int]:
    """`work(size)`, with the size halved for as long as memory runs out, and the size that fitted.

    If `least` does not fit either, `error_message` is raised.
    """
    while True:
        try:
            return work(size), size
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        # Outside the handler, because its traceback holds on to the failed attempt's tensors.
        torch.cuda.empty_cache()
        if torch.backends.mps.is_available():
            torch.mps.empty_cache()
        require(size > least, error_message)
        size = max(least, size // 2)
        note("Out of memory: going on with smaller batches.")


def supports_bfloat16(device: torch.device) -> bool:
    """Whether `device` has instructions for it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    checks = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return device.type == "cpu" and any(getattr(torch.cpu, name, bool)() for name in checks)
