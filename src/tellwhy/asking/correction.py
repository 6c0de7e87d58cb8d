"""What labels teach: Bayesian logistic regression whose prior mean is the run's initial model.

The biases are few and have a wide prior, so the first labels set the threshold. The prior of the
embeddings' weights widens with the number of labels, so later ones bend the boundary.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tellwhy.asking.head import fit_standardizer
from tellwhy.modeling.predictions import softmax

# Prior standard deviations. The weights reach half their variance at _WEIGHT_HALF_COUNT labels.
_LOG_SLOPE_STD, _BINARY_BIAS_STD, _BIAS_STD, _WEIGHT_STD = 0.3, 1.2, 0.6, 3.8
_WEIGHT_HALF_COUNT = 20
_FLAT_PRIOR_STD = 30.0
_MIN_RANDOM_SAMPLE = 80  # with fewer texts, a choice by answer can pass for a random one
# Initial logits with a larger standard deviation are scaled down, or no label could move them.
_MAX_BINARY_LOGIT_STD, _MAX_LOGIT_STD = 2.0, 3.0
_MIN_PROBABILITY = 1e-12
# The expected shares come from sharpened probabilities, since the prior holds the slope too low.
_EXPECTATION_SHARPNESS, _DECISION_SHARPNESS = 1.5, 4.0
_MATCHING_STEPS, _MATCHING_HALF_COUNT = 10, 3


@dataclass(frozen=True)
class Correction:
    """New logits: the initial ones times `slope`, plus a linear function of the embeddings."""

    slope: np.ndarray
    weight: np.ndarray
    bias: np.ndarray

    @classmethod
    def create_shift(cls, bias: np.ndarray, feature_count: int) -> Correction:
        """A correction that only adds `bias`."""
        return cls(np.ones(1), np.zeros((feature_count, len(bias))), bias)

    def compute_logits(self, initial: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
        features = embeddings.reshape(len(embeddings), len(self.weight))
        shift = features @ self.weight.astype(features.dtype) + self.bias
        return self.slope * to_logits(initial) + shift

    def predict_proba(self, initial: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
        return softmax(self.compute_logits(initial, embeddings))


@dataclass(frozen=True)
class TrainingSet:
    initial_probabilities: np.ndarray
    embeddings: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    self_selected: np.ndarray
    """A mask of the texts that the user chose, possibly because of their labels."""


@dataclass(frozen=True)
class CorrectionFitter:
    """Its arrays are of a random sample of the file."""

    initial_probabilities: np.ndarray
    embeddings: np.ndarray

    def fit(self, training_set: TrainingSet) -> Correction:
        from scipy.optimize import minimize

        labels, weights = training_set.labels, training_set.weights[:, None]
        answer_count = self.initial_probabilities.shape[1]
        centre, scale = self._standardizer
        label_count = weights.sum()
        scale = scale * _WEIGHT_STD * np.sqrt(label_count / (label_count + _WEIGHT_HALF_COUNT))
        features = (training_set.embeddings.reshape(len(labels), -1) - centre) * scale
        # The best weights lie in the span of the features, which is usually much smaller.
        basis = np.linalg.qr(features.T)[0]
        bias_std = _BINARY_BIAS_STD if answer_count == 2 else _BIAS_STD
        logits = self._logit_scale * to_logits(training_set.initial_probabilities)
        targets = np.eye(answer_count)[labels]

        # A user may favour some answers, and the model's errors or successes. Each preference adds
        # an offset to the logits of her texts. The offsets are fitted, and then discarded.
        self_selected = training_set.self_selected[:, None]
        class_offsets = self_selected * self._estimate_class_offset_std(training_set)
        error_offsets = self_selected * np.eye(answer_count)[logits.argmax(1)] * _FLAT_PRIOR_STD
        design = np.c_[features @ basis, np.full(len(labels), bias_std), class_offsets]

        def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            """Each parameter has a standard normal prior."""
            scaled = np.exp(_LOG_SLOPE_STD * parameters[0]) * logits
            shift = design @ parameters[2:].reshape(-1, answer_count)
            probabilities = softmax(scaled + parameters[1] * error_offsets + shift)
            errors = weights * (probabilities - targets)
            likelihoods = (probabilities * targets).sum(1, keepdims=True).clip(1e-300)
            loss = parameters @ parameters / 2 - (weights * np.log(likelihoods)).sum()
            scalars = _LOG_SLOPE_STD * (errors * scaled).sum(), (errors * error_offsets).sum()
            return loss, parameters + np.r_[scalars, (design.T @ errors).ravel()]

        start = np.zeros(2 + design.shape[1] * answer_count)
        best = minimize(compute_loss, start, jac=True, method="L-BFGS-B", tol=1e-7).x
        linear = best[2:].reshape(-1, answer_count)
        weight = scale[:, None] * (basis @ linear[:-2])
        slope = self._logit_scale * np.exp(_LOG_SLOPE_STD * best[:1])
        correction = Correction(slope, weight, bias_std * linear[-2] - centre @ weight)
        return self._match_expected_shares(correction, (~self_selected).sum())

    def _match_expected_shares(self, correction: Correction, requested_count: int) -> Correction:
        """The likeliest answer alone would undercount a rare answer that is hard to detect."""
        logits = correction.compute_logits(self.initial_probabilities, self.embeddings)
        shares = softmax(_EXPECTATION_SHARPNESS * logits).mean(0)
        strength = requested_count / (requested_count + _MATCHING_HALF_COUNT)
        bias = correction.bias + strength * match_shares(logits, shares, _MATCHING_STEPS)
        return Correction(correction.slope, correction.weight, bias)

    def _estimate_class_offset_std(self, training_set: TrainingSet) -> float:
        """Small only if the user's texts score like a random sample, and are enough to show it."""
        mask, reference = training_set.self_selected, self.initial_probabilities
        if len(set(training_set.labels[mask])) < 2:
            return _FLAT_PRIOR_STD
        difference = training_set.initial_probabilities[mask].mean(0) - reference.mean(0)
        chi_square = mask.sum() * (difference**2).sum() / (reference.var(0).sum() + 1e-9)
        variance = 4 * max(chi_square - 1, 0) + (_MIN_RANDOM_SAMPLE / mask.sum()) ** 2
        return min(float(np.sqrt(variance)), _FLAT_PRIOR_STD)

    @cached_property
    def _standardizer(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the factor of each feature.

        The centre is on the initial boundary, so that the weights tilt it without moving it.
        """
        scale = fit_standardizer(self.embeddings)[1]
        uncertainty = 1 + 1e-9 - (self.initial_probabilities**2).sum(1).clip(max=1)
        centre = uncertainty / uncertainty.sum() @ self.embeddings.reshape(len(uncertainty), -1)
        return centre, 1 / np.repeat(scale, self.embeddings.shape[2])

    @cached_property
    def _logit_scale(self) -> float:
        logits = to_logits(self.initial_probabilities)
        answer_count = logits.shape[1]
        variance = (logits - logits.mean(1, keepdims=True)).var(0).sum() / (answer_count - 1)
        limit = _MAX_BINARY_LOGIT_STD if answer_count == 2 else _MAX_LOGIT_STD
        return limit / max(float(np.sqrt(variance)), limit)


def match_shares(logits: np.ndarray, shares: np.ndarray, step_count: int) -> np.ndarray:
    """Biases that move the share of rows on which each answer wins towards `shares`."""
    bias = np.zeros(len(shares))
    powers, smoothing = softmax(_DECISION_SHARPNESS * logits) + 1e-300, 0.5 / len(logits)
    for _ in range(step_count):
        factors = np.exp(_DECISION_SHARPNESS * bias)
        current = factors * ((1 / (powers @ factors)) @ powers) / len(logits)
        bias += np.log((shares + smoothing) / (current + smoothing)) / _DECISION_SHARPNESS
    return bias


def to_logits(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.astype(float).clip(_MIN_PROBABILITY))
