"""Scores of predictions against labels.

Importing scikit-learn takes longer than most commands spend on scoring, so these few are
written in NumPy and tested against it.
"""

from typing import Any

import numpy as np
import pandas as pd

from tellwhy.core.labels import MISSING


def interval(share: float, rows: float) -> list[float]:
    """Wilson's 95% interval, which stays inside 0 to 1 for few rows."""
    spread = 1.959964**2 / rows
    half = np.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return [float(np.clip((share + spread / 2 + h) / (1 + spread), 0, 1)) for h in (-half, half)]


def auroc(labels: np.ndarray, scores: np.ndarray) -> float | None:
    """One class against the rest, averaged over the classes that occur."""
    present = np.unique(labels)
    if len(present) < 2:
        return None
    ranks = pd.DataFrame(scores).rank().to_numpy()
    areas = []
    for label in present[-1:] if scores.shape[1] == 2 else present:
        members = labels == label
        count = members.sum()
        wins = ranks[members, label].sum() - count * (count + 1) / 2
        areas.append(wins / (count * (len(labels) - count)))
    return float(np.mean(areas))


def calibration_error(is_correct: np.ndarray, confidence: np.ndarray, bins: int = 10) -> float:
    """The expected gap between confidence and accuracy, over bins of equal width."""
    bin_indices = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(bin_indices, confidence - is_correct)).sum() / len(is_correct))


def score(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, Any]:
    """Scores `probabilities[row, class]` on the rows with a label and an answer, if any."""
    labelled = (np.asarray(labels) != MISSING) & ~np.isnan(probabilities).any(1)
    labels, probabilities = np.asarray(labels)[labelled], np.asarray(probabilities)[labelled]
    if not len(labels):
        return {}
    predicted = probabilities.argmax(1)
    is_correct = predicted == labels
    classes = probabilities.shape[1]
    true_positives, true_counts, predicted_counts = (
        np.bincount(values, minlength=classes) for values in (labels[is_correct], labels, predicted)
    )
    occurs = true_counts + predicted_counts > 0
    return {
        "rows": len(labels),
        "accuracy": float(is_correct.mean()),
        "interval": interval(is_correct.mean(), len(labels)),
        "balanced_accuracy": float(
            (true_positives[true_counts > 0] / true_counts[true_counts > 0]).mean()
        ),
        "macro_f1": float(
            (2 * true_positives[occurs] / (true_counts + predicted_counts)[occurs]).mean()
        ),
        "auroc": auroc(labels, probabilities),
        "calibration_error": calibration_error(is_correct, probabilities.max(1)),
    }
