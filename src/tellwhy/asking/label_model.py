"""Several teachers' scores as one probability for each answer, without labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tellwhy.asking.teachers.base import Reader
from tellwhy.asking.threshold import find_threshold_for_count, fit_threshold
from tellwhy.core.errors import require
from tellwhy.modeling.predictions import decode_class_indices, has_scores, softmax

Scores = Mapping[str, np.ndarray]
"""Each teacher's [row, answer], by its name. NaN is what it did not score."""

MIN_COMPARISON_TEXTS = 20
# An answer that a teacher likes in every row may be its bias, or may be common. Part is taken off.
_BIAS_SHARE = 0.6
_SHRINKAGE = 5  # rows' worth of doubt about an answer that few rows bear on
_INVERSE_TEMPERATURE = 3.0


@dataclass(frozen=True)
class TeacherWeight:
    """How one teacher's scores are made comparable with the others', and what they count for."""

    offsets: Sequence[float]
    scale: float
    weight: float

    def standardise(self, scores: np.ndarray) -> np.ndarray:
        return (_centre_scores(scores) - self.offsets) / self.scale


@dataclass(frozen=True)
class LabelModel:
    teacher_weights: Mapping[str, TeacherWeight]
    lead_teacher: str
    """The teacher whose own threshold is trusted most."""
    spread: float = 1.0
    threshold: float = 0.0
    """With two answers, what the second one's score must exceed the first's by."""

    @classmethod
    def fit(
        cls,
        teachers: Sequence[Reader],
        scores: Scores,
        random_mask: np.ndarray,
        unconditional: Scores | None = None,
        affirmative_index: int | None = None,
    ) -> LabelModel:
        """`random_mask` marks the texts that were drawn at random, which alone represent the file.

        `unconditional` are the `scores` without those that were computed only because the other
        teachers were undecided, and which would bias a teacher's statistics.
        """
        sample = {name: table[random_mask] for name, table in (unconditional or scores).items()}
        counts = {name: has_scores(table).sum() for name, table in sample.items()}
        answer_count = next(iter(sample.values())).shape[1]
        eligible = [item for item in teachers if counts[item.name] >= MIN_COMPARISON_TEXTS]
        if len(eligible) < 1 + (answer_count > 2 and any(item.calibration for item in eligible)):
            scoring = eligible or [item for item in teachers if counts[item.name]] or teachers
            return cls._average_log_odds(scoring, answer_count)

        weights = {item.name: _fit_teacher_weight(sample[item.name]) for item in eligible}
        standard = [weight.standardise(sample[name]) for name, weight in weights.items()]
        loadings = estimate_loadings(standard, [item.source for item in eligible])
        shares = [item.trust for item in eligible] * loadings**2
        lead = max(range(len(eligible)), key=lambda n: (eligible[n].calibration, shares[n]))
        if answer_count > 2:
            shares *= [compute_coverage(table, standard[lead]) for table in standard]
        for name, share in zip(weights, (shares / shares.sum()).tolist(), strict=True):
            weights[name] = replace(weights[name], weight=share)
        model = cls(weights, eligible[lead].name)
        pooled = model.pool_scores(scores)
        mask = random_mask & has_scores(pooled)
        model = replace(model, spread=_compute_spread(pooled[mask]))
        if answer_count > 2:
            return model
        margins, log_odds = np.diff(model.pool_scores(scores))[:, 0], None
        if eligible[lead].calibration:
            log_odds = compute_mean_log_odds(eligible, scores, affirmative_index)
            mask &= np.isfinite(log_odds)
            log_odds = log_odds[mask]
        return replace(model, threshold=fit_threshold(margins[mask], log_odds))

    @classmethod
    def _average_log_odds(cls, teachers: Sequence[Reader], answer_count: int) -> LabelModel:
        """The mean of the calibrated teachers' own log-odds, which needs no sample."""
        lead = max(teachers, key=lambda teacher: teacher.calibration)
        require(
            lead.calibration or answer_count > 2,
            f"The reader {lead.name} only ranks rows here, and needs {MIN_COMPARISON_TEXTS} of "
            "them to find a threshold. Give more rows, or add entailment to the --readers.",
        )
        voters = [teacher for teacher in teachers if teacher.calibration] or [lead]
        weights = {
            item.name: TeacherWeight([0.0] * answer_count, 1 / item.log_odds_scale, 1 / len(voters))
            for item in voters
        }
        return cls(weights, lead.name, _get_inverse_temperature(answer_count))

    def pool_scores(self, scores: Scores) -> np.ndarray:
        """The weighted mean of the standardised scores, over the teachers that gave one."""
        items = self.teacher_weights.items()
        standard = np.stack([item.standardise(scores[name]) for name, item in items])
        weights = np.isfinite(standard) * np.array([[[item.weight]] for _, item in items])
        with np.errstate(invalid="ignore"):
            return (np.nan_to_num(standard) * weights).sum(0) / weights.sum(0) / self.spread

    def compute_margins(self, scores: Scores) -> np.ndarray:
        """[text, answer]: the pooled scores, less the threshold."""
        pooled = self.pool_scores(scores)
        pooled[:, -1] -= self.threshold
        return pooled

    def predict_proba(self, scores: Scores) -> np.ndarray:
        """[row, answer], and NaN for a row that no teacher could read."""
        pooled = self.compute_margins(scores)
        result = softmax(
            _get_inverse_temperature(pooled.shape[1]) * np.nan_to_num(pooled, nan=-1e4)
        )
        return np.where(has_scores(pooled)[:, None], result, np.nan)

    def predict_by_teacher(self, scores: Scores) -> dict[str, np.ndarray]:
        """Each teacher's own answer for each row, or -1.

        Of two answers, each teacher gives each as often as the ensemble, so only rankings differ.
        """
        ensemble_answers = decode_class_indices(self.predict_proba(scores))
        result = {}
        for name, teacher_weight in self.teacher_weights.items():
            table = teacher_weight.standardise(scores[name])
            if table.shape[1] == 2 and (scored_mask := has_scores(table)).any():
                table[:, 1] -= find_threshold_for_count(
                    np.diff(table[scored_mask])[:, 0], int(ensemble_answers[scored_mask].sum())
                )
            result[name] = decode_class_indices(table)
        return result


def compute_mean_log_odds(
    teachers: Sequence[Reader], scores: Scores, affirmative_index: int | None
) -> np.ndarray:
    """Of the second of two answers, over the calibrated teachers that scored each text."""
    sign = {0: -1, 1: 1, None: 0}[affirmative_index]
    tables = [
        teacher.log_odds_scale * np.diff(scores[teacher.name])[:, 0] - sign * teacher.yes_bias
        for teacher in teachers
        if teacher.calibration
    ]
    return np.ma.masked_invalid(tables).mean(0).filled(np.nan)


def estimate_loadings(standard: Sequence[np.ndarray], sources: Sequence[str]) -> np.ndarray:
    """Each teacher's correlation with the truth, in a model of one common factor.

    If teachers err independently, the correlation of two is the product of theirs with the truth.
    That settles them for three or more sources. Two sources cannot be told apart, and stay equal.
    """
    independent = np.not_equal.outer(sources, sources)
    result = np.full(len(standard), 0.7)
    if len(set(sources)) < 3:
        return result
    observed = np.array([[compute_correlation(a, b) for b in standard] for a in standard]).clip(
        0.01
    )
    for _ in range(100):
        fitted = (observed * independent) @ result / (independent @ result**2)
        result = (result + fitted.clip(0.01, 0.9)) / 2
    return result


def compute_coverage(table: np.ndarray, lead: np.ndarray) -> float:
    """Under 1 for a teacher that gives some answer less than half as often as the lead teacher.

    Teachers that all miss an answer, such as "not mentioned", would otherwise outvote the lead.
    """
    both = has_scores(table) & has_scores(lead)
    actual, expected = (
        np.bincount(decode_class_indices(values[both]), minlength=table.shape[1]) + _SHRINKAGE
        for values in (table, lead)
    )
    return float(min(1, 2 * (actual / expected).min()) ** 2)


def compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Of two [row, answer] tables, each answer about its own mean, where both have a score."""
    both = np.isfinite(first) & np.isfinite(second)
    a, b = (np.where(both, values, 0) for values in (first, second))
    a, b = ((values - values.sum(0) / both.sum(0).clip(1)) * both for values in (a, b))
    return float((a * b).sum() / max(np.sqrt((a * a).sum() * (b * b).sum()), 1e-12))


def _get_inverse_temperature(answers: int) -> float:
    """Two centred scores mirror each other, which doubles their difference."""
    return _INVERSE_TEMPERATURE if answers > 2 else _INVERSE_TEMPERATURE / 2


def _fit_teacher_weight(scores: np.ndarray) -> TeacherWeight:
    centred = _centre_scores(scores)
    means = np.nansum(centred, 0) / (np.isfinite(centred).sum(0) + _SHRINKAGE)
    return TeacherWeight((_BIAS_SHARE * means).tolist(), _compute_spread(centred), 1.0)


def _compute_spread(scores: np.ndarray) -> float:
    """The standard deviation about each answer's own mean."""
    means = np.nansum(scores, 0) / np.isfinite(scores).sum(0).clip(1)
    return float(np.sqrt(np.nanmean((scores - means) ** 2))) + 1e-9


def _centre_scores(scores: np.ndarray) -> np.ndarray:
    counts = np.isfinite(scores).sum(1, keepdims=True).clip(1)
    return scores - np.nansum(scores, 1, keepdims=True) / counts
