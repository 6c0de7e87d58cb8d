"""Texts as whole words, and the way between marked words and character offsets."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import numpy as np
import regex
import xxhash

from tellwhy.core.files import digest

Span = tuple[int, int]

LONGEST_WORD = 100
_RUN = re.compile(r"\S+")
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_HAS_UNSPACED = regex.compile(f"[{_UNSPACED}]")
_PIECE = regex.compile(rf"(?=[{_UNSPACED}])\X|(?:(?![{_UNSPACED}])\X){{1,{LONGEST_WORD}}}")
_ADDRESS = regex.compile(
    r"\p{P}*(@[\w.@]+(['’]s)?|(https?://|www\.)\S+|[\w.+-]+@[\w-]+\.[\w.]+)\p{P}*", regex.I
)
_PUNCTUATION = regex.compile(r"[\p{P}\p{Sm}\p{Sk}\p{Cf}]+")


@lru_cache(1 << 16)
def is_wording(word: str) -> bool:
    """Whether it says something: it is no handle, link, email address or bare punctuation."""
    return not (_ADDRESS.fullmatch(word) or is_punctuation(word))


def is_punctuation(word: str) -> bool:
    return bool(_PUNCTUATION.fullmatch(word))


def runs(text: str) -> list[Span]:
    """The whitespace-separated runs, which are the words when a highlight is scored."""
    return [match.span() for match in _RUN.finditer(text)]


def word_spans(text: str) -> list[Span]:
    """What can be selected: runs, or single characters in a script that has no spaces."""
    if _is_spaced(text, text.split()):
        return runs(text)
    return [piece.span() for run in runs(text) for piece in _PIECE.finditer(text, *run)]


def split_words(text: str) -> list[str]:
    words = text.split()
    return words if _is_spaced(text, words) else [text[a:b] for a, b in word_spans(text)]


def _is_spaced(text: str, words: list[str]) -> bool:
    if len(text) > LONGEST_WORD and words and max(map(len, words)) > LONGEST_WORD:
        return False
    return text.isascii() or not _HAS_UNSPACED.search(text)


def join_marked(words: Sequence[Span], marks: Iterable[Any]) -> list[Span]:
    """One span for each stretch of marked words."""
    spans: list[Span] = []
    follows = False
    for (start, end), marked in zip(words, marks, strict=True):
        if marked:
            spans.append((spans.pop()[0] if follows else start, end))
        follows = marked
    return spans


def overlapped(words: Sequence[Span], spans: Sequence[Span]) -> np.ndarray:
    """Whether each word shares a character with any of the spans."""
    starts, ends = np.array(words, dtype=np.int64).reshape(-1, 2).T
    marks = np.zeros(len(words), bool)
    for start, end in spans:
        if start < end:
            marks[ends.searchsorted(start, "right") : starts.searchsorted(end)] = True
    return marks


@dataclass(frozen=True, eq=False)
class Corpus:
    """The words of many texts, end to end. Work that depends on a spelling is done once for it."""

    spellings: list[str]
    words: np.ndarray
    """Each word's index in `spellings`."""
    lengths: np.ndarray

    @classmethod
    def from_words(cls, rows: Sequence[list[str]]) -> Corpus:
        index: dict[str, int] = {}
        words = [index.setdefault(word, len(index)) for word in chain.from_iterable(rows)]
        lengths = np.array([len(row) for row in rows], dtype=np.int64)
        return cls(list(index), np.array(words, dtype=np.int64), lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def digest(self) -> str:
        return digest(self.spellings, self.lengths, xxhash.xxh3_128_hexdigest(self.words.tobytes()))

    def get_word_indices(self, rows: np.ndarray) -> np.ndarray:
        """Where the words of those rows are in `words`."""
        return ranges(self.starts[rows], self.lengths[rows])


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`range(start, start + size)` for each pair, joined."""
    return np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())


def plan_batches(
    lengths: np.ndarray,
    rows: np.ndarray,
    most_rows: int,
    most_words: int,
    shuffle: np.random.Generator | None = None,
) -> list[np.ndarray]:
    """Every row once, with little padding. Jitter changes a row's company between epochs."""
    jitter = 1 if shuffle is None else shuffle.uniform(0.95, 1.05, len(rows))
    ordered = rows[np.argsort(-lengths[rows] * jitter, kind="stable")]
    batches, start = [], 0
    while start < len(ordered):
        size = int(np.clip(most_words // lengths[ordered[start]], 1, most_rows))
        batches.append(ordered[start : start + size])
        start += size
    if shuffle is not None:
        shuffle.shuffle(batches)
    return batches
