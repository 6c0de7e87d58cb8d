"""Evidence for --keep on a small file: the phrases that give the same answer as the text."""

import math
import re
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from tellwhy.highlighting.words import Span, is_wording, join_marked, word_spans

_ENDS_PHRASE = re.compile(r"[.!?,;:…。！？，；][\"')\]]*$")
_MIN_WORDS = 3


def phrases(text: str, words: list[Span], max_words: int) -> list[range]:
    """Clauses as ranges of words, with those that are too long cut into even pieces."""
    ends = [
        number + 1
        for number, (start, end) in enumerate(words)
        if number + 1 == len(words)
        or _ENDS_PHRASE.search(text[start:end])
        or "\n" in text[end : words[number + 1][0]]
    ]
    ranges = []
    for first, last in pairwise([0, *ends]):
        cuts = (
            np.linspace(first, last, math.ceil((last - first) / max_words) + 1).round().astype(int)
        )
        ranges += [range(a, b) for a, b in pairwise(cuts)]
    word_indices = ([n for n in phrase if is_wording(text[slice(*words[n])])] for phrase in ranges)
    return [range(text_words[0], text_words[-1] + 1) for text_words in word_indices if text_words]


def select(
    texts: Sequence[str],
    probabilities: np.ndarray,
    classify: Callable[[list[str]], np.ndarray],
    keep: float,
) -> list[list[Span]]:
    """MCD's criterion, applied directly: the least KL(p(y | text) || p(y | phrase)).

    `probabilities` are those of the texts, and `classify` gives those of any others. The best
    phrase is always kept, and the next best for as long as they agree and fit in the share `keep`.
    """
    words = [word_spans(text) for text in texts]
    budgets = [max(_MIN_WORDS, round(keep * len(text_words))) for text_words in words]
    options = [phrases(*arguments) for arguments in zip(texts, words, budgets, strict=True)]
    pieces = [
        text[text_words[phrase[0]][0] : text_words[phrase[-1]][1]]
        for text, text_words, ranges in zip(texts, words, options, strict=True)
        for phrase in ranges
    ]
    phrase_probabilities = classify(pieces) if pieces else probabilities[:0]
    by_text = np.split(phrase_probabilities, np.cumsum([len(ranges) for ranges in options])[:-1])
    highlights = []
    for text_words, budget, ranges, p, q in zip(
        words, budgets, options, probabilities, by_text, strict=True
    ):
        marks = np.zeros(len(text_words), bool)
        for best in np.argsort(-(p * np.log(q.clip(1e-12))).sum(1), kind="stable"):
            fits = marks.sum() + len(ranges[best]) <= budget and q[best].argmax() == p.argmax()
            if marks.any() and not fits:
                break
            marks[ranges[best]] = True
        highlights.append(join_marked(text_words, marks))
    return highlights
