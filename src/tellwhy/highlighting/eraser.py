"""The scores of ERASER (DeYoung et al. 2020), on words that are numbered within each text."""

from collections.abc import Callable, Sequence

import numpy as np

Masks = Sequence[np.ndarray]
"""For each text, whether each of its words is kept."""

AOPC_PERCENTS = (1, 5, 10, 20, 50)


def iou_f1(predicted: Sequence[np.ndarray], gold: Sequence[np.ndarray]) -> dict[str, float]:
    """Each text has an array [span, 2] of [start, end) word numbers."""
    counts = []
    for spans, gold_spans in zip(predicted, gold, strict=True):
        both = np.minimum.outer(spans[:, 1], gold_spans[:, 1])
        both -= np.maximum.outer(spans[:, 0], gold_spans[:, 0])
        either = np.diff(spans) + np.diff(gold_spans).T - both
        close = 2 * both >= either
        hits = close.any(1).sum()
        # Two hits on one gold span recall it once, so that recall cannot pass 1.
        counts.append((hits, len(spans), min(hits, close.any(0).sum()), len(gold_spans)))
    hits, called, recalled, marked = np.array(counts).T

    def f1(precision: float, recall: float) -> float:
        return float(2 * precision * recall / (precision + recall)) if recall else 0.0

    def pooled(top: np.ndarray, bottom: np.ndarray) -> float:
        return top.sum() / max(bottom.sum(), 1)

    def averaged(top: np.ndarray, bottom: np.ndarray) -> float:
        return pooled(top / bottom.clip(1), bottom > 0)

    return {
        "highlight_iou_f1": f1(pooled(hits, called), pooled(recalled, marked)),
        "highlight_iou_f1_macro": f1(averaged(hits, called), averaged(recalled, marked)),
    }


def auprc(scores: np.ndarray, marked: np.ndarray) -> float:
    """The trapezoid area under one text's precision-recall curve. Tied words enter together."""
    _, level = np.unique(-scores, return_inverse=True)
    hits = np.bincount(level, marked).cumsum()
    precision = np.r_[1, hits / np.bincount(level).cumsum()]
    recall = np.r_[0, hits / max(hits[-1], 1)]
    return float(np.diff(recall) @ (precision[1:] + precision[:-1]) / 2)


def erasure_scores(
    predict: Callable[[Masks], np.ndarray],
    kept: Masks,
    word_scores: Sequence[np.ndarray] | None = None,
    answers: np.ndarray | None = None,
) -> dict[str, float]:
    """Sufficiency and comprehensiveness, and with `word_scores` the AOPC of each.

    `predict` gives probabilities [text, class] from the kept words, which may be none; NaN counts
    as equal odds. `answers` are the classes to follow, by default those from the whole texts.
    """

    def probabilities(masks: Masks) -> np.ndarray:
        predicted = predict(masks)
        return np.nan_to_num(predicted, nan=1 / predicted.shape[1])

    whole = probabilities([np.ones(len(mask), bool) for mask in kept])
    followed = np.arange(len(kept)), whole.argmax(1) if answers is None else answers

    def drops(masks: Masks) -> list[float]:
        sides = masks, [~mask for mask in masks]
        return [float((whole - probabilities(side))[followed].mean()) for side in sides]

    names = "sufficiency", "comprehensiveness"
    scores = dict(zip(names, drops([np.asarray(mask, bool) for mask in kept]), strict=True))
    if word_scores is not None:
        ranks = [
            np.argsort(-np.asarray(row_scores), kind="stable").argsort()
            for row_scores in word_scores
        ]
        curves = [drops([100 * r < percent * len(r) for r in ranks]) for percent in AOPC_PERCENTS]
        means = np.mean(curves, 0).tolist()
        scores |= {f"aopc_{name}": mean for name, mean in zip(names, means, strict=True)}
    return scores
