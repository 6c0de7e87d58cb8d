"""Macro F1 on a labelled sample, with an interval from the delta method."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tellwhy.asking.estimation import Z_95, compute_wilson_bounds


def count_confusions(labels: np.ndarray, predictions: np.ndarray, answer_count: int) -> np.ndarray:
    """[label, prediction]"""
    cells = np.bincount(labels * answer_count + predictions, minlength=answer_count**2)
    return cells.reshape(answer_count, answer_count)


@dataclass(frozen=True)
class MacroF1:
    """The mean is over the answers that occur as a label or a prediction."""

    confusion: np.ndarray

    @cached_property
    def value(self) -> float:
        totals = self.confusion.sum(0) + self.confusion.sum(1)
        return float((2 * self.confusion.diagonal()[totals > 0] / totals[totals > 0]).mean())

    @cached_property
    def influence(self) -> np.ndarray:
        """[label, prediction]: how much one more such row would change the value."""
        totals = self._smoothed.sum(0) + self._smoothed.sum(1)
        slopes = 2 * self._smoothed.diagonal() / totals.clip(1e-9) ** 2
        gains = np.diag(2 / totals.clip(1e-9))
        return (gains - slopes[:, None] - slopes) / np.count_nonzero(totals)

    @cached_property
    def variance(self) -> float:
        return float((self._smoothed * self.influence**2).sum())

    def compute_bounds(self, z: float = Z_95) -> np.ndarray:
        """Wilson's [low, high], for the sample size at which a share has the same variance."""
        smoothed_value = MacroF1(self._smoothed).value
        sample_size = smoothed_value * (1 - smoothed_value) / max(self.variance, 1e-12)
        return compute_wilson_bounds(self.value, sample_size or self.confusion.sum(), z)

    @cached_property
    def _smoothed(self) -> np.ndarray:
        """With half a hit and half an error for each answer, so that no variance is 0."""
        occurs = (self.confusion.sum(0) + self.confusion.sum(1)) > 0
        errors = np.outer(occurs, occurs) * (1 - np.eye(len(occurs))) / (occurs.sum() - 1 or 1)
        return self.confusion + (np.diag(occurs) + errors) / 2


def compute_difference_interval(
    labels: np.ndarray, first: np.ndarray, second: np.ndarray, answer_count: int
) -> list[float]:
    """[low, estimate, high] of the macro F1 of `first` less that of `second`, on the same rows.

    It combines their own intervals, allowing for their correlation (Newcombe, 1998).
    """
    a, b = (MacroF1(count_confusions(labels, values, answer_count)) for values in (first, second))
    covariance = a.influence[labels, first] @ b.influence[labels, second]
    correlation = covariance / max(np.sqrt(a.variance * b.variance), 1e-12)
    a_margins, b_margins = (
        abs(a.compute_bounds() - a.value),
        abs(b.compute_bounds() - b.value)[::-1],
    )
    below, above = np.sqrt(a_margins**2 + b_margins**2 - 2 * correlation * a_margins * b_margins)
    difference = a.value - b.value
    return [float(difference - below), difference, float(difference + above)]
