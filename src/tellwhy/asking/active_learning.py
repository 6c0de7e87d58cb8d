"""Which texts the teachers score: a random sample, then those that the student is unsure of."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tellwhy.asking.dataset import TextDataset
from tellwhy.asking.distillation import PseudoLabels, SamplingSource, TeacherScores
from tellwhy.asking.scoring import score_with_teachers
from tellwhy.asking.task import Task
from tellwhy.asking.teachers.base import Reader
from tellwhy.core import processes, splits
from tellwhy.modeling.predictions import argsort_by_margin, has_scores

MIN_TRAINING_TEXTS = 150
_WORD_BUDGET, _PROMPT_WORDS, _LIMIT_RANGE = 60_000, 20, (200, 600)
_TAGS_BUDGET, _MAX_SHARING_TAGS = 2.2, 4  # up to four tags share the budget of 2.2 questions
_POOL_FACTOR = 5
_ROUND_COUNT = 2
_MIN_CONFIDENCE = 0.8
_CALIBRATION_TEXTS = 120  # an expensive teacher scores these unconditionally
_CHANGE_QUANTILE, _MIN_MARGIN = 0.95, 0.5


@dataclass(frozen=True)
class Budget:
    limit: int
    """The number of texts that the teachers score for each question."""
    pool_size: int
    may_exceed: bool
    """Whether the file is so little over a default limit that every unsure text is scored."""

    @classmethod
    def from_texts(cls, texts: Sequence[str], limit: int | None, question_count: int) -> Budget:
        """The default limit is lower for long texts, and for many questions."""
        may_exceed = limit is None and question_count == 1
        if limit is None:
            words = np.mean([len(text) for text in texts]) / 6 + _PROMPT_WORDS
            share = min(1, _TAGS_BUDGET / min(question_count, _MAX_SHARING_TAGS))
            limit = int(np.clip(_WORD_BUDGET / words, *_LIMIT_RANGE) * share)
            limit = max(MIN_TRAINING_TEXTS, limit)
        pool_size = min(len(texts), limit * (_POOL_FACTOR if limit >= MIN_TRAINING_TEXTS else 1))
        return cls(limit, pool_size, may_exceed and len(texts) <= 2 * limit)

    @property
    def trains_student(self) -> bool:
        return min(self.limit, self.pool_size) >= MIN_TRAINING_TEXTS

    @property
    def random_count(self) -> int:
        """The whole pool if the limit allows it, and otherwise half the limit."""
        if self.pool_size <= self.limit:
            return self.pool_size
        return max(self.limit // 2, min(self.limit, MIN_TRAINING_TEXTS))


class ActiveLearner:
    """Construction scores the random sample, which shows whether it is worth continuing."""

    pseudo_labels: PseudoLabels

    def __init__(
        self,
        task: Task,
        teachers: Sequence[Reader],
        dataset: TextDataset,
        budget: Budget,
        seed: int,
    ) -> None:
        self.task, self.teachers, self.dataset, self.budget = task, teachers, dataset, budget
        self.pool = task.create_batch(dataset.documents[: dataset.pool_size], dataset.embeddings)
        self.scores = TeacherScores(np.full(dataset.pool_size, SamplingSource.UNSCORED))
        sample = splits.sample(dataset.pool_size, budget.random_count, seed)
        self.expensive_teacher = self._select_expensive_teacher()
        if self.expensive_teacher:
            first = splits.sample(len(sample), _CALIBRATION_TEXTS, seed)
            self.update(sample[first], SamplingSource.RANDOM)
            sample = np.delete(sample, first)
            self.scores.conditional_masks[self.expensive_teacher.name] = self.scores.sources == 0
        self.update(sample, SamplingSource.RANDOM)

    def spend_budget(self) -> None:
        for rounds_left in range(_ROUND_COUNT, 0, -1):
            remaining = self.budget.limit - np.count_nonzero(self.scores.sources)
            self.update(self.query(int(remaining) // rounds_left), SamplingSource.UNCERTAINTY)
        if self.budget.may_exceed:
            unscored = self.scores.unscored_indices
            confidence = self.pseudo_labels.student_probabilities[unscored].max(1)
            self.update(unscored[confidence < _MIN_CONFIDENCE], SamplingSource.UNCERTAINTY)

    def query(self, count: int) -> np.ndarray:
        """The unscored texts on which the student's margin is lowest."""
        unscored = self.scores.unscored_indices
        order = argsort_by_margin(self.pseudo_labels.student_probabilities[unscored])
        return np.sort(unscored[order[:count]])

    def update(self, indices: np.ndarray, source: SamplingSource) -> None:
        """Has the teachers score those texts, and refits the label model and the student."""
        # Rounding can differ between machines, so the main process's selection applies to all.
        indices = processes.run_on_main_process(lambda: indices)
        if not len(indices):
            return
        deferred = self.expensive_teacher if self.scores.conditional_masks else None
        teachers = [teacher for teacher in self.teachers if teacher is not deferred]
        scores, batch = score_with_teachers(self.task, teachers, self.pool.take(indices))
        for name, table in scores.items():
            empty = np.full(self.pool.candidate_mask.shape, np.nan)
            self.scores.by_teacher.setdefault(name, empty)[indices] = table
        if deferred:
            undecided = processes.run_on_main_process(
                lambda: self._find_undecided(deferred, indices)
            )
            table = deferred.score_batch(self.task.question, batch.take(undecided))
            self.scores.by_teacher[deferred.name][indices[undecided]] = table
        self.scores.sources[indices] = source
        answers = self.task.answer_embeddings if self.budget.trains_student else None
        self.pseudo_labels = PseudoLabels.fit(
            self.dataset, self.scores, self.teachers, answers, self.task.question.affirmative_index
        )

    def _select_expensive_teacher(self) -> Reader | None:
        """One that may skip texts: there is a cheaper calibrated one, and none shares its pass."""
        sources = [teacher.source for teacher in self.teachers]
        has_cheaper = any(item.calibration and not item.is_expensive for item in self.teachers)
        candidates = (t for t in self.teachers if t.is_expensive and sources.count(t.source) == 1)
        return next(candidates, None) if has_cheaper and self.budget.trains_student else None

    def _find_undecided(self, teacher: Reader, indices: np.ndarray) -> np.ndarray:
        """The positions in `indices` of the texts whose answer `teacher` could change.

        Those have a margin below what it takes off the others' margin on its calibration texts.
        """
        model, scores = self.pseudo_labels.label_model, self.scores.unconditional
        calibration_mask = has_scores(scores[teacher.name])
        with_teacher = model.compute_margins(scores)
        scores[teacher.name] = np.full(with_teacher.shape, np.nan)
        without = np.nan_to_num(model.compute_margins(scores), nan=-1e4)
        is_best = np.eye(without.shape[1], dtype=bool)[without.argmax(1)]
        before, after = (
            table[is_best] - np.where(is_best, -1e4, table).max(1)
            for table in (without, np.nan_to_num(with_teacher, nan=-1e4))
        )
        if not calibration_mask.any():
            return np.arange(len(indices))
        change = np.quantile((before - after)[calibration_mask], _CHANGE_QUANTILE)
        return np.flatnonzero(before[indices] <= max(change, _MIN_MARGIN))

    @property
    def lead_teacher(self) -> Reader:
        name = self.pseudo_labels.label_model.lead_teacher
        return next(teacher for teacher in self.teachers if teacher.name == name)

    @property
    def weighted_teachers(self) -> list[Reader]:
        weights = self.pseudo_labels.label_model.teacher_weights
        return [teacher for teacher in self.teachers if teacher.name in weights]

    @property
    def random_mask(self) -> np.ndarray:
        """The texts that were scored at random, and so represent the file."""
        return self.scores.random_mask & self.pseudo_labels.scored_mask
