"""The cascade's student, which predicts the LLM's answers to the texts that have not been sent."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, optimize, special

_PENALTY = 1.0
_LOCAL_WEIGHT = 0.2
_PRIOR_SLOPES, _SLOPE_PRECISIONS = (6.0, 0.15), (1 / 16, 4.0)


class ProxyModel:
    """Ridge regression on embeddings, of what the local probabilities miss of the LLM's.

    It is refitted between requests, so it is updated by the Woodbury identity and not solved anew.
    """

    def __init__(self, embeddings: np.ndarray, local_probabilities: Sequence[np.ndarray]) -> None:
        centred = embeddings.reshape(len(embeddings), -1).astype(np.float32)
        centred -= centred.mean(0)
        centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9
        self._features = np.hstack([centred, np.ones((len(centred), 1), np.float32)])
        self._local_probabilities = np.hstack(local_probabilities)
        self._splits = np.cumsum([p.shape[1] for p in local_probabilities])[:-1]
        self._covariance = np.eye(self._features.shape[1], dtype=np.float32) / _PENALTY
        self._weights = np.zeros((len(self._covariance), self._local_probabilities.shape[1]), "f4")
        self._indices = np.zeros(0, int)
        self._targets = self._local_probabilities[:0]
        self._leverages = np.zeros(0)

    def update(self, indices: np.ndarray, targets: Sequence[np.ndarray]) -> None:
        """Adds the texts `indices`, with the LLM's probabilities for each question."""
        features, new_targets = self._features[indices], np.hstack(targets)
        projected = features @ self._covariance
        variances = projected @ features.T
        cholesky = linalg.cholesky(variances + np.eye(len(indices), dtype="f4"), lower=True)
        whitened = linalg.solve_triangular(cholesky, projected, lower=True)
        residuals = new_targets - _LOCAL_WEIGHT * self._local_probabilities[indices]
        residuals -= features @ self._weights
        self._weights += whitened.T @ linalg.solve_triangular(cholesky, residuals, lower=True)
        self._covariance -= whitened.T @ whitened
        self._indices = np.r_[self._indices, indices]
        self._targets = np.vstack([self._targets, new_targets])
        self._leverages = np.r_[self._leverages, variances.diagonal()]
        self._leverages -= np.square(self._features[self._indices] @ whitened.T).sum(1)

    def compute_scores(self) -> np.ndarray:
        """The regression's output. A training text gets its leave-one-out output."""
        scores = _LOCAL_WEIGHT * self._local_probabilities + self._features @ self._weights
        residuals = self._targets - scores[self._indices]
        scores[self._indices] = self._targets - residuals / (1 - self._leverages[:, None])
        return scores

    def predict_proba(self) -> list[np.ndarray]:
        """For each question, [text, answer], calibrated on the leave-one-out scores."""
        arrays = (self.compute_scores(), self._local_probabilities, self._targets)
        return [
            _calibrate(np.dstack([scores, np.log(local + 0.01 / local.shape[1])]), self._indices, y)
            for scores, local, y in zip(*(np.hsplit(a, self._splits) for a in arrays), strict=True)
        ]


def _calibrate(scores: np.ndarray, indices: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """A softmax of `scores` [text, answer, 2], with two slopes and an offset for each answer."""
    answer_count, training_scores = targets.shape[1], scores[indices]
    targets = np.eye(answer_count)[targets.argmax(1)]  # agreement is with the LLM's answer alone
    prior = np.r_[_PRIOR_SLOPES, np.zeros(answer_count)]
    precisions = np.r_[_SLOPE_PRECISIONS, np.ones(answer_count)]

    def compute_objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = special.log_softmax(training_scores @ weights[:2] + weights[2:], 1)
        residuals, offsets = np.exp(log_probabilities) - targets, weights - prior
        gradient = np.r_[np.tensordot(residuals, training_scores), residuals.sum(0)]
        loss = precisions @ offsets**2 / 2 - (targets * log_probabilities).sum()
        return loss, gradient + precisions * offsets

    weights = optimize.minimize(compute_objective, prior, jac=True, method="L-BFGS-B", tol=1e-4).x
    return special.softmax(scores @ weights[:2] + weights[2:], 1)
