"""Ridge regression on NumPy arrays or PyTorch tensors, with closed-form held-out predictions."""

import sys
from typing import Any

import numpy as np

type Array = Any
"""A NumPy array or a PyTorch tensor."""


class Ridge:
    """Factorizes `features` [row, width] once, for any targets. It fits no intercept.

    The cost is linear in the larger of the two dimensions.
    """

    def __init__(self, features: Array, penalty: float, sample_weights: Array = None) -> None:
        self._xp: Any = np if isinstance(features, np.ndarray) else sys.modules["torch"]
        self._features, self._penalty, self._sample_weights = features, penalty, sample_weights
        weighted = features if sample_weights is None else features * sample_weights[:, None]
        is_wide = len(features) <= features.shape[1]
        gram = weighted @ features.T if is_wide else features.T @ weighted
        inverse = self._xp.linalg.inv(gram + penalty * self._get_identity(len(gram)))
        self.projection = inverse @ weighted if is_wide else weighted @ inverse
        """[row, width]: each row's contribution to the weights, for a target of 1."""

    def fit_weights(self, targets: Array) -> Array:
        """[width, output] for `targets` [row, output]."""
        return self.projection.T @ targets

    def compute_leverages(self) -> Array:
        return (self._features * self.projection).sum(1)

    def predict_held_out(self, targets: Array, group_ids: np.ndarray | None = None) -> Array:
        """Each row's prediction from a fit without its group, by default without that row."""
        features = self._features
        residuals = targets - features @ self.fit_weights(targets)
        errors = residuals / (1 - self.compute_leverages())[:, None]
        if group_ids is None:
            return targets - errors
        order = np.argsort(group_ids, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(group_ids[order])) + 1):
            if len(rows) > features.shape[1]:  # refitting is cheaper than the closed form
                others = np.setdiff1d(order, rows)
                weights = None if self._sample_weights is None else self._sample_weights[others]
                refitted = Ridge(features[others], self._penalty, weights)
                errors[rows] = targets[rows] - features[rows] @ refitted.fit_weights(
                    targets[others]
                )
            elif len(rows) > 1:
                system = self._get_identity(len(rows)) - features[rows] @ self.projection[rows].T
                errors[rows] = self._xp.linalg.solve(system, residuals[rows])
        return targets - errors

    def _get_identity(self, size: int) -> Array:
        return self._xp.eye(size, dtype=self._features.dtype, device=self._features.device)
