"""From what the network makes of each passage to a text's answer and its highlighted words."""

from typing import NamedTuple

import numpy as np

from tellwhy.highlighting.sieve.passages import Passages, repeat_group_indices

_TIE_TOLERANCE = 1e-3  # well above the rounding that differs between batches
_MIN_TEXTS_PER_THRESHOLD = 20


class Outputs(NamedTuple):
    """Of distinct passages, and of their words end to end."""

    relevance: np.ndarray
    logits: np.ndarray
    attention: np.ndarray
    support: np.ndarray
    """Each word's own class logits."""

    def pooled(self, passages: Passages) -> np.ndarray:
        """Each text's class logits: its passages', weighed by relevance. 0 if it has none."""
        return self.pool(passages.counts, passages.content)

    def pool(self, counts: np.ndarray, contents: np.ndarray | slice = slice(None)) -> np.ndarray:
        """`pooled` for texts of `counts` passages, whose indices here are `contents`."""
        shares = np.exp(_log_shares(self.relevance[contents], counts))
        return _reduce_by_group(np.add, shares[:, None] * self.logits[contents], counts)


class Rule(NamedTuple):
    """How words are scored. A highlighter stores it, so that later defaults cannot change it."""

    relevance: float = 2.0
    agreement: float = 4.0
    peak: float = 0.5
    brevity: float = 0.5
    """These four weigh what makes a passage's score."""
    reach: float = 0.2
    """How far evidence spreads in a passage, in words, as a factor on the root of its length."""
    own: float = 0.3
    """The part of a word's evidence that is not spread."""
    contrast: float = 0.35
    negation: int = 3
    """How many words after a negation belong to it."""

    def scores(self, passages: Passages, outputs: Outputs, answers: np.ndarray) -> np.ndarray:
        """For each word that is read: its passage's score, less how far it is under the best word.

        That gap counts more in a long passage, and less where a text has many. So a text of one
        long sentence gives single words, and a document gives whole clauses.
        """
        sizes, counts, text = passages.sizes, passages.counts, passages.text
        evidence = self._evidence(passages, outputs, answers)
        peaks = _reduce_by_group(np.maximum, evidence, sizes)
        agreement = _log_agreement(outputs.logits[passages.content], answers[text])
        by_passage = (
            self.relevance * _log_shares(outputs.relevance[passages.content], counts)
            + self.agreement * (agreement - _reduce_by_group(np.maximum, agreement, counts)[text])
            + self.peak * peaks
            - self.brevity * np.log(sizes / count_words_by_text(passages)[text])
        )
        contrast = self.contrast * sizes**0.5 / counts[text] ** 0.25
        return (by_passage - contrast * peaks).repeat(sizes) + contrast.repeat(sizes) * evidence

    def _evidence(self, passages: Passages, outputs: Outputs, answers: np.ndarray) -> np.ndarray:
        """Each word's attention and its support for the answer, spread over its neighbours."""
        passage, words = (
            repeat_group_indices(passages.sizes),
            passages.get_word_indices(passages.content),
        )
        support = _log_agreement(outputs.support[words], answers[passages.text[passage]])
        evidence = outputs.attention[words] + support
        if self.reach:
            around = _spread(evidence, passage, self.reach * passages.sizes[passage] ** 0.5)
            evidence = self.own * evidence + (1 - self.own) * around
        return _extend_to_negations(evidence, passage, passages.negations, self.negation)


def count_words_by_text(passages: Passages) -> np.ndarray:
    return _reduce_by_group(np.add, passages.sizes, passages.counts)


def margins(passages: Passages, scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """For every word of the corpus, a score that is above 0 if it is highlighted.

    `thresholds` has one for each text. A text's best word is always kept. Punctuation is kept
    between two kept words, and a handle or a link never.
    """
    lengths, corpus = count_words_by_text(passages), passages.corpus
    cuts = np.minimum(thresholds, _reduce_by_group(np.maximum, scores, lengths) - _TIE_TOLERANCE)
    read = scores - np.repeat(cuts, lengths)
    text = repeat_group_indices(corpus.lengths)
    word_margins = _reduce_by_group(np.minimum, read, lengths).clip(max=0)[text] - 1
    word_margins[passages.word_indices] = read
    marks = np.flatnonzero(passages.punctuation)
    after = passages.word_indices.searchsorted(marks).clip(max=len(read) - 1)
    left, right = passages.word_indices[after - 1], passages.word_indices[after]
    inner = (left < marks) & (marks < right) & (text[left] == text[right])
    inner &= np.diff(np.r_[0, passages.punctuation.cumsum()][[left, right]], axis=0)[0] == (
        right - left - 1
    )
    word_margins[marks[inner]] = np.minimum(word_margins[left], word_margins[right])[inner]
    return word_margins


def thresholds(
    passages: Passages, scores: np.ndarray, answers: np.ndarray, classes: int, keep: float
) -> np.ndarray:
    """One for each class, at which `keep` of the words of its texts are highlighted.

    So the amount that is selected does not give the class away.
    """
    text = repeat_group_indices(passages.corpus.lengths)
    enough = np.bincount(answers, minlength=classes) >= _MIN_TEXTS_PER_THRESHOLD

    def bisect_thresholds(groups: np.ndarray, count: int) -> np.ndarray:
        low, high = np.full(count, scores.min() - 1), np.full(count, scores.max() + 1)
        expected = keep * np.bincount(groups[text], minlength=count)
        for _ in range(14):
            middle = (low + high) / 2
            kept = margins(passages, scores, middle[groups]) > 0
            many = np.bincount(groups[text], kept, count) > expected
            low, high = np.where(many, middle, low), np.where(many, high, middle)
        return (low + high) / 2

    return np.where(
        enough, bisect_thresholds(answers, classes), bisect_thresholds(np.zeros_like(answers), 1)
    )


def _reduce_by_group(combine: np.ufunc, values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    reduced = np.zeros((len(sizes), *values.shape[1:]), values.dtype)
    reduced[sizes > 0] = combine.reduceat(values, (sizes.cumsum() - sizes)[sizes > 0])
    return reduced


def _log_shares(logits: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return logits - np.repeat(_reduce_by_group(np.logaddexp, logits, sizes), sizes)


def _log_agreement(logits: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Near 0 where the logits speak for the answer, and falling as they speak against it."""
    return -np.logaddexp(0, logits.mean(1) - logits[np.arange(len(logits)), answers])


def _spread(logs: np.ndarray, passage: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """The log of a mean of exp(logs) over each word's passage, weighed by nearness."""
    top = _reduce_by_group(np.maximum, logs, np.bincount(passage))[passage]
    values = np.stack([np.exp((logs - top).astype(float)), np.ones(len(logs))])
    sums, weight, step = values.copy(), np.ones(len(logs)), np.exp(-1 / reach)
    for distance in range(1, np.bincount(passage).max()):
        weight = weight[1:] * step[distance:] * (passage[distance:] == passage[:-distance])
        sums[:, distance:] += weight * values[:, :-distance]
        sums[:, :-distance] += weight * values[:, distance:]
    return top + np.log(sums[0].clip(1e-300) / sums[1])


def _extend_to_negations(
    scores: np.ndarray, passage: np.ndarray, negations: np.ndarray, scope: int
) -> np.ndarray:
    """A negation, and the words up to the best one in its scope, are kept together or not at all.

    Any other word in the scope is kept only with them.
    """
    scores = scores.copy()
    for start in np.flatnonzero(negations)[::-1].tolist():
        end = start + int((passage[start : start + scope + 1] == passage[start]).sum())
        if end > start + 1:
            scores[start : start + 2 + scores[start + 1 : end].argmax()] = scores[start:end].max()
        elif start and passage[start - 1] == passage[start]:  # "it was not"
            scores[start - 1] = max(scores[start - 1], scores[start])
    return scores
