"""The quotes of a theme."""

import numpy as np

from tellwhy.asking.discovery.grouping import PassageGroup, Passages
from tellwhy.asking.passages import split_sentences
from tellwhy.asking.results import Quote

QUOTE_COUNT = 3
_MAX_WHOLE_TEXT_LENGTH = 280


def select_quoted_passages(passages: Passages, group: PassageGroup) -> list[int]:
    """The most typical passage, and then others of the typical half that least resemble it."""
    candidates = group.members[: max(4 * QUOTE_COUNT, len(group.members) // 2)]
    embeddings, text_indices = passages.embeddings[candidates, -1], passages.text_indices
    selected: list[int] = []
    resemblance = np.zeros(len(candidates))
    while len(selected) < QUOTE_COUNT and resemblance.min() < np.inf:
        selected.append(int(candidates[best := resemblance.argmin()]))
        resemblance = np.maximum(resemblance, embeddings @ embeddings[best])
        resemblance[text_indices[candidates] == text_indices[selected[-1]]] = np.inf
    return selected


def build_quote(row_number: int, text: str, passage: str) -> Quote:
    """`passage` within all of a short `text`, or within its whole sentences in a long one."""
    text, passage = " ".join(text.split()), " ".join(passage.split())
    if passage not in text:  # the words that a highlighter marks need not be adjacent
        passage = max(passage.split(" … "), key=len)
    start = text.find(passage)
    if start < 0:
        return Quote(row=row_number, before="", evidence=passage, after="")
    end, bounds = start + len(passage), [0, len(text)]
    if len(text) > _MAX_WHOLE_TEXT_LENGTH:
        sentences = [span for span in split_sentences(text) if span[0] < end and span[1] > start]
        bounds = [start, end, *(offset for span in sentences for offset in span)]
    before, after = text[min(bounds) : start], text[end : max(bounds)]
    return Quote(row=row_number, before=before, evidence=passage, after=after)
