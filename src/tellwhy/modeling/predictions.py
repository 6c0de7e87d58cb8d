"""The result type of every predictor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tellwhy.core.labels import MISSING, decode_labels

type Span = tuple[int, int]
"""[start, end) in characters."""


def join_spans(text: str, spans: Sequence[Span]) -> str:
    return " … ".join(text[start:end] for start, end in spans)


@dataclass(frozen=True)
class Predictions:
    classes: list[Any]
    probabilities: np.ndarray
    """[text, class], with NaN for a text that has no answer."""
    highlights: Sequence[list[Span]] | None = None
    answered_by: Sequence[str | None] | None = None
    format_evidence: Callable[[str, Sequence[Span]], str] = join_spans
    novelty: tuple[int, int] = (0, 0)
    """How many texts of a sample are unlike those that the model learned from, and its size."""
    evidence: Any = None
    """Each text's evidence as a string, where no spans could slice the cell."""

    @property
    def labels(self) -> list[Any]:
        return decode_labels(decode_class_indices(self.probabilities), self.classes)

    def to_columns(self, texts: Sequence[str]) -> dict[str, list[Any]]:
        """The output columns. `texts` are needed only if there are highlights."""
        labels = self.labels
        columns: dict[str, list[Any]] = {
            "prediction": labels,
            "probability": self.probabilities.max(1).astype(float).round(6).tolist(),
        }
        if self.highlights is not None:
            rows = list(zip(texts, self.highlights, labels, strict=True))
            columns["highlight"] = [
                None if label is None else list(map(list, spans)) for _, spans, label in rows
            ]
            columns["evidence"] = [
                None if label is None else self.format_evidence(text, spans)
                for text, spans, label in rows
            ]
        if self.evidence is not None:
            columns["evidence"] = list(self.evidence)
        if self.answered_by is not None:
            columns["answered_by"] = list(self.answered_by)
        return columns


def has_scores(scores: np.ndarray) -> np.ndarray:
    return np.isfinite(scores).any(1)


def decode_class_indices(scores: np.ndarray) -> np.ndarray:
    """Each row's highest-scoring class, or MISSING for a row without scores."""
    return np.where(has_scores(scores), np.nan_to_num(scores, nan=-np.inf).argmax(1), MISSING)


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def override_with_labels(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Replaces each labelled row's probabilities with its one-hot label."""
    one_hot = np.eye(probabilities.shape[1])[labels]
    return np.where(labels[:, None] == MISSING, probabilities, one_hot)


def compute_margins(scores: np.ndarray) -> np.ndarray:
    """The gap between each row's two highest scores."""
    second, first = np.sort(scores, 1)[:, -2:].T
    return first - second


def argsort_by_margin(probabilities: np.ndarray) -> np.ndarray:
    """Orders rows from the least sure to the most."""
    return np.argsort(compute_margins(probabilities), kind="stable")
