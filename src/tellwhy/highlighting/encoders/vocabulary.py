"""The words that have a vector of their own in an encoder."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import regex
import torch
from torch import Tensor

from tellwhy.highlighting.words import Corpus

WITHOUT_PUNCTUATION = regex.compile(r"\P{P}(?:.*\P{P})?")


class Vocabulary(dict[str, int]):
    """Numbers normalized words from 1. An unknown word is 0."""

    def __init__(self, words: Iterable[str]) -> None:
        super().__init__((word, number) for number, word in enumerate(words, 1))

    def encode(self, spellings: Iterable[str]) -> Tensor:
        return torch.tensor([self.get(normalize_word(spelling), 0) for spelling in spellings])


def count_words(corpus: Corpus, rows: np.ndarray) -> Counter[str]:
    """How often each normalized word of `corpus` occurs in those rows."""
    words = corpus.words[corpus.get_word_indices(rows)]
    spelling_counts = np.bincount(words, minlength=len(corpus.spellings)).tolist()
    counts: Counter[str] = Counter()
    for spelling, count in zip(corpus.spellings, spelling_counts, strict=True):
        counts[normalize_word(spelling)] += count
    return counts


def normalize_word(word: str) -> str:
    """`"Great!"` is `great`. A word that is all punctuation stays as it is."""
    inner = None if word.isalnum() else WITHOUT_PUNCTUATION.search(word)
    return (inner[0] if inner else word).casefold()
