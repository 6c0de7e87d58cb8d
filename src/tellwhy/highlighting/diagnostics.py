"""Signs that a highlight should not be trusted."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tellwhy.core.labels import MISSING
from tellwhy.core.splits import normalize_text
from tellwhy.highlighting.explanation import Explanation
from tellwhy.highlighting.words import overlapped, word_spans

_MIN_ROW_COUNT = 10


def diagnose(
    explanations: Sequence[Explanation],
    labels: np.ndarray,
    classes: Sequence[Any],
    keep: float,
    known: Sequence[str] = (),
) -> dict[str, Any]:
    """`warnings` holds the `known` collapses and all that these rows show."""
    warnings = [*known, *find_collapses(*word_counts(explanations), labels, classes, keep)]
    collapsed, shape = bool(warnings), shape_accuracy(explanations, labels)
    if shape and shape["encodes_class"]:
        warnings.append(
            f"the highlight's size and position alone give {shape['balanced_accuracy']:.0%} "
            "balanced accuracy, so its words may not be what carries the class"
        )
    return {"collapsed": collapsed, "shape": shape, "warnings": list(dict.fromkeys(warnings))}


def word_counts(explanations: Sequence[Explanation]) -> tuple[np.ndarray, np.ndarray]:
    """For each text, how many of the words that could be selected were, and how many there are."""
    marks = [
        overlapped(word_spans(explanation.text), explanation.spans) for explanation in explanations
    ]
    return np.array([row.sum() for row in marks]), np.array([len(row) for row in marks])


def share_by_class(
    kept: np.ndarray, words: np.ndarray, labels: np.ndarray, classes: Sequence[Any]
) -> dict[str, float]:
    return {
        str(classes[label]): float(
            kept[labels == label].sum() / max(words[labels == label].sum(), 1)
        )
        for label in np.unique(labels[labels != MISSING])
    }


def find_collapses(
    kept: np.ndarray,
    words: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[Any],
    keep: float,
    drawn: float | None = None,
) -> list[str]:
    """Each way in which the masks have run to all or nothing.

    `drawn` is the share kept in training, whose collapse a threshold would hide.
    """
    messages = []
    if drawn is not None and not keep / 4 <= drawn <= 1 - (1 - keep) / 4:
        messages.append(
            f"the masks drawn in training keep {drawn:.0%} of the words, not {keep:.0%}"
        )
    members = {"all texts": words > 0} | {
        f"class {str(classes[label])!r}": (labels == label) & (words > 0)
        for label in np.unique(labels[labels != MISSING])
    }
    for name, rows in members.items():
        if rows.sum() >= _MIN_ROW_COUNT:
            share = kept[rows].sum() / words[rows].sum()
            expected = max(keep, rows.sum() / words[rows].sum())  # each text keeps a word
            if not keep / 2 <= share <= (1 + expected) / 2:
                messages.append(
                    f"the highlight keeps {share:.0%} of the words of {name}, not {keep:.0%}"
                )
    return messages


def shape_accuracy(
    explanations: Sequence[Explanation], labels: np.ndarray
) -> dict[str, Any] | None:
    """How well the mask alone predicts the label: its size and position, but not its words.

    The balanced accuracy of a small tree under cross-validation, or None with too few rows.
    """
    common = np.flatnonzero(np.bincount(labels[labels != MISSING]) >= _MIN_ROW_COUNT)
    if len(common) < 2:
        return None
    from sklearn.model_selection import cross_val_score
    from sklearn.tree import DecisionTreeClassifier

    rows = np.flatnonzero(np.isin(labels, common))
    tree = DecisionTreeClassifier(
        max_leaf_nodes=4 * len(common), class_weight="balanced", random_state=0
    )
    shapes = [_shape(explanations[row]) for row in rows.tolist()]
    accuracy = cross_val_score(tree, shapes, labels[rows], scoring="balanced_accuracy", cv=3).mean()
    chance = 1 / len(common)
    return {
        "balanced_accuracy": float(accuracy),
        "chance": chance,
        "encodes_class": bool(accuracy > (1 + chance) / 2),
    }


def overlap(texts: Iterable[str], others: Iterable[str]) -> np.ndarray:
    """Whether each text is also among the others, up to case and spacing."""
    seen = {normalize_text(text) for text in others} - {""}
    return np.array([normalize_text(text) in seen for text in texts], dtype=bool)


def _shape(explanation: Explanation) -> list[float]:
    marks = overlapped(word_spans(explanation.text), explanation.spans)
    if not marks.any():
        return [0.0] * 6
    where = (np.flatnonzero(marks) + 0.5) / len(marks)
    return [marks.sum(), marks.mean(), len(explanation.spans), where[0], where.mean(), where[-1]]
