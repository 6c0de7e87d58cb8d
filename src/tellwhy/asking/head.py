"""The student's head: ridge regression from sentence embeddings to the teachers' probabilities."""

from dataclasses import dataclass

import numpy as np

from tellwhy.modeling.predictions import decode_class_indices, softmax
from tellwhy.modeling.ridge import Ridge

_PENALTY = 1.0
_INTERCEPT_FEATURE = 10.0  # so large that the intercept is hardly penalised
_INVERSE_TEMPERATURES = np.geomspace(1, 100, 13)


@dataclass(frozen=True)
class RidgeHead:
    weight: np.ndarray
    """[layer x width, answer]"""
    bias: np.ndarray

    def predict_proba(self, embeddings: np.ndarray) -> np.ndarray:
        return softmax(self.compute_logits(embeddings))

    def compute_logits(self, embeddings: np.ndarray) -> np.ndarray:
        return embeddings.reshape(len(embeddings), len(self.weight)) @ self.weight + self.bias

    @classmethod
    def fit(
        cls,
        embeddings: np.ndarray,
        targets: np.ndarray,
        group_ids: np.ndarray,
        answer_embeddings: np.ndarray,
    ) -> tuple[RidgeHead, np.ndarray]:
        """Also returns each text's probabilities from a fit without that text's group.

        Each of `answer_embeddings` [form, answer, layer, width] is one more example, so that an
        answer which few texts or none were given can still be predicted.
        """
        text_count, answer_count = targets.shape
        mean, scale = fit_standardizer(embeddings)
        answers = answer_embeddings - answer_embeddings.mean(1, keepdims=True)
        examples = np.r_[embeddings - mean, answers.reshape(-1, *mean.shape)] / scale
        # Without an intercept, a fit would learn of a held-out group from the centring.
        intercepts = np.full(len(examples), _INTERCEPT_FEATURE)
        ridge = Ridge(np.c_[examples.reshape(len(examples), -1), intercepts], _PENALTY)
        prior = targets.mean(0)
        centred = np.r_[targets, np.tile(np.eye(answer_count), (len(answers), 1))] - prior
        group_ids = group_ids if len(set(group_ids)) > 1 else np.arange(text_count)
        group_ids = np.r_[group_ids, -1 - np.arange(len(examples) - text_count)]
        held_out = prior + ridge.predict_held_out(centred, group_ids)[:text_count]
        inverse_temperature, bias = _calibrate(held_out, targets)
        weights = inverse_temperature * ridge.fit_weights(centred)
        weight = weights[:-1] / np.repeat(scale, mean.shape[1])[:, None]
        intercept = inverse_temperature * prior + _INTERCEPT_FEATURE * weights[-1]
        head = cls(weight, intercept + bias - mean.flatten() @ weight)
        return head, softmax(inverse_temperature * held_out + bias)


def fit_standardizer(embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mean, and a scale for each layer, that give an average text length 1."""
    mean = embeddings.mean(0, dtype=float)
    variances = ((embeddings - mean) ** 2).sum(2).mean(0)
    return mean, np.sqrt(variances * len(mean))[:, None] + 1e-6


def _calibrate(held_out: np.ndarray, targets: np.ndarray) -> tuple[float, np.ndarray]:
    """An inverse temperature and biases that turn held-out predictions into probabilities.

    Regression shrinks towards the common answer. The biases restore each answer's share.
    """
    labels = decode_class_indices(targets)
    counts = np.bincount(labels, minlength=targets.shape[1]) + 0.25
    shares = counts / counts.sum()
    # Smoothed labels (Platt, 1999). With separable answers, the sharpest fit would otherwise win,
    # and its boundary could lie at the very edge of the common answer.
    smoothing = 1 / len(labels)
    smoothed = (1 - smoothing) * np.eye(len(counts))[labels] + smoothing * shares

    def fit_bias(inverse_temperature: float) -> np.ndarray:
        logits = inverse_temperature * held_out
        bias = np.log(shares) - logits.mean(0)
        for _ in range(40):
            bias += np.log(shares / softmax(logits + bias).mean(0).clip(1e-12))
        return bias

    def compute_loss(inverse_temperature: float) -> float:
        probabilities = softmax(inverse_temperature * held_out + fit_bias(inverse_temperature))
        return -(smoothed * np.log(probabilities.clip(1e-12))).sum(1).mean()

    best = float(min(_INVERSE_TEMPERATURES, key=compute_loss))
    return best, fit_bias(best)
