"""How near each text's embedding is to each answer's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tellwhy.asking.embedder import Embedder
from tellwhy.asking.question import Question
from tellwhy.asking.teachers.base import Reader, ScoringBatch, TeacherContext

MAX_CANDIDATES = 6
"""The most answers that a slow teacher scores for one text of a question with many."""
_MAX_WITHOUT_SELECTION = 8


class SimilarityScorer(Reader):
    name = "similarity"
    calibration = 0
    trust = 0.75
    stored_type = "Similarity"

    def __init__(self, embedder: Embedder) -> None:
        self.embedder = embedder

    @classmethod
    def create(cls, question: Question, context: TeacherContext) -> list[Reader]:
        return [] if question.is_scale else [cls(context.embedder)]

    @classmethod
    def load(cls, stored: dict[str, Any], question: Question, context: TeacherContext) -> Reader:
        return cls(context.embedder)

    def find_out_of_vocabulary(self, texts: Sequence[str]) -> np.ndarray:
        return self.embedder.find_out_of_vocabulary(texts)

    def get_metadata(self) -> dict[str, Any]:
        return {"model": self.embedder.ref}

    def score(self, question: Question, rows: ScoringBatch) -> np.ndarray:
        return compute_cosines(rows.embeddings, embed_answers(question, self.embedder))


def embed_answers(question: Question, embedder: Embedder) -> np.ndarray:
    """[form, answer, layer, width]: each answer's statement, and its name if that has a meaning.

    An answer without a statement is all 0.
    """
    forms = [question.statements] + [list(question.meanings)] * (not question.is_polar)
    result = embedder.embed([text or "" for form in forms for text in form])
    has_statement = np.array([text is not None for form in forms for text in form])
    return (result * has_statement[:, None, None]).reshape(len(forms), -1, *result.shape[1:])


def compute_cosines(embeddings: np.ndarray, answers: np.ndarray) -> np.ndarray:
    return embeddings[:, -1] @ answers[:, :, -1].mean(0).T


def select_candidates(
    question: Question, embeddings: np.ndarray, answers: np.ndarray
) -> np.ndarray:
    """[text, answer]: all answers if they are few, and else those nearest to each text."""
    ranks = (-compute_cosines(embeddings, answers)).argsort(1).argsort(1)
    is_few = len(question.answers) <= _MAX_WITHOUT_SELECTION and not question.is_format_2
    return (ranks < MAX_CANDIDATES) | is_few | question.is_scale
