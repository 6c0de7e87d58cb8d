"""The checks of a run without an audit, which compare its teachers."""

from itertools import combinations

import numpy as np

from tellwhy.asking.active_learning import ActiveLearner
from tellwhy.asking.label_model import (
    MIN_COMPARISON_TEXTS,
    compute_correlation,
    compute_mean_log_odds,
)
from tellwhy.asking.numerals import percent
from tellwhy.asking.question import Question
from tellwhy.asking.teachers.base import ScoringBatch
from tellwhy.core.checks import Check, Verdict
from tellwhy.modeling.predictions import decode_class_indices

_MIN_ANSWER_COUNT = 5
_CHANCE = 0.1  # a correlation, to which two standard errors are added
_MEAN_AGREEMENT, _MIN_AGREEMENT, _MIN_STUDENT_AGREEMENT = 0.72, 0.5, 0.72
_CONTROL_ROWS, _MAX_TONE_CORRELATION, _TONE_SCALE = 60, 0.78, 8.0
_THRESHOLD_SHIFT, _MAX_COUNT_RATIO = 1.0, 3.0
_TONE = Question.from_choices("Is this negative or positive?", ["negative", "positive"])


def run_teacher_checks(learner: ActiveLearner, signal: Check | None, *extra: Check) -> Verdict:
    """`signal` is `check_signal` on the random sample, which decided whether to continue."""
    if (rows := int(learner.random_mask.sum())) < MIN_COMPARISON_TEXTS:
        reason = f"There are too few rows ({rows}) to compare the readers on."
        return Verdict((Check("rows", "doubt", rows, reason),), needs_audit=True)
    checks = [signal, _check_answers_given(learner)]
    if all(check.status == "pass" for check in checks if check):
        checks += [
            _check_sentiment(learner),
            _check_teacher_agreement(learner),
            _check_threshold(learner),
            _check_student(learner),
        ]
    return Verdict((*filter(None, checks), *extra), needs_audit=True)


def check_signal(learner: ActiveLearner) -> Check | None:
    """Fails if no two readers see the same thing. In a file with one answer they need not."""
    label_model, random_mask = learner.pseudo_labels.label_model, learner.random_mask
    if not _get_independent_pairs(learner) or _has_one_answer(learner):
        return None
    scores = {
        n: teacher_weight.standardise(learner.scores.unconditional[n][random_mask])
        for n, teacher_weight in label_model.teacher_weights.items()
    }
    best = max(
        compute_correlation(scores[a], scores[b]) for a, b in _get_independent_pairs(learner)
    )
    if (
        best < _CHANCE + 2 / np.sqrt(random_mask.sum())
        and random_mask.sum() >= 5 * MIN_COMPARISON_TEXTS
    ):
        return Check("signal", "fail", best, "The readers agree little more than by chance.")
    return Check("signal", "pass", best, f"The closest two readers correlate {best:.2f}.")


def compute_f1_by_answer(first: np.ndarray, second: np.ndarray, answers: int) -> np.ndarray:
    """Each answer's F1 of one set of choices against another, and NaN if neither gave it."""
    both = (first >= 0) & (second >= 0)
    first, second = first[both], second[both]
    same, *counts = (
        np.bincount(v, minlength=answers) for v in (first[first == second], first, second)
    )
    with np.errstate(invalid="ignore"):
        return 2 * same / (counts[0] + counts[1])


def _has_one_answer(learner: ActiveLearner) -> bool:
    return np.sort(_count_answers(learner))[:-1].sum() < min(
        _MIN_ANSWER_COUNT, learner.random_mask.sum() / 10
    )


def _check_answers_given(learner: ActiveLearner) -> Check | None:
    if not _has_one_answer(learner):
        return None
    common = learner.task.question.names[int(_count_answers(learner).argmax())]
    every = "Every" if np.count_nonzero(_count_answers(learner)) == 1 else "Nearly every"
    reason = f"{every} row read got {common!r}, which may be true but leaves nothing to compare."
    return Check("answers given", "doubt", None, reason)


def _check_teacher_agreement(learner: ActiveLearner) -> Check:
    """For each answer, since accuracy would hide a rare one on which the readers differ."""
    if not _get_independent_pairs(learner):
        return Check("readers", "doubt", None, "No second, independent reader checked the first.")
    names, random_mask = learner.task.question.names, learner.random_mask
    votes = learner.pseudo_labels.label_model.predict_by_teacher(learner.scores.unconditional)
    pairs = [
        compute_f1_by_answer(votes[a][random_mask], votes[b][random_mask], len(names))
        for a, b in _get_independent_pairs(learner)
    ]
    best = np.where(_count_answers(learner) > 0, np.nan_to_num(pairs).max(0), np.nan)
    mean, weakest = float(np.nanmean(best)), int(np.nanargmin(best))
    least = percent(best[weakest], 0)
    if mean >= _MEAN_AGREEMENT and best[weakest] >= _MIN_AGREEMENT:
        reason = f"Two independent readers agree on at least {least} of each answer."
        return Check("readers", "pass", mean, reason)
    reason = f"The readers agree on only {least} of the rows for {names[weakest]!r}."
    return Check("readers", "doubt", mean, reason)


def _check_threshold(learner: ActiveLearner) -> Check | None:
    """How much the count of the rarer answer depends on where the threshold is."""
    names = learner.task.question.names
    if len(names) > 2 or not learner.lead_teacher.calibration:
        return None
    log_odds = compute_mean_log_odds(
        learner.weighted_teachers,
        learner.scores.by_teacher,
        learner.task.question.affirmative_index,
    )
    rare = int(_count_answers(learner).argmin())
    margins = log_odds[learner.random_mask] * (1 if rare else -1)
    low, high = (int((margins > shift).sum()) for shift in (_THRESHOLD_SHIFT, -_THRESHOLD_SHIFT))
    count = int((learner.pseudo_labels.probabilities[learner.random_mask].argmax(1) == rare).sum())
    low, high = min(low, count), max(high, count)
    ratio, shares = (high + 1) / (low + 1), [percent(n / len(margins), 0) for n in (low, high)]
    reason = f"The share of {names[rare]!r} could be anywhere from {shares[0]} to {shares[1]}."
    return Check("threshold", "doubt" if ratio > _MAX_COUNT_RATIO else "pass", ratio, reason)


def _check_student(learner: ActiveLearner) -> Check | None:
    pseudo_labels, random_mask = learner.pseudo_labels, learner.random_mask
    if (
        pseudo_labels.head is None
        or learner.dataset.answerable_count == pseudo_labels.scored_mask.sum()
    ):
        return None
    student_answers, teacher_answers = (
        decode_class_indices(pseudo_labels.student_probabilities[random_mask]),
        decode_class_indices(pseudo_labels.teacher_probabilities[random_mask]),
    )
    mean = float(
        np.nanmean(
            compute_f1_by_answer(
                student_answers, teacher_answers, pseudo_labels.student_probabilities.shape[1]
            )
        )
    )
    same = percent(mean, 0)
    reason = f"The small model matches the readers on {same} of an average answer's new rows."
    return Check("small model", "pass" if mean >= _MIN_STUDENT_AGREEMENT else "doubt", mean, reason)


def _check_sentiment(learner: ActiveLearner) -> Check | None:
    """A model that does not grasp a question tends to answer by how good or bad a text sounds."""
    # A user's own teacher may know one question only.
    teachers = learner.lead_teacher, *learner.teachers
    judge = next((teacher for teacher in teachers if teacher.answers_any_question), None)
    if judge is None or learner.task.question.asks_for_sentiment:
        return None
    indices = np.flatnonzero(learner.random_mask)[:_CONTROL_ROWS]
    batch = learner.task.add_excerpts(learner.pool.take(indices))
    batch = ScoringBatch(batch.excerpts, batch.embeddings, np.ones((len(batch), 2), bool))
    tones = np.tanh(np.diff(judge.score_batch(_TONE, batch)) / _TONE_SCALE)
    probabilities = learner.pseudo_labels.probabilities[indices]
    value = max(abs(compute_correlation(column[:, None], tones)) for column in probabilities.T)
    standard_error = (1 - value**2) / np.sqrt(len(indices))
    if value - standard_error > _MAX_TONE_CORRELATION:
        reason = (
            f"The answers follow how good or bad each text sounds (correlation {value:.2f}), "
            "which is not what you asked."
        )
        return Check("sentiment", "doubt", value, reason)
    return Check("sentiment", "pass", value, f"The answers correlate {value:.2f} with sentiment.")


def _get_independent_pairs(learner: ActiveLearner) -> list[tuple[str, str]]:
    pairs = combinations(learner.weighted_teachers, 2)
    return [(a.name, b.name) for a, b in pairs if a.source != b.source]


def _count_answers(learner: ActiveLearner) -> np.ndarray:
    """How many of the rows that were read have each answer."""
    best = learner.pseudo_labels.probabilities[learner.pseudo_labels.scored_mask]
    return np.bincount(best.argmax(1), minlength=best.shape[1])
