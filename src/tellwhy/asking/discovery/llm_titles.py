"""Titles and definitions that the user's LLM writes."""

from dataclasses import replace

import numpy as np

from tellwhy.asking.discovery.grouping import PassageGroup, Passages
from tellwhy.asking.llm.chat import complete_json
from tellwhy.asking.llm.config import LLMConnection
from tellwhy.core.labels import normalize_label
from tellwhy.core.progress import warn

_PASSAGE_COUNT, _MAX_PASSAGE_LENGTH, _MAX_TITLE_LENGTH = 20, 300, 80
_INSTRUCTIONS = (
    "Each line of the text is a passage from one group of similar passages. Write a title of at "
    "most six words and a definition of one sentence for the group, in the passages' language. "
    "Both must be true of nearly every passage, and say whether the passages praise or complain "
    "if they do."
)


def rewrite_titles(
    groups: list[PassageGroup], passages: Passages, question: str | None, llm: LLMConnection
) -> list[PassageGroup]:
    """A group keeps its own title where the reply is unusable or repeats another's."""
    samples = []
    for group in groups:
        # From the most typical to the least, so that the title fits the whole group.
        positions = np.unique(np.linspace(0, len(group.members) - 1, _PASSAGE_COUNT).astype(int))
        texts = (passages.texts[index][:_MAX_PASSAGE_LENGTH] for index in group.members[positions])
        samples.append("\n".join(" ".join(text.split()) for text in texts))
    instructions = _INSTRUCTIONS + (f" They bear on the question: {question}" if question else "")
    replies = complete_json(llm, instructions, samples, ["title", "definition"])
    taken, rewritten = {normalize_label(group.title) for group in groups}, []
    for group, reply in zip(groups, replies, strict=True):
        title, definition = (
            " ".join(str((reply or {}).get(key, "")).split()) for key in ("title", "definition")
        )
        is_free = normalize_label(title) not in taken - {normalize_label(group.title)}
        if is_free and definition and 0 < len(title) <= _MAX_TITLE_LENGTH:
            taken.add(normalize_label(title))
            group = replace(group, title=title, definition=definition)
        rewritten.append(group)
    if kept_count := sum(old is new for old, new in zip(groups, rewritten, strict=True)):
        warn(
            f"The LLM gave no usable or distinct title for {kept_count} of {len(groups)} themes. "
            "Their titles come from the texts."
        )
    return rewritten
