"""Texts as passages: clauses and sentences, without their handles, links and bare punctuation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import regex

from tellwhy.highlighting.words import Corpus, is_punctuation, is_wording, ranges, split_words

_SENTENCE_END = regex.compile(r"[.!?…。！？؟।][\"'”’)\]]*$")
_CLAUSE_END = regex.compile(r"[,;:，、；：،][\"'”’)\]]*$|^\p{Pd}+$")
# A question mark stays, since it changes what a sentence says.
_EDGES = regex.compile(r'^["“(\[.,;:!…]+|[.,;:!…"”)\]]+$')
_CONTRASTS = {"but", "however", "although", "though", "yet", "while"}
_NEGATION = regex.compile(
    r"no|not|never|cannot|without|hardly|barely|neither|nor|nothing|\w+n['’`]t"
    r"|(do|does|did|is|was|are|were|ca|wo|could|would|should|has|have|ai)nt"
    r"|nunca|sin|ni|não|sem|non|ne|pas|jamais|sans|nicht|nie|ohne|kein\w*|niet|geen|не|нет|不|没"
)


class Passage(NamedTuple):
    """All that the encoder sees at once."""

    words: tuple[str, ...]
    query: tuple[str, ...]


class _Spelling(NamedTuple):
    bare: str
    """As the encoder gets it, or empty if it is not read."""
    punctuation: bool
    ends_sentence: bool
    ends_clause: bool
    contrasts: bool
    negates: bool
    lower: bool


@lru_cache(1 << 16)
def _spelling(word: str) -> _Spelling:
    punctuation = is_punctuation(word)
    bare = _EDGES.sub("", word) if is_wording(word) else ""
    stop, pause = (bool(end.search(word)) for end in (_SENTENCE_END, _CLAUSE_END))
    folded = bare.lower().rstrip("?")
    negates = bool(_NEGATION.fullmatch(folded))
    return _Spelling(
        bare, punctuation, stop, pause, folded in _CONTRASTS, negates, word[0].islower()
    )


def has_passages(text: str) -> bool:
    return any(_spelling(word).bare for word in split_words(text))


@dataclass(frozen=True, eq=False)
class Passages:
    corpus: Corpus
    """Every word of the texts."""
    word_indices: np.ndarray
    """Where in the corpus the words are that are read."""
    sizes: np.ndarray
    """How many of those each passage has."""
    counts: np.ndarray
    """How many passages each text has."""
    distinct: list[Passage]
    content: np.ndarray
    """Each passage's index in `distinct`."""
    negations: np.ndarray
    """Whether each word that is read negates."""
    punctuation: np.ndarray
    """Whether each word of the corpus is nothing else."""

    @classmethod
    def from_texts(
        cls, texts: Sequence[str], queries: Sequence[str] | None, max_words: int
    ) -> Passages:
        """`longest` is the most words in a passage, and in the part of a query that is read."""
        lines = [text.split("\n") for text in texts]
        by_line = Corpus.from_words(
            [split_words(line) for text_lines in lines for line in text_lines]
        )
        line = repeat_group_indices(by_line.lengths)
        text = repeat_group_indices(np.array([len(text_lines) for text_lines in lines], int))[line]
        corpus = Corpus(by_line.spellings, by_line.words, np.bincount(text, minlength=len(texts)))
        spellings = list(map(_spelling, corpus.spellings))
        traits = np.array([(bool(spelling.bare), *spelling[1:]) for spelling in spellings], bool)
        read, punctuation, stop, pause, contrast, negation, lower = traits.reshape(-1, 7)[
            corpus.words
        ].T
        word_indices = np.flatnonzero(read)

        def changes(values: np.ndarray) -> np.ndarray:
            return np.diff(values[word_indices], prepend=-1) != 0

        # A line that goes on in lower case was only wrapped.
        hard = (
            changes(text) | changes(stop.cumsum() - stop) | (changes(line) & ~lower[word_indices])
        )
        soft = changes(pause.cumsum() - pause) | contrast[word_indices]
        either = np.r_[hard | soft, True]
        soft &= ~np.roll(either, 1)[:-1] & ~either[1:]  # one word makes no clause
        sizes = _split_evenly(np.diff(np.flatnonzero(np.r_[hard | soft, True])), max_words)
        starts = sizes.cumsum() - sizes

        words = [spellings[word].bare for word in corpus.words[word_indices].tolist()]
        query_words = [
            tuple(split_words(query)[:max_words]) for query in queries or [""] * len(texts)
        ]
        index: dict[Passage, int] = {}
        owner = text[word_indices[starts]]
        content = [
            index.setdefault(
                Passage(tuple(words[start : start + size]), query_words[row]), len(index)
            )
            for start, size, row in zip(*(a.tolist() for a in (starts, sizes, owner)), strict=True)
        ]
        counts = np.bincount(owner, minlength=len(texts))
        numbers = np.array(content, int)
        return cls(
            corpus,
            word_indices,
            sizes,
            counts,
            list(index),
            numbers,
            negation[word_indices],
            punctuation,
        )

    @cached_property
    def text(self) -> np.ndarray:
        """Each passage's text."""
        return repeat_group_indices(self.counts)

    @cached_property
    def lengths(self) -> np.ndarray:
        """How many words each of `distinct` has."""
        return np.array([len(passage.words) for passage in self.distinct], int)

    def get_content_indices(self, rows: np.ndarray) -> np.ndarray:
        """The contents of those texts' passages, end to end."""
        return self.content[ranges(self._passage_starts[rows], self.counts[rows])]

    def get_word_indices(self, contents: np.ndarray) -> np.ndarray:
        """Where those contents' words are among the words of `distinct`."""
        return ranges(self._starts[contents], self.lengths[contents])

    @cached_property
    def _passage_starts(self) -> np.ndarray:
        return self.counts.cumsum() - self.counts

    @cached_property
    def _starts(self) -> np.ndarray:
        return self.lengths.cumsum() - self.lengths


def repeat_group_indices(sizes: np.ndarray) -> np.ndarray:
    """For each member of consecutive groups of those sizes, its group."""
    return np.repeat(np.arange(len(sizes)), sizes)


def _split_evenly(sizes: np.ndarray, max_words: int) -> np.ndarray:
    """Cuts what is too long into even pieces."""
    cuts = -(-sizes // max_words)
    whole, nth = repeat_group_indices(cuts), ranges(np.zeros_like(cuts), cuts)
    return sizes[whole] * (nth + 1) // cuts[whole] - sizes[whole] * nth // cuts[whole]
