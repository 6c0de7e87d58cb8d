"""A two-class probe as a detector: its threshold, and its scores at a false-positive rate.

Class 0 is benign, and class 1 is the one to detect.
"""

import math
from typing import Any

import numpy as np

from tellwhy.core import metrics
from tellwhy.core.errors import require
from tellwhy.core.labels import MISSING
from tellwhy.core.progress import warn

DEFAULT_FALSE_POSITIVE_RATE = 0.01
_RESAMPLE_COUNT = 1000
_TIE_MARGIN = 1e-4  # a logit that equals the threshold is not flagged


def compute_threshold(benign_scores: np.ndarray, false_positive_rate: float) -> float:
    """The split-conformal threshold: a new benign row exceeds it with at most that probability.

    With too few rows for that rate, it is their highest score.
    """
    rank = math.ceil(round((len(benign_scores) + 1) * (1 - false_positive_rate), 9))
    return float(np.sort(benign_scores)[min(rank, len(benign_scores)) - 1]) + _TIE_MARGIN


def check_false_positive_rate(rate: float, benign_count: int | None = None) -> None:
    require(0 < rate < 1, f"false_positive_rate must be between 0 and 1, not {rate}.")
    if benign_count is not None and (benign_count + 1) * rate < 1 - 1e-9:
        warn(
            f"{benign_count:,} benign rows bound the false-positive rate only by "
            f"{1 / (benign_count + 1):.1%}. A rate of {rate:.2%} needs {math.ceil(1 / rate) - 1:,}."
        )


def score_detector(
    labels: np.ndarray,
    probabilities: np.ndarray,
    false_positive_rate: float | None = None,
    group_ids: np.ndarray | None = None,
) -> dict[str, Any]:
    """`metrics.score`, and for two classes the detection scores with their 95% intervals.

    `recall_at_fpr` is read off these rows' ROC curve. `recall` and `false_positive_rate` are at the
    model's own threshold. The bootstrap resamples whole groups.
    """
    scores, rate = metrics.score(labels, probabilities), false_positive_rate
    is_scored = (labels != MISSING) & ~np.isnan(probabilities).any(1)
    if probabilities.shape[1] != 2 or scores.get("auroc") is None:
        return scores
    rate = rate or DEFAULT_FALSE_POSITIVE_RATE
    is_positive, p = labels[is_scored] == 1, probabilities[is_scored]
    group_ids = np.arange(len(p)) if group_ids is None else group_ids[is_scored]
    groups = np.unique(group_ids, return_inverse=True)[1]
    with np.errstate(divide="ignore"):  # log-odds keep the order of probabilities near 1
        ranks = np.unique(np.log(p[:, 0]) - np.log(p[:, 1]), return_inverse=True)[1]

    def measure(weights: np.ndarray) -> tuple[float, float]:
        positives, negatives = (
            np.bincount(ranks, weights * m) for m in (is_positive, ~is_positive)
        )
        if not (positives.any() and negatives.any()):
            return math.nan, math.nan
        positives, negatives = positives / positives.sum(), negatives / negatives.sum()
        auroc = negatives @ (positives.cumsum() - positives / 2)
        return auroc, positives[negatives.cumsum() <= rate + 1e-12].sum()

    generator, group_count = np.random.default_rng(0), groups.max() + 1
    draws = (generator.integers(group_count, size=group_count) for _ in range(_RESAMPLE_COUNT))
    resampled = [measure(np.bincount(draw, minlength=group_count)[groups]) for draw in draws]
    auroc_interval, recall_interval = np.nanquantile(resampled, [0.025, 0.975], 0).clip(0, 1).T
    recall, is_flagged = min(1.0, float(measure(np.ones(len(p)))[1])), p.argmax(1) == 1
    # The bootstrap has no spread where the classes separate, so Wilson's interval bounds it.
    if np.ptp(auroc_interval) < 1e-9:
        smaller_class_size = min(is_positive.sum(), (~is_positive).sum())
        auroc_interval = metrics.interval(scores["auroc"], smaller_class_size)
    bounds = [*recall_interval, *metrics.interval(recall, is_positive.sum())]
    scores |= {
        "auroc_interval": [float(bound) for bound in auroc_interval],
        "target_fpr": rate,
        "recall_at_fpr": recall,
        "recall_at_fpr_interval": [float(min(bounds)), float(max(bounds))],
    }
    for name, mask in {"recall": is_positive, "false_positive_rate": ~is_positive}.items():
        share = float(is_flagged[mask].mean())
        scores |= {name: share, f"{name}_interval": metrics.interval(share, mask.sum())}
    return scores
