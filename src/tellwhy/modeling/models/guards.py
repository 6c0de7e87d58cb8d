"""What loading a model must not do: run remote code, leave weights random, or fail obscurely."""

import os
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import torch

from tellwhy.core.errors import TellwhyError, one_line, require
from tellwhy.core.hub import limit_hub_timeouts
from tellwhy.modeling.devices import needing_memory

_KERNELS_SWITCH = "USE_HUB_KERNELS"


def require_trained(
    part: torch.nn.Module,
    untrained: Collection[torch.Tensor],
    model: str,
    fix: str = "Use a complete checkpoint.",
) -> None:
    """Refuses random weights in the part of a model that is run. Nothing here reads a pooler."""
    random = [
        name
        for name, weight in part.named_parameters()
        if weight in untrained and not name.startswith("pooler.")
    ]
    require(
        not random,
        f"The checkpoint {model} lacks weights such as {random[:1]}, so its outputs would be "
        f"random. {fix}",
    )


def fitting_in_memory(name: str) -> AbstractContextManager[None]:
    return needing_memory(
        f"The model {name} does not fit in memory. Choose a smaller one or another --device, or "
        "free some memory. A probe can also use --precision bfloat16 or --device-map auto."
    )


@contextmanager
def hub_kernels(allowed: bool) -> Iterator[None]:
    """Some models, such as quantized ones, download and run kernels whatever `use_kernels` says."""
    before = os.environ.get(_KERNELS_SWITCH)
    if allowed or before == "NO":
        yield
        return
    os.environ[_KERNELS_SWITCH] = "NO"
    try:
        yield
    finally:
        os.environ.pop(_KERNELS_SWITCH, None)
        os.environ.update({_KERNELS_SWITCH: before} if before else {})


@contextmanager
def quiet_transformers() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def explained(name: str) -> Iterator[None]:
    from huggingface_hub.errors import GatedRepoError

    limit_hub_timeouts()
    try:
        with fitting_in_memory(name), quiet_transformers():
            yield
    except TellwhyError:
        raise
    except Exception as error:  # the Hub's client and transformers raise many kinds
        reason = one_line(error)
        if "trust_remote_code" in str(error):
            message = "needs its own code to be run. If you trust its authors, pass "
            message += "--trust-remote-code."
        elif any(isinstance(cause, GatedRepoError) for cause in (error, error.__cause__)):
            message = f"is gated. Ask for access at https://huggingface.co/{name}, then log in "
            message += "with `hf auth login` or set HF_TOKEN."
        elif isinstance(error, ImportError) or Path(name).is_dir():
            message = f"could not be loaded: {reason}"
        else:
            message = f"is missing or could not be loaded ({reason}). Give a Hugging Face name or "
            message += "a directory, and check your connection and your access to it."
        raise TellwhyError(f"The model {name} {message}") from error
