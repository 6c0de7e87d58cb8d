"""EVAL-X (Jethani et al. 2021): a predictor that no highlighter can have agreed a code with."""

import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xxhash
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from tellwhy.core import labels as labelling
from tellwhy.core.errors import require
from tellwhy.highlighting.labelled import TrainingSet, parse_texts, require_one_per_text
from tellwhy.highlighting.scores import word_masks
from tellwhy.highlighting.words import Corpus, split_words

_BUCKETS, _MOST_WEIGHTS = 1 << 16, 1 << 21
# Each text is masked several times, up to this many words in all.
_DRAWS, _WORDS = 8, 1_500_000
_PENALTY = 1.0


@dataclass(frozen=True, eq=False)
class EvalX:
    """Ridge regression on the hashed kept words and pairs of neighbours, learned on random masks.

    It holds no text, and `EvalX(classes, weights)` restores it.
    """

    classes: list[Any]
    weights: np.ndarray
    """[bucket, class], and a last row with each class's share of the training texts."""

    @classmethod
    def fit(
        cls,
        texts: Iterable[str],
        labels: Any,
        *,
        classes: Sequence[Any] | None = None,
        seed: int = 0,
    ) -> Self:
        """Labels are classes, or probabilities [row, class] whose columns `classes` names."""
        data = TrainingSet.from_labels(parse_texts(texts), labels, classes, None)
        random = np.random.default_rng(seed)
        order = random.permutation(len(data.texts))
        sizes = np.array([len(split_words(data.texts[row])) for row in order])
        order = order[sizes.cumsum() - sizes < _WORDS]
        corpus, targets = _corpus([data.texts[row] for row in order]), data.targets[order]
        draws = int(np.clip(_WORDS // max(len(corpus.words), targets.size), 1, _DRAWS))
        # Each draw of a text has a share of its own, so that any `keep` is familiar.
        shares = random.random((draws, len(order))).repeat(corpus.lengths, 1)
        buckets = min(_BUCKETS, _MOST_WEIGHTS // len(data.classes))
        features = _features(corpus, random.random(shares.shape) < shares, buckets)
        prior = data.targets.mean(0)
        weights = _ridge(features, np.tile(targets - prior, (draws, 1)), _PENALTY * draws)
        return cls(data.classes, np.vstack([weights, prior]).astype(np.float16))

    def predict(self, texts: Iterable[str], highlights: Iterable[Any]) -> np.ndarray:
        """The label of each text, from its highlighted words alone."""
        answers = self._estimates(parse_texts(texts), highlights).argmax(1)
        return labelling.as_array(self.classes)[answers]

    def evaluate(
        self, texts: Iterable[str], highlights: Iterable[Any], labels: Iterable[Any]
    ) -> dict[str, float]:
        """The accuracy and the mean probability of the label, on rows with a text and a label."""
        texts, indices = parse_texts(texts), labelling.match(labels, self.classes)
        require_one_per_text("label", indices, texts)
        scored = (indices != labelling.MISSING) & np.array([bool(t.strip()) for t in texts], bool)
        require(scored.any(), "No row has both a text and a label, which EVAL-X needs.")
        estimates, indices = self._estimates(texts, highlights)[scored], indices[scored]
        return {
            "evalx_accuracy": float((estimates.argmax(1) == indices).mean()),
            "evalx_probability": float(
                estimates[np.arange(len(estimates)), indices].clip(0, 1).mean()
            ),
        }

    def _estimates(self, texts: list[str], highlights: Iterable[Any]) -> np.ndarray:
        kept = np.concatenate([np.zeros(0, bool), *word_masks(texts, highlights)])
        weights = self.weights.astype(np.float32)
        features = _features(_corpus(texts), kept[None], len(weights) - 1)
        return features @ weights[:-1] + weights[-1]


def _corpus(texts: Sequence[str]) -> Corpus:
    return Corpus.from_words([split_words(text) for text in texts])


def _features(corpus: Corpus, masks: np.ndarray, buckets: int) -> sparse.csr_array:
    """A row of unit length for each text under each of the masks [draw, word of the corpus]."""
    bare = ((word.strip(string.punctuation) or word).casefold() for word in corpus.spellings)
    hashes = [xxhash.xxh32_intdigest(word.encode(errors="replace")) for word in bare]
    words = np.array(hashes, np.int64)[corpus.words]
    text = np.arange(len(corpus.lengths)).repeat(corpus.lengths)
    pairs = masks[:, :-1] & masks[:, 1:] & (text[:-1] == text[1:])
    columns = np.r_[words, (words[:-1] * 1_000_003 >> 7) ^ words[1:]] % buckets
    draw, indices = np.hstack([masks, pairs]).nonzero()
    rows = draw * len(corpus.lengths) + np.r_[text, text[1:]][indices]
    shape = len(masks) * len(corpus.lengths), buckets
    matrix = sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns[indices])), shape)
    counts = np.diff(matrix.indptr)
    matrix.data[:] = counts.repeat(counts) ** -0.5
    return matrix


def _ridge(features: sparse.csr_array, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Conjugate gradients on all classes at once, scaled by each bucket's frequency."""
    right = features.T @ targets
    diagonal = (features.power(2).sum(0) + penalty).repeat(targets.shape[1])

    def normal(flat: np.ndarray) -> np.ndarray:
        return (features.T @ (features @ flat.reshape(right.shape))).ravel() + penalty * flat

    system = LinearOperator((right.size, right.size), normal, dtype=np.float32)
    scaling = LinearOperator(system.shape, lambda flat: flat / diagonal, dtype=np.float32)
    return cg(system, right.ravel(), M=scaling, maxiter=20, atol=0)[0].reshape(right.shape)
