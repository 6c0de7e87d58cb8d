"""How a new file differs from the one that a run was made on: in its shares, and in its texts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tellwhy.asking.correction import match_shares, to_logits
from tellwhy.asking.embedder import normalize_vectors
from tellwhy.asking.estimation import compute_wilson_bounds
from tellwhy.asking.numerals import percent
from tellwhy.core import splits
from tellwhy.core.checks import Check
from tellwhy.modeling.predictions import has_scores, softmax

_MIN_TEXTS, _MAX_TEXTS = 30, 3000
_LOG_SHARPNESS_STD, _LOG_SHARPNESSES = 0.3, np.linspace(-1, 1.2, 12)
_CALIBRATION_STEPS, _EM_STEPS, _MATCHING_STEPS = 40, 200, 40
_NOVELTY_QUANTILE, _MAX_NOVEL_SHARE = 0.05, 0.2
_MAX_SIMILARITY_THRESHOLD = 0.5  # or a file of near-duplicates would make every rewording novel


@dataclass(frozen=True)
class LabelShift:
    """Assumes that each answer's texts read as they did, and that only their shares changed."""

    source_probabilities: np.ndarray
    """The model's, on a random sample of the earlier file's texts."""
    source_shares: np.ndarray
    """The best estimate of each answer's share of those texts."""

    def fit_bias(self, probabilities: np.ndarray) -> np.ndarray:
        """What to add to the logits of a new file's texts, so that its counts are corrected."""
        distinct = np.unique(probabilities[has_scores(probabilities)], axis=0)
        if min(len(distinct), len(self.source_probabilities)) < _MIN_TEXTS:
            return np.zeros(len(self.source_shares))
        logits = to_logits(distinct[splits.sample(len(distinct), _MAX_TEXTS)])
        return match_shares(logits, self.estimate_shares(logits), _MATCHING_STEPS)

    def estimate_shares(self, logits: np.ndarray) -> np.ndarray:
        """By expectation maximisation (Saerens et al., 2002).

        That needs calibrated probabilities. How sharp they should be is unknown, so this averages
        over sharpnesses, each weighted by how well it explains the new file's scores.
        """
        source_logits, answer_count = to_logits(self.source_probabilities), logits.shape[1]
        prior = (self.source_shares * len(source_logits) + 0.5) / (
            len(source_logits) + 0.5 * answer_count
        )
        estimates, log_weights = [], -((_LOG_SHARPNESSES / _LOG_SHARPNESS_STD) ** 2) / 2
        for index, sharpness in enumerate(np.exp(_LOG_SHARPNESSES)):
            source, factors = softmax(sharpness * source_logits) + 1e-300, np.ones(answer_count)
            for _ in range(_CALIBRATION_STEPS):
                factors = prior * len(source) / ((1 / (source @ factors)) @ source)
            likelihoods = softmax(sharpness * logits + np.log(factors)) / prior
            shares = prior
            for _ in range(_EM_STEPS):
                counts = shares * ((1 / (likelihoods @ shares)) @ likelihoods)
                shares = (counts + answer_count * prior) / (len(logits) + answer_count)
            estimates.append(shares)
            log_weights[index] += np.log(likelihoods @ shares).sum()
        return softmax(log_weights[None])[0] @ np.array(estimates)


@dataclass(frozen=True)
class NoveltyDetector:
    """A text is novel if it is further from the earlier texts than nearly all of those are."""

    embeddings: np.ndarray
    """[text, layer, width], of a random sample of the earlier file."""
    group_ids: np.ndarray

    def count_novel(self, embeddings: np.ndarray) -> int:
        if len(self.embeddings) < _MIN_TEXTS:
            return 0
        similarities = self._project(embeddings) @ self._source.T
        return int((similarities.max(1) < self._threshold).sum())

    def _project(self, embeddings: np.ndarray) -> np.ndarray:
        """Centred, because some models give every pair of texts a high cosine."""
        return normalize_vectors(embeddings[:, -1] - self.embeddings[:, -1].mean(0))

    @cached_property
    def _source(self) -> np.ndarray:
        return self._project(self.embeddings)

    @cached_property
    def _threshold(self) -> float:
        similarities = self._source @ self._source.T
        has_groups = len(set(self.group_ids)) >= _MIN_TEXTS
        ids = self.group_ids if has_groups else np.arange(len(similarities))
        similarities[ids[:, None] == ids] = -1
        nearest = similarities.max(1)
        return min(float(np.quantile(nearest, _NOVELTY_QUANTILE)), _MAX_SIMILARITY_THRESHOLD)


def check_novelty(share: float, sample_size: int) -> Check:
    is_novel = compute_wilson_bounds(share, max(sample_size, 1))[0] > _MAX_NOVEL_SHARE
    reason = f"{percent(share, 0)} of these texts are unlike any that the model learned from"
    reason += "." if is_novel else ", which is within the usual range."
    return Check("new texts", "doubt" if is_novel else "pass", share, reason)
