"""What the cascade guaranteed, as results and as the checks of the verdict."""

from dataclasses import replace

from tellwhy.asking import aggregation
from tellwhy.asking.llm.cascade import CascadeResult
from tellwhy.asking.llm.client import FAILURE_ADVICE
from tellwhy.asking.llm.config import LLMConfig
from tellwhy.asking.numerals import format_lower_bound
from tellwhy.asking.results import AskResults, Guarantee, LLMResult
from tellwhy.core.checks import Check, Verdict

_MAX_FAILURE_SHARE = 0.1
_MAX_NAMED_ANSWERS = 5


def add_llm_results(
    results: AskResults, summary: LLMResult, config: LLMConfig, result: CascadeResult, number: int
) -> AskResults:
    """For question `number`. The local teachers' checks are dropped, with their answers."""
    passed, names = result.passed[number], list(map(str, results.answers))
    answer_passed = passed[1:].reshape(-1, len(names)).all(0)
    guarantee = Guarantee(
        confidence=config.llm_confidence,
        agreement=config.llm_agreement,
        recall=config.llm_recall,
        precision=config.llm_precision,
        met=bool(passed.all()),
        agreement_bound=max(
            result.agreement_bounds[number], config.llm_agreement * bool(passed[0])
        ),
        unproven_answers=[name for name, ok in zip(names, answer_passed, strict=True) if not ok],
    )
    checks = _check_guarantee(guarantee), _check_replies(summary, int(result.is_answered.sum()))
    return replace(
        results,
        **aggregation.get_verdict_fields(Verdict(checks, needs_audit=True), answered=True),
        agreement={},
        readers=[],
        rows_read=int(result.is_answered.sum()),
        llm=replace(summary, guarantee=guarantee),
    )


def _check_guarantee(guarantee: Guarantee) -> Check:
    bound = guarantee.agreement_bound
    reason = (
        f"at least {format_lower_bound(bound)} of the rows have the LLM's answer, with "
        f"{100 * guarantee.confidence:g}% confidence"
    )
    levels = {"recall": guarantee.recall, "precision": guarantee.precision}
    per_answer = " and ".join(f"{100 * level:g}% {name}" for name, level in levels.items() if level)
    if guarantee.met:
        reason += f", and each answer has {per_answer} against it" * bool(per_answer)
        return Check("llm agreement", "pass", bound, f"A{reason[1:]}.")
    if names := guarantee.unproven_answers:
        listed = ", ".join(map(repr, names[:_MAX_NAMED_ANSWERS]))
        reason += f", and {per_answer} is not shown for {listed}"
        reason += " and others" * (len(names) > _MAX_NAMED_ANSWERS)
    return Check(
        "llm agreement", "doubt", bound, f"The budget ran out before the guarantee: {reason}."
    )


def _check_replies(summary: LLMResult, answered_count: int) -> Check:
    failures = summary.failures
    failure_count = sum(failures.values())
    text_count = answered_count + failure_count
    reason = f"The LLM answered {answered_count:,} of the {text_count:,} texts that it was given"
    if failures:
        counts = ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in failures.items())
        advice = FAILURE_ADVICE[max(failures, key=lambda name: failures[name])]
        reason += f", and the small model the rest ({counts}: {advice})"
    share = failure_count / text_count
    return Check(
        "llm replies", "doubt" if share > _MAX_FAILURE_SHARE else "pass", share, f"{reason}."
    )
