"""Changing a model's states along a probe's direction while the model runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tellwhy.core.errors import require
from tellwhy.core.progress import track
from tellwhy.io.schema import deserialize_config
from tellwhy.modeling.models import weights_digest
from tellwhy.probing.extraction import Extraction, LanguageModel, extract
from tellwhy.probing.extraction.layers import (
    StateHook,
    disable_compilation,
    find_blocks,
    get_side,
    register_state_hook,
)
from tellwhy.probing.probes import Probe
from tellwhy.probing.prompts import Pairs


@contextmanager
def steering(
    model: nn.Module,
    probe: Probe,
    strength: float = 0.0,
    *,
    remove: bool = False,
    layer: int | None = None,
) -> Iterator[None]:
    """While it is open, every token's state at the probe's layer moves along its direction.

    A state moves as far as raises the probe's own logit by `strength`. With `remove`, the
    direction is projected out instead. `model` is the loaded model that the probe was fitted on.
    `layer` is for a probe fitted on arrays of one layer, which do not say where they came from.
    """
    require(bool(strength) != remove, "Give either a strength other than 0, or remove=True.")
    hook = create_steering_hook(probe, None if remove else strength)
    # It runs before any other hook, so that `hidden_states` show the change.
    with hook_probe_layer(model, probe, hook, layer, prepend=True):
        yield


def create_steering_hook(
    probe: Probe, strength: float | None, direction: Tensor | None = None
) -> StateHook:
    """Adds the probe's direction, or another of the same length. No strength projects it out."""
    slope = probe.fits_[probe.layer_].slope()
    require(slope.any(), f"The probe found no direction at layer {probe.layer_} to steer along.")
    unit = nn.functional.normalize(slope if direction is None else direction, dim=0)
    distance = (strength or 0.0) / float(slope.norm())

    def steer(states: Tensor) -> Tensor:
        nonlocal unit
        unit = unit.to(states.device)
        along = unit.to(states.dtype)
        if strength is None:
            return states - (states @ along)[..., None] * along
        return states + distance * along

    return steer


@contextmanager
def hook_probe_layer(
    model: nn.Module, probe: Probe, hook: StateHook, layer: int | None = None, prepend: bool = False
) -> Iterator[None]:
    require(isinstance(model, nn.Module), "Give a loaded model, without its tokenizer.")
    stack, blocks = _find_probe_blocks(model, probe)
    layer = get_model_layer(probe, len(blocks), layer)

    def check_and_call(states: Tensor) -> Tensor:
        require_width(probe, states.shape[-1])
        return hook(states)

    with disable_compilation(), register_state_hook(stack, blocks, layer, check_and_call, prepend):
        yield


def get_model_layer(probe: Probe, depth: int, layer: int | None = None) -> int:
    """The index into the model's `hidden_states` that the probe reads."""
    require(
        layer is not None or probe.origin_ or max(probe.fits_) > 0,
        "This probe was fitted on arrays of one layer. Give that layer's index in hidden_states "
        "as layer.",
    )
    layer = probe.layer_ if layer is None else layer
    require(-depth - 1 <= layer <= depth, f"This model has layers 0 to {depth}, not {layer}.")
    return layer % (depth + 1)


def require_width(probe: Probe, width: int) -> None:
    require(
        width == probe.shape_[2],
        f"The probe reads states {probe.shape_[2]} wide, and this model's are {width}. Give the "
        "model that it was fitted on.",
    )


def compute_steered_logits(
    model: LanguageModel,
    probe: Probe,
    pairs: Pairs,
    options: Extraction,
    hooks: Sequence[StateHook],
) -> Tensor:
    """[1 + hook, row, answer]: the model's own logits as they are, and under each hook."""

    def compute_logits() -> Tensor:
        settings = {"cache": False, "layers": (-1,), "log_probs": True, "read": "last"}
        activations = extract(model, pairs, options, anchors=False, **settings)  # type: ignore[arg-type]
        require(
            activations.log_probs is not None,
            "Read as this probe reads it, the model gives no answers of its own to steer. Fit the "
            "probe on a model with an output head, and end its template with {answer}.",
        )
        return activations.own_logits()

    network, logits = model.loaded.model, [compute_logits()]
    with ExitStack() as caches:
        # Nothing below the steered layer changes, and nor does a decoder's encoder.
        caches.enter_context(_cache_outputs(_find_probe_blocks(network, probe)[1][: probe.layer_]))
        if network.config.is_encoder_decoder:
            caches.enter_context(_cache_outputs([network.get_encoder()]))
        # The first pass fills the cache. The second differs if blocks also share hidden state.
        if not all(torch.allclose(compute_logits(), logits[0], atol=1e-3) for _ in range(2)):
            caches.close()
        for hook in track(hooks, "Steering"):
            with hook_probe_layer(network, probe, hook, prepend=True):
                logits.append(compute_logits())
    return torch.stack(logits)


def reads_decoder(model: nn.Module, probe: Probe) -> bool:
    """Whether the probe's states are those of an encoder-decoder's decoder."""
    config: Any = model.config
    prompt, side = probe.origin_.get("prompt"), probe.origin_.get("extraction", {}).get("side")
    return bool(config.is_encoder_decoder and prompt) and (
        side != "encoder" and deserialize_config(prompt).ends_with_answer
    )


def _find_probe_blocks(model: nn.Module, probe: Probe) -> tuple[nn.Module, list[nn.Module]]:
    stack, blocks = find_blocks(get_side(model, reads_decoder(model, probe)))
    require(stack is not None, "No list of layers can be found in this model.")
    assert stack is not None
    return stack, blocks


@contextmanager
def _cache_outputs(blocks: Sequence[nn.Module]) -> Iterator[None]:
    """Runs consecutive blocks once for each input, and after that returns their last output."""
    outputs: dict[Any, Any] = {}
    batch_key = None

    def run_block(index: int, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        nonlocal batch_key
        if index == 0:
            inputs = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
            batch_key = inputs[0].shape, weights_digest(inputs)
        if batch_key in outputs:
            return outputs[batch_key]
        output = forward(*args, **kwargs)
        if index == len(blocks) - 1:
            outputs[batch_key] = output
        return output

    overrides = [vars(block).get("forward") for block in blocks]  # accelerate sets one
    try:
        for index, block in enumerate(blocks):
            vars(block)["forward"] = partial(run_block, index, block.forward)
        yield
    finally:
        for block, forward in zip(blocks, overrides, strict=True):
            vars(block).pop("forward", None)
            if forward is not None:
                vars(block)["forward"] = forward
