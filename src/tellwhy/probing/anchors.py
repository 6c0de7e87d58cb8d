"""Rows whose answer is obvious, which guide a probe without the model's outputs."""

import torch
from torch import Tensor

from tellwhy.core.labels import parse_boolean_label
from tellwhy.probing.facts import false_and_true
from tellwhy.probing.prompts import Pairs, Prompt, Row
from tellwhy.probing.transcripts import Transcripts

_SAYING = [
    "{0}",
    "This is {0}.",
    "Very {0}. Really {0}!",
    "In a word: {0}.",
    "It is all {0}, from start to end.",
    "I would call this one {0}.",
    "Clearly {0}, and nothing but {0}.",
    "Everything about it was {0}.",
]
# Without these, a direction that only tells whether the answer's word is in the text would do.
_DENYING = [
    "This is not {0}.",
    "Not {0} at all.",
    "It is anything but {0}.",
    "There is nothing {0} about it.",
    "I would never call it {0}.",
    "It was far from {0}.",
    "This is the opposite of {0}.",
    "I hoped for something {0}, and it was not.",
]


def has_anchors(prompt: Prompt) -> bool:
    if isinstance(prompt, Transcripts):
        return False
    # No sentence is an obvious yes to every question, such as "Does the writer want a refund?"
    return not prompt.answer_columns and bool(prompt.claim or not prompt.is_yes_or_no)


def anchor_rows(pairs: Pairs) -> list[Row]:
    """Sets of rows that differ only in their answer: each set has one for each answer, in order."""
    prompt = pairs.prompt
    if not has_anchors(prompt):
        return []
    columns = prompt.passage_columns
    words = [word.strip().casefold() for word in prompt.wordings[0]]
    if prompt.claim:
        # A statement alone is cheap to read, so it gets the whole bank.
        facts = false_and_true(1 if prompt.contrast else None, negated=len(columns) == 1)
        # Any other column holds what the claim is judged against.
        return [
            dict.fromkeys(columns, true)
            | {prompt.claim: true if parse_boolean_label(word) else false}
            for false, true in facts
            for word in words
        ]
    texts = []
    for saying, denying in zip(_SAYING, _DENYING, strict=True):
        texts += [saying.format(word) for word in words]
        if len(words) == 2:  # to deny one answer is then to give the other
            texts += [denying.format(word) for word in words[::-1]]
    return [dict.fromkeys(columns, text) for text in texts]


def anchor_answers(answers: int, rows: int) -> Tensor:
    return torch.arange(rows) % answers
