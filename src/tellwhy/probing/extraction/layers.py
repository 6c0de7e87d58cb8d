"""A model's layers, and hooks that read or replace their states."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from tellwhy.modeling.models import text_part

type StateHook = Callable[[Tensor], Tensor]


def get_side(model: Any, in_decoder: bool) -> Any:
    """One half of an encoder-decoder, or the whole of any other model."""
    if not model.config.is_encoder_decoder:
        return model
    return model.get_decoder() if in_decoder else model.get_encoder()


def find_blocks(model: nn.Module) -> tuple[nn.Module | None, list[nn.Module]]:
    """The module that holds the model's list of layers, and that list."""
    model = text_part(model)
    config: Any = model.config
    names = ("num_hidden_layers", "num_decoder_layers", "decoder_layers")
    depths = {getattr(config.get_text_config(), name, None) for name in names}
    for module in model.modules():
        for child in module.children():
            if isinstance(child, nn.ModuleList) and len(child) in depths:
                return module, list(child)
    return None, []


def register_state_hook(
    stack: nn.Module, blocks: list[nn.Module], layer: int, hook: StateHook, prepend: bool
) -> RemovableHandle:
    """Replaces the states of `layer`, as `hidden_states` numbers it, by the result of `hook`."""

    def replace_input(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if args:
            return (hook(args[0]), *args[1:]), kwargs
        return args, kwargs | {"hidden_states": hook(kwargs["hidden_states"])}

    def replace_output(_: nn.Module, __: Any, output: Any) -> Any:
        if isinstance(output, Tensor):
            return hook(output)
        if isinstance(output, tuple | list):
            return type(output)([hook(output[0]), *output[1:]])
        output["last_hidden_state"] = hook(output["last_hidden_state"])
        if hidden_states := output.get("hidden_states"):
            output["hidden_states"] = (*hidden_states[:-1], output["last_hidden_state"])
        return output

    if layer == 0:
        return blocks[0].register_forward_pre_hook(replace_input, with_kwargs=True, prepend=prepend)
    # The last layer is read after the model's final normalisation.
    return [*blocks[:-1], stack][layer - 1].register_forward_hook(replace_output, prepend=prepend)


def disable_compilation() -> Any:
    """A context in which compiled code runs eagerly. Compiled code ignores hooks added later."""
    return torch.compiler.set_stance("force_eager")


@contextmanager
def evaluation_mode(model: nn.Module) -> Iterator[None]:
    """Evaluation mode without gradients. Each module's mode is restored afterwards."""
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        with torch.no_grad(), disable_compilation():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode
