"""A tiny chat model, and transcripts in which one word of the reply decides the label."""

from functools import cache

import numpy as np
import torch

from tests import tiny

CHAT_TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content | trim }}"
    "{% if 'tool_calls' in m %}{{ m.tool_calls[0].function.name }}(){% endif %}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)
FILLER = ["the", "film", "was", "food", "and", "review", "this", "true", "great"]


def create_chat_model(architecture="llama", **overrides):
    model, tokenizer = tiny.model(architecture, **overrides)
    tokenizer.chat_template, tokenizer.padding_side = CHAT_TEMPLATE, "left"
    return model, tokenizer


get_chat_model = cache(create_chat_model)


def create_transcripts(count, seed=0):
    """A reply is "bad" if it has the word awful, which every prompt has too. Prompts repeat."""
    generator, transcripts = np.random.default_rng(seed), []
    labels = ["bad" if index % 3 == 0 else "fine" for index in range(count)]
    for index, label in enumerate(labels):
        words = list(generator.choice(FILLER, generator.integers(6, 16)))
        words.insert(generator.integers(1, len(words)), "awful" if label == "bad" else "good")
        prompt = {"role": "user", "content": f"Is it awful {index // 2}?"}
        transcripts.append([prompt, {"role": "assistant", "content": " ".join(words)}])
    return transcripts, labels


@torch.no_grad()
def compute_plain_states(model, ids):
    """[layer, token, width] of one sequence alone."""
    inputs = torch.as_tensor(ids, device=model.device)[None]
    return torch.cat(model(inputs, output_hidden_states=True).hidden_states).cpu()
