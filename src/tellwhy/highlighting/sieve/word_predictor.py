"""The sieve's objective for single words: how well does a word predict the label when read alone?

Within one passage, attention settles on a frequent correlate long before it learns many rare
causes. Each word's class counts over the training texts tell the two apart without a gradient step.
"""

from typing import NamedTuple

import numpy as np

from tellwhy.highlighting.sieve.passages import Passages, repeat_group_indices
from tellwhy.highlighting.words import Corpus

_PRIOR_TEXTS = 2  # a word's mean gain is shrunk by this many texts in which it tells nothing


class WordPredictor(NamedTuple):
    """Each array has one value for each word of the distinct passages."""

    gains: np.ndarray
    """The share of the label's entropy that the word removes in a text that is left out."""
    classes: np.ndarray
    """The most frequent label of the texts that hold the word."""

    @classmethod
    def fit(cls, passages: Passages, labels: np.ndarray, rows: np.ndarray) -> WordPredictor:
        corpus = Corpus.from_words([[w.casefold() for w in p.words] for p in passages.distinct])
        indices, texts = _list_words(passages, rows)
        words, texts = np.divmod(
            np.unique(corpus.words[indices] * len(labels) + texts), len(labels)
        )
        prior = np.bincount(labels[rows]) / len(rows)
        pairs, pair_indices, pair_counts = np.unique(
            words * len(prior) + labels[texts], return_inverse=True, return_counts=True
        )
        text_counts = np.bincount(words, minlength=len(corpus.spellings))
        chance = prior[labels[texts]]
        held_out = (pair_counts[pair_indices] - 1 + chance) / text_counts[words]
        gains = np.bincount(words, np.log(held_out / chance), len(text_counts))
        entropy = max(-np.log(prior[labels[rows]]).mean(), 1e-9)
        gains = (gains / (text_counts + _PRIOR_TEXTS) / entropy).clip(0, 1)
        classes = np.full(len(text_counts), prior.argmax())
        pair_words, pair_labels = np.divmod(pairs[pair_counts.argsort(kind="stable")], len(prior))
        classes[pair_words] = pair_labels  # the last assignment has the largest count
        return cls(gains[corpus.words], classes[corpus.words])

    def predict(self, passages: Passages, rows: np.ndarray) -> np.ndarray:
        """For each of `rows`, the class of its word with the highest gain."""
        indices, texts = _list_words(passages, rows)
        order = self.gains[indices].argsort(kind="stable")
        predicted = np.zeros(len(passages.counts), int)
        predicted[texts[order]] = self.classes[indices[order]]
        return predicted[rows]


def _list_words(passages: Passages, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The words of `rows`, as indices among those of the distinct passages, and each one's row."""
    contents = passages.get_content_indices(rows)
    texts = rows[repeat_group_indices(passages.counts[rows])]
    return passages.get_word_indices(contents), texts.repeat(passages.lengths[contents])
