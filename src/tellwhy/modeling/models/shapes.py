"""What a loaded model's configuration says about the text that it can read."""

from typing import Any

import torch

_NO_WINDOW = 1_000_000  # tokenizers without a limit give 1e30


def text_part(model: Any) -> Any:
    """The language model inside a multimodal one, and otherwise the model itself."""
    text_config = model.config.get_text_config()
    parts = (part for part in model.modules() if getattr(part, "config", None) is text_config)
    return next(parts, model)


def window(model: torch.nn.Module, tokenizer: Any) -> int | None:
    """The most tokens that the model reads at once, if it has a limit."""
    limits = [tokenizer.model_max_length]
    config: Any = model.config
    if (positions := getattr(config.get_text_config(), "max_position_embeddings", 0) or 0) > 0:
        limits.append(positions)
    for name, table in model.named_modules():
        # RoBERTa's kind counts positions from just after the padding index.
        if name.endswith("position_embeddings") and getattr(table, "padding_idx", None) is not None:
            limits.append(table.num_embeddings - table.padding_idx - 1)
    return int(min(limits)) if min(limits) < _NO_WINDOW else None


def rope_switch(model: torch.nn.Module) -> int:
    """LongRoPE turns all of a batch's positions another way if any sequence is longer than this."""
    config: Any = model.config
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    parameter_sets = [
        value for value in (rope, *rope.values()) if isinstance(value, dict)
    ]  # or one a layer
    lengths = (parameters.get("original_max_position_embeddings") for parameters in parameter_sets)
    return min(filter(None, lengths), default=_NO_WINDOW)
