"""A person's labels for one question, how each was chosen, and the design of its audits."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum

import numpy as np

from tellwhy.asking.dataset import TextDataset
from tellwhy.asking.documents import Document
from tellwhy.asking.question import Tag
from tellwhy.core.labels import MISSING
from tellwhy.modeling.predictions import has_scores


class LabelSource(IntEnum):
    """How a text came to be labelled. The values are stored."""

    REQUESTED = 0
    """`review` chose it, without knowing its label."""
    AUDITED = 1
    """It was drawn at random. Its label measures the model, and never trains it."""
    VOLUNTEERED = 2
    """The user chose it among the run's answers."""
    IMPORTED = 3
    """It comes from a table of labelled texts, or from an earlier run."""


@dataclass(frozen=True)
class Label:
    tag: Tag
    text: int | Document
    """The index of one of the run's texts, or a text from elsewhere."""
    answer: int
    source: LabelSource


@dataclass(frozen=True)
class Annotations:
    """The labels of the run's own texts, by text index."""

    labels: np.ndarray
    """The index of an answer, or MISSING."""
    sources: np.ndarray
    """A `LabelSource`, or MISSING."""
    weights: np.ndarray
    """From 0 to 1: how much each label counts in training."""
    sampling_frame: np.ndarray
    """A mask of the texts that audits draw from: those unlabelled at the first audit."""
    baseline_probabilities: np.ndarray
    """The model's probabilities at the first audit. Until then, the array is empty."""

    @classmethod
    def create_empty(cls, text_count: int, answer_count: int) -> Annotations:
        missing, zeros = np.full(text_count, MISSING), np.zeros(text_count)
        return cls(missing, missing, zeros, zeros > 0, np.zeros((0, answer_count)))

    @property
    def audited(self) -> np.ndarray:
        return self.sources == LabelSource.AUDITED

    def update(
        self,
        labels: np.ndarray,
        sources: np.ndarray,
        weights: np.ndarray,
        probabilities: np.ndarray,
    ) -> Annotations:
        """`probabilities` are the current model's. A text that was audited once stays so."""
        audited = self.audited | (sources == LabelSource.AUDITED)
        sources = np.where(audited, LabelSource.AUDITED, sources)
        updated = replace(self, labels=labels, sources=sources, weights=weights * ~audited)
        if self.audited.any() or not audited.any():
            return updated
        frame = has_scores(probabilities) & (self.labels == MISSING)
        return replace(updated, sampling_frame=frame, baseline_probabilities=probabilities)

    def get_audit_rows(self, dataset: TextDataset) -> np.ndarray:
        """The frame's rows in audit order, up to the last text that an audit labelled.

        They include rows that were left blank, or that an audit omitted because a review had
        labelled them. Without those, the sample would not be random.
        """
        rows = dataset.audit_permutation
        rows = rows[self.sampling_frame[dataset.text_indices[rows]]]
        indices = dataset.text_indices[rows]
        positions = np.unique(dataset.canonical_indices[indices], return_index=True)[1]
        return rows[: positions[self.audited[indices[positions]]].max(initial=-1) + 1]


@dataclass(frozen=True)
class Examples:
    """Imported labels of texts that are not in the run's file. The texts are not kept."""

    keys: np.ndarray
    """[example, byte]: each text's `get_label_key`."""
    labels: np.ndarray
    weights: np.ndarray
    initial_probabilities: np.ndarray
    embeddings: np.ndarray

    def extend(self, newer: Examples) -> Examples:
        """Where both have a text, the label in `newer` stands."""
        arrays = [np.r_[getattr(newer, f.name), getattr(self, f.name)] for f in fields(self)]
        indices = np.sort(np.unique(arrays[0], axis=0, return_index=True)[1])
        return Examples(*(array[indices] for array in arrays))


def compute_selection_weight(agrees: np.ndarray) -> float:
    """The training weight of self-selected labels, from which of them agree with the model.

    If few agree, the user looked for errors. The rows that she passed over are then mostly right,
    and any answer that training changed among them would more likely become wrong.
    """
    return float(min(1, 2 * agrees.mean()) ** 2) if len(agrees) else 0.0
