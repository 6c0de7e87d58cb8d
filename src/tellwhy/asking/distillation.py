"""The teachers' scores on the pool, and the pseudo-labels that the student learns from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from tellwhy.asking.dataset import TextDataset
from tellwhy.asking.head import RidgeHead
from tellwhy.asking.label_model import LabelModel
from tellwhy.asking.teachers.base import Reader
from tellwhy.core.errors import require
from tellwhy.modeling.predictions import has_scores

_STUDENT_WEIGHT = 0.3


class SamplingSource(IntEnum):
    """Why the teachers scored a text. The values are stored."""

    UNSCORED = 0
    RANDOM = 1
    UNCERTAINTY = 2


@dataclass
class TeacherScores:
    sources: np.ndarray
    """The `SamplingSource` of each text in the pool."""
    by_teacher: dict[str, np.ndarray] = field(default_factory=dict)
    """[text, answer], with NaN for what the teacher did not score."""
    conditional_masks: dict[str, np.ndarray] = field(default_factory=dict)
    """For an expensive teacher, the texts that it scored only if the others were undecided."""

    @property
    def unconditional(self) -> dict[str, np.ndarray]:
        """`by_teacher` without those scores, on which teachers can be compared without bias."""
        return self.by_teacher | {
            name: np.where(mask[:, None], np.nan, self.by_teacher[name])
            for name, mask in self.conditional_masks.items()
        }

    @property
    def random_mask(self) -> np.ndarray:
        return self.sources == SamplingSource.RANDOM

    @property
    def unscored_indices(self) -> np.ndarray:
        return np.flatnonzero(self.sources == SamplingSource.UNSCORED)


@dataclass(frozen=True)
class PseudoLabels:
    """Each array is [text, answer] over the pool, with NaN where there is no value."""

    label_model: LabelModel
    teacher_probabilities: np.ndarray
    head: RidgeHead | None
    student_probabilities: np.ndarray
    """For a text that the teachers scored, they come from a fit without that text."""

    @classmethod
    def fit(
        cls,
        dataset: TextDataset,
        scores: TeacherScores,
        teachers: Sequence[Reader],
        answer_embeddings: np.ndarray | None,
        affirmative_index: int | None,
    ) -> PseudoLabels:
        """`answer_embeddings` is None for a file that is too small to train a student on."""
        label_model = LabelModel.fit(
            teachers, scores.by_teacher, scores.random_mask, scores.unconditional, affirmative_index
        )
        targets = label_model.predict_proba(scores.by_teacher)
        scored = has_scores(targets)
        require(scored.any(), "No reader could score any of these texts. Choose other --readers.")
        if answer_embeddings is None:
            return cls(label_model, targets, None, np.full(targets.shape, np.nan))
        head, held_out = RidgeHead.fit(
            dataset.embeddings[scored],
            targets[scored],
            dataset.group_ids[scored],
            answer_embeddings,
        )
        student_probabilities = head.predict_proba(dataset.embeddings)
        student_probabilities[scored] = held_out
        return cls(label_model, targets, head, student_probabilities)

    @property
    def scored_mask(self) -> np.ndarray:
        return has_scores(self.teacher_probabilities)

    @property
    def probabilities(self) -> np.ndarray:
        """A scored text gets the teachers' answer, moved towards those of similar texts."""
        teachers, student = self.teacher_probabilities, self.student_probabilities
        if self.head is None:
            return teachers
        smoothed = teachers + _STUDENT_WEIGHT * (student - teachers)
        return np.where(self.scored_mask[:, None], smoothed, student)
