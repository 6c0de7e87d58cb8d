"""Runs the teachers on a batch: on excerpts, and on the candidate answers of each text."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tellwhy.asking.task import Task
from tellwhy.asking.teachers.base import Reader, ScoringBatch
from tellwhy.asking.teachers.similarity import MAX_CANDIDATES, compute_cosines

_WIDER_CANDIDATES = 18
_COSINE_WEIGHT = 20.0  # in log-odds


def score_with_teachers(
    task: Task, teachers: Sequence[Reader], batch: ScoringBatch
) -> tuple[dict[str, np.ndarray], ScoringBatch]:
    """Each teacher's scores, and the batch that they read, which later teachers must be given."""
    batch, question, scores = task.add_excerpts(batch), task.question, {}
    judge = next((teacher for teacher in teachers if teacher.scores_answers_separately), None)
    if judge and not batch.candidate_mask.all() and not question.is_format_2:
        scores[judge.name], batch = _revise_candidates(task, judge, batch)
    for teacher in teachers:
        if teacher.name not in scores:
            scores[teacher.name] = teacher.score_batch(question, batch)
    return scores, batch


def _revise_candidates(
    task: Task, judge: Reader, batch: ScoringBatch
) -> tuple[np.ndarray, ScoringBatch]:
    """Where a text entails none of its nearest answers, the next nearest may replace them."""
    scores = judge.score_batch(task.question, batch)
    indices = np.flatnonzero(np.isfinite(scores).any(1) & ~(scores > 0).any(1))
    if not len(indices):
        return scores, batch
    cosines = compute_cosines(batch.embeddings[indices], task.answer_embeddings)
    added = (_rank_descending(cosines) < _WIDER_CANDIDATES) & ~batch.candidate_mask[indices]
    added_scores = judge.score_batch(
        task.question, replace(batch.take(indices), candidate_mask=added)
    )
    scores[indices] = np.where(added, added_scores, scores[indices])
    combined = np.nan_to_num(scores[indices], nan=-1e4) + _COSINE_WEIGHT * cosines
    mask = batch.candidate_mask.copy()
    mask[indices] = _rank_descending(combined) < MAX_CANDIDATES
    return np.where(mask, scores, np.nan), replace(batch, candidate_mask=mask)


def _rank_descending(values: np.ndarray) -> np.ndarray:
    return (-values).argsort(1).argsort(1)
