"""The verdict after an audit. It holds however often the audit is extended and judged again."""

import numpy as np

from tellwhy.asking.estimation import Audit, compute_wilson_bounds
from tellwhy.asking.f1_intervals import MacroF1, count_confusions
from tellwhy.asking.numerals import counted, percent
from tellwhy.asking.results import Estimates
from tellwhy.core.checks import Check, Status, Verdict
from tellwhy.core.labels import MISSING

MIN_AUDIT_ROWS = 30
_MAX_BLANK_SHARE, _MIN_ROWS_PER_ANSWER, _MIN_KAPPA = 0.1, 5, 0.1
_MIN_ACCURACY, _MIN_MACRO_F1, _MIN_ANSWER_F1 = 0.7, 0.8, 0.5
_ALPHA, _MIXTURE_VARIANCE = 0.05, 0.08  # the boundary is tightest near 100 rows


def compute_sequential_z(sample_size: int) -> float:
    """Standard errors that a mean ever exceeds, as rows are added, with probability _ALPHA.

    It is the one-sided normal mixture boundary (Robbins, 1970).
    """
    ratio = _MIXTURE_VARIANCE * sample_size
    return float(np.sqrt(2 * (1 + 1 / ratio) * np.log1p(np.sqrt(1 + ratio) / (2 * _ALPHA))))


def run_audit_checks(audit: Audit, estimates: Estimates) -> Verdict:
    names = list(estimates.share)
    labels, predictions = (v[audit.sample_indices] for v in (audit.labels, audit.predictions))
    blank = labels == MISSING
    if (row_count := int((~blank).sum())) < MIN_AUDIT_ROWS:
        reason = f"An audit of {counted(row_count, 'row')} is too small to judge by."
        return Verdict((Check("audit size", "doubt", row_count, reason),))
    if blank.mean() > _MAX_BLANK_SHARE:
        reason = f"Of the audit's rows, {blank.sum():,} were left blank."
        return Verdict((Check("audit blanks", "doubt", int(blank.sum()), reason),))
    confusion = count_confusions(labels[~blank], predictions[~blank], len(names))
    # A skipped row may have been skipped because it is hard, so the bounds count it as an error.
    worst_case = confusion.copy()
    actual_counts = confusion.sum(1)
    other_answers = np.where(np.eye(len(names)), np.inf, actual_counts).argmin(1)
    np.add.at(worst_case, (other_answers[predictions[blank]], predictions[blank]), 1)
    is_census = len(labels) == audit.frame_mask.sum() and audit.sampling_fraction == 1
    z = 0.0 if is_census else compute_sequential_z(row_count)
    checks = (
        _check_chance(confusion),
        _check_accuracy(estimates),
        _check_macro_f1(confusion, worst_case, z),
        _check_answers(confusion, worst_case, z, names),
    )
    return Verdict(tuple(filter(None, checks)))


def _check_chance(confusion: np.ndarray) -> Check | None:
    row_count, actual = confusion.sum(), confusion.sum(1)
    accuracy, chance = confusion.trace() / row_count, actual @ confusion.sum(0) / row_count**2
    kappa = float((accuracy - chance) / max(1 - chance, 1e-9))
    if kappa >= _MIN_KAPPA or row_count - actual.max() < 2 * _MIN_ROWS_PER_ANSWER:
        return None
    reason = (
        f"The audit finds {percent(accuracy, 0)} of them right, where chance gives "
        f"{percent(chance, 0)}."
    )
    return Check("audit chance", "fail", kappa, reason)


def _check_accuracy(estimates: Estimates) -> Check:
    low, accuracy, high = (percent(value, 0) for value in estimates.accuracy)
    reason = f"The audit finds {accuracy} of the answers right ({low} to {high})."
    lower_bound, estimate, _ = estimates.accuracy
    status = _get_status(estimate, lower_bound, _MIN_ACCURACY)
    return Check("audit accuracy", status, lower_bound, reason)


def _check_macro_f1(confusion: np.ndarray, worst_case: np.ndarray, z: float) -> Check:
    estimate, lower_bound = MacroF1(confusion).value, MacroF1(worst_case).compute_bounds(z)[0]
    status = _get_status(estimate, lower_bound, _MIN_MACRO_F1)
    reason = (
        f"The audit finds a macro F1 of {estimate:.2f}"
        + {
            "pass": f", and at least {lower_bound:.2f}.",
            "pending": f", but cannot yet rule out one under {_MIN_MACRO_F1}.",
            "doubt": f", which is under {_MIN_MACRO_F1}.",
        }[status]
    )
    return Check("audit F1", status, float(lower_bound), reason)


def _check_answers(
    confusion: np.ndarray, worst_case: np.ndarray, z: float, names: list[str]
) -> Check:
    """Every answer must pass, so the bounds need no correction for their number."""
    hits, actual, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    # Among the rows that have or were given an answer, the hits are binomial.
    unions = (worst_case.sum(0) + worst_case.sum(1) - hits).clip(1)
    jaccard = compute_wilson_bounds(hits / unions, unions, z)[0]
    lower_bounds = 2 * jaccard / (1 + jaccard) * (actual >= _MIN_ROWS_PER_ANSWER)
    is_measured = np.maximum(actual, predicted) >= _MIN_ROWS_PER_ANSWER
    f1 = np.where(is_measured, 2 * hits / (actual + predicted).clip(1), 1)
    weakest = int(f1.argmin() if f1.min() < _MIN_ANSWER_F1 else lower_bounds.argmin())
    status = _get_status(f1[weakest], lower_bounds[weakest], _MIN_ANSWER_F1)
    opening = "has too few rows of" if status == "pending" else "is weakest on"
    reason = (
        f"The audit {opening} {names[weakest]!r}, which the model gave to "
        f"{counted(predicted[weakest], 'row')} and the person to {actual[weakest]}, with "
        f"{hits[weakest]} in common."
    )
    return Check("audit answers", status, float(lower_bounds[weakest]), reason)


def _get_status(estimate: float, lower_bound: float, minimum: float) -> Status:
    return "pass" if lower_bound >= minimum else "pending" if estimate >= minimum else "doubt"
