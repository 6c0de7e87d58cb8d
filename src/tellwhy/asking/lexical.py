"""The student's first stage: a linear model of tokens, distilled from the head.

It answers the texts on which its margin is wide, and defers the others to the embedding model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tellwhy.asking.correction import match_shares
from tellwhy.io import ask_schema as schema
from tellwhy.io.parts import StoredPart
from tellwhy.io.runs import Run
from tellwhy.modeling.predictions import compute_margins, softmax

type TokenIds = Sequence[Sequence[int]]

_PENALTY = 0.3
_INTERCEPT_VARIANCE = 10.0  # so large that the intercept is hardly penalised
# N-grams share buckets, so that the weights of an exported model cannot show which ones occurred.
_NGRAMS_PER_BUCKET = 4
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SATURATION_TOKENS = 64  # a text's logits grow with its length up to about here
_MAX_SLOPE, _MATCHING_STEPS = 1.5, 20
_DEFERRED_SHARES = np.linspace(0.03, 1, 98)


class _SparseRows(NamedTuple):
    """A CSR matrix [text, column]. Importing SciPy would slow the start of an exported model."""

    values: np.ndarray
    columns: np.ndarray
    offsets: np.ndarray
    column_count: int

    def multiply(self, table: np.ndarray) -> np.ndarray:
        row_count = len(self.offsets) - 1
        rows = np.repeat(np.arange(row_count), np.diff(self.offsets))
        sums = [np.bincount(rows, self.values * w[self.columns], row_count) for w in table.T]
        return np.stack(sums, 1)

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array(self[:3], (len(self.offsets) - 1, self.column_count), copy=True)


@dataclass(frozen=True)
class LexicalModel:
    token_weights: np.ndarray
    """[token id, answer]: each token's static embedding, times the weights of those."""
    bucket_weights: np.ndarray
    """[bucket, answer], of hashed unigrams and bigrams."""
    bias: np.ndarray
    min_margin: np.ndarray
    """One value: a text is deferred unless its two highest logits differ by more."""

    def compute_logits(self, token_ids: TokenIds) -> np.ndarray:
        tokens = _create_token_features(token_ids, len(self.token_weights))
        ngrams = _create_ngram_features(tokens, len(self.bucket_weights))
        return (
            tokens.multiply(self.token_weights) + ngrams.multiply(self.bucket_weights) + self.bias
        )

    def predict_proba(self, token_ids: TokenIds) -> np.ndarray:
        """[text, answer], with NaN for a text that is deferred."""
        logits = self.compute_logits(token_ids)
        is_decided = compute_margins(logits) > self.min_margin
        return np.where(is_decided[:, None], softmax(logits), np.nan)

    @classmethod
    def fit(
        cls, token_ids: TokenIds, token_vectors: np.ndarray, logits: np.ndarray, max_f1_loss: float
    ) -> LexicalModel:
        """Kernel ridge regression onto the head's `logits`, from `token_vectors` and n-grams."""
        from scipy.linalg import inv

        tokens = _create_token_features(token_ids, len(token_vectors))
        ngram_count = len(np.unique(_hash_ngrams(tokens)))
        ngrams = _create_ngram_features(tokens, ngram_count // _NGRAMS_PER_BUCKET + 1).to_scipy()
        static = tokens.to_scipy() @ token_vectors
        static -= (static_mean := static.mean(0))
        kernels = static @ static.T, (ngrams @ ngrams.T).toarray()
        # The two kinds of feature get half of the variance each.
        scales = [0.5 / max(kernel.diagonal().mean() - kernel.mean(), 1e-9) for kernel in kernels]
        system = scales[0] * kernels[0].astype(float) + scales[1] * kernels[1] + _INTERCEPT_VARIANCE
        system[np.diag_indices(len(system))] += _PENALTY
        inverse = inv(system, overwrite_a=True)
        logits = logits - logits.mean(1, keepdims=True)
        targets = logits - logits.mean(0)
        duals = inverse @ targets
        held_out = targets - duals / inverse.diagonal()[:, None]
        # Regression shrinks towards the common answer. This restores the spread and the counts.
        slope = min(targets.std() / max(held_out.std(), 1e-9), _MAX_SLOPE)
        duals, held_out = slope * duals, slope * held_out + logits.mean(0)
        shares = np.bincount(logits.argmax(1), minlength=logits.shape[1]) / len(logits)
        bias = match_shares(held_out, shares, _MATCHING_STEPS)
        static_weights = scales[0] * static.T @ duals
        intercept = _INTERCEPT_VARIANCE * duals.sum(0) - static_mean @ static_weights
        return cls(
            token_vectors @ static_weights.astype(np.float32),
            (scales[1] * (ngrams.T @ duals)).astype(np.float32),
            logits.mean(0) + intercept + bias,
            np.array([find_min_margin(held_out + bias, softmax(logits), max_f1_loss)]),
        )


def load_lexical_model(run: Run, suffix: str) -> LexicalModel | None:
    if (role := schema.LEXICAL_ROLE + suffix) not in run.manifest["parts"]:
        return None
    return LexicalModel(**schema.load_fields(StoredPart(run, role).arrays, schema.LEXICAL_MODEL))


def find_min_margin(
    held_out_logits: np.ndarray, head_probabilities: np.ndarray, max_f1_loss: float
) -> float:
    """The lowest margin at which the expected macro F1 is within `max_f1_loss` of the head's.

    The expectation is over the head's probabilities, so a difference costs little where the head
    is itself unsure.
    """

    def compute_expected_f1(answers: np.ndarray) -> float:
        size = head_probabilities.shape[1]
        hits = np.bincount(answers, head_probabilities[np.arange(len(answers)), answers], size)
        totals = np.bincount(answers, minlength=size) + head_probabilities.sum(0)
        return float((2 * hits / totals.clip(1e-9)).mean())

    margins, head_answers = compute_margins(held_out_logits), head_probabilities.argmax(1)
    required = compute_expected_f1(head_answers) - max_f1_loss
    for margin in np.quantile(margins, _DEFERRED_SHARES):
        answers = np.where(margins > margin, held_out_logits.argmax(1), head_answers)
        if compute_expected_f1(answers) >= required:
            break
    return float(margin)


def _create_token_features(token_ids: TokenIds, vocabulary_size: int) -> _SparseRows:
    """[text, token id], with the entries in the order of each text's tokens."""
    lengths = np.fromiter(map(len, token_ids), np.int64, len(token_ids))
    ids = np.fromiter(chain.from_iterable(token_ids), np.int64, lengths.sum())
    norms = np.sqrt(lengths * (1 + lengths / _SATURATION_TOKENS), dtype=np.float32).clip(1)
    offsets = np.r_[0, lengths.cumsum()]
    return _SparseRows(np.repeat(1 / norms, lengths), ids, offsets, vocabulary_size)


def _hash_ngrams(tokens: _SparseRows) -> np.ndarray:
    """For each token, a hash of it and one of its bigram with the token before it."""
    ids = tokens.columns.astype(np.uint64) + np.uint64(1)
    previous = np.roll(ids, 1)
    previous[tokens.offsets[:-1][np.diff(tokens.offsets) > 0]] = tokens.column_count + 1
    keys = np.stack([ids, (previous << np.uint64(24)) + ids], 1).ravel()
    hashes = keys * _HASH_MULTIPLIER
    return (hashes ^ (hashes >> np.uint64(29))) * _HASH_MULTIPLIER


def _create_ngram_features(tokens: _SparseRows, bucket_count: int) -> _SparseRows:
    """[text, bucket]. Each n-gram has a random sign, so collisions cancel."""
    values, hashes = np.repeat(tokens.values, 2), _hash_ngrams(tokens)
    buckets = ((hashes >> np.uint64(32)) % np.uint64(bucket_count)).astype(np.int64)
    values = np.where(hashes & np.uint64(1 << 31), values, -values)
    return _SparseRows(values, buckets, 2 * tokens.offsets, bucket_count)
