"""A run of `ask` or `learn` in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.asking.annotations import Annotations, Examples
from tellwhy.asking.classifiers import STUDENT, TEACHERS
from tellwhy.asking.dataset import TextDataset
from tellwhy.asking.documents import format_quote
from tellwhy.asking.question import Tag
from tellwhy.asking.results import LLM, PERSON, AskResults
from tellwhy.core.labels import MISSING
from tellwhy.modeling.predictions import (
    Predictions,
    Span,
    decode_class_indices,
    has_scores,
    override_with_labels,
)


@dataclass(frozen=True, kw_only=True)
class QuestionRun:
    """One question's state. Arrays are by text index, and a missing answer is MISSING or NaN."""

    results: AskResults
    initial_probabilities: np.ndarray
    """[text, answer] before any label. Each correction starts from them."""
    model_probabilities: np.ndarray
    """The current model's, before a label overrides them."""
    teacher_scored: np.ndarray
    probe_predictions: np.ndarray
    highlights: list[list[Span]]
    annotations: Annotations
    gold_labels: np.ndarray
    """The file's own labels, which only score. Duplicates may differ, so they are by row."""
    parts: dict[str, Any]
    """The stored models, by role."""
    llm_answered: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    """The texts whose `model_probabilities` are the LLM's. It is empty without --llm."""
    examples: Examples | None = None

    @property
    def answered_mask(self) -> np.ndarray:
        return has_scores(self.model_probabilities)

    @property
    def unlabelled_mask(self) -> np.ndarray:
        """The texts that a person may be asked about."""
        return self.answered_mask & (self.annotations.labels == MISSING)

    @property
    def training_labels(self) -> np.ndarray:
        """The labels that the model may learn from."""
        annotations = self.annotations
        return np.where(self.answered_mask & (annotations.weights > 0), annotations.labels, MISSING)

    @property
    def final_probabilities(self) -> np.ndarray:
        return override_with_labels(self.model_probabilities, self.annotations.labels)

    @property
    def final_answers(self) -> np.ndarray:
        return decode_class_indices(self.final_probabilities)

    @property
    def held_out_answers(self) -> np.ndarray:
        """For the sampling frame, the answers of the latest model that had not seen each label."""
        return np.where(
            self.training_labels == MISSING,
            decode_class_indices(self.model_probabilities),
            decode_class_indices(self.annotations.baseline_probabilities),
        )

    @property
    def answered_by(self) -> np.ndarray:
        sources = np.where(self.teacher_scored, TEACHERS, STUDENT).astype(object)
        sources[~self.answered_mask] = None
        sources[np.flatnonzero(self.llm_answered)] = LLM
        sources[self.annotations.labels != MISSING] = PERSON
        return sources

    @property
    def predictions(self) -> Predictions:
        answers, answered_by = self.results.answers, self.answered_by.tolist()
        probabilities = self.final_probabilities
        return Predictions(answers, probabilities, self.highlights, answered_by, format_quote)


@dataclass(frozen=True)
class AskRun:
    question: str
    frame: pd.DataFrame
    """The user's rows."""
    text_column: str
    dataset: TextDataset
    questions: Mapping[Tag, QuestionRun]
    settings: dict[str, Any]

    @property
    def answered_questions(self) -> dict[Tag, QuestionRun]:
        """Omits the tags for which nothing was found."""
        return {tag: state for tag, state in self.questions.items() if state.answered_mask.any()}
