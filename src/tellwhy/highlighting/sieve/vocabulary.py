"""Passages as padded batches of token ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from tellwhy.highlighting.sieve.passages import Passage
from tellwhy.highlighting.words import plan_batches
from tellwhy.modeling.tokens import lost_words

PADDING, SPECIAL, QUERY = -3, -2, -1


class PassageBatch(NamedTuple):
    passages: np.ndarray
    """Which passages are in the batch."""
    ids: np.ndarray
    roles: np.ndarray
    """For each token, its word's number in the passage, or `QUERY`, `SPECIAL` or `PADDING`."""


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: Tokenizer
    """One that gives no special token for any text, and neither pads nor truncates."""
    before: list[int]
    after: list[int]
    """The special tokens around a text. These also follow a query."""
    unknown: int | None
    window: int
    """The most tokens that the model takes."""

    def ids(self, words: Sequence[str]) -> list[list[int]]:
        """Each word alone, so that it is tokenized once."""
        spaced = [" " + word.encode(errors="replace").decode() for word in words]
        encodings = self.tokenizer.encode_batch_fast(spaced, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def lost(self, words: list[str]) -> set[str]:
        return lost_words(words, self.ids(words), self.unknown)

    def batches(self, passages: Sequence[Passage], max_tokens: int) -> Iterator[PassageBatch]:
        words = list(dict.fromkeys(chain.from_iterable(chain.from_iterable(passages))))
        blank = [self.unknown or 0]
        known = {word: ids or blank for word, ids in zip(words, self.ids(words), strict=True)}
        rows = [self._row(passage, known) for passage in passages]
        lengths = np.array([len(ids) for ids, _ in rows], int)
        for indices in plan_batches(lengths, np.arange(len(rows)), max_tokens, max_tokens):
            real = np.arange(lengths[indices].max()) < lengths[indices, None]
            ids, roles = np.zeros(real.shape, np.int64), np.full(real.shape, PADDING, np.int64)
            ids[real] = list(chain.from_iterable(rows[row][0] for row in indices))
            roles[real] = list(chain.from_iterable(rows[row][1] for row in indices))
            yield PassageBatch(indices, ids, roles)

    def _row(self, passage: Passage, known: dict[str, list[int]]) -> tuple[list[int], list[int]]:
        query, words = ([known[word] for word in part] for part in (passage.query, passage.words))
        max_length = self.window - len(self.before) - 2 * len(self.after)
        if sum(map(len, query + words)) > max_length:
            most = max(1, max_length // len(query + words))
            query, words = ([ids[:most] for ids in part] for part in (query, words))
        query_ids, gap = list(chain(*query)), self.after * bool(query)
        roles = [number for number, ids in enumerate(words) for _ in ids]
        lead = [SPECIAL] * len(self.before) + [QUERY] * len(query_ids) + [SPECIAL] * len(gap)
        return (
            [*self.before, *query_ids, *gap, *chain(*words), *self.after],
            [*lead, *roles, *[SPECIAL] * len(self.after)],
        )
