"""A verdict in words: its chief reason, and what to do next."""

from tellwhy.core.checks import NOTHING_FOUND, RELIABLE, UNVERIFIED, Check, Verdict

_AUDIT = "measure them with tellwhy review --audit"
_TEACH = "correct more rows with tellwhy review and tellwhy learn"
_REWORD = "ask something that the texts say"
_NEXT_STEP = {
    "signal": f"{_REWORD}, or say what the answers mean with --describe",
    "rows": "read the answers themselves before you use them",
    "answers given": "check that the question fits the file, and read the least sure rows",
    "readers": "read a few rows of each answer, and say what the answers mean with --describe",
    "threshold": "label a few rows with tellwhy review, which settles the threshold",
    "sentiment": "reword the question, or say what the answers mean with --describe",
    "small model": "read a few rows of each answer, or raise --limit so that more are read",
    "llm agreement": "repeat the command with a higher --llm-budget, which reuses the replies",
    "llm replies": "read the rows that the small model answered before you use them",
    "labels": _AUDIT,
    "new texts": "ask the question of this file without --from-run, or audit these answers",
    "earlier run": _TEACH,
    "audit size": "label more rows with tellwhy review --audit",
    "audit blanks": "label them too, which the next tellwhy review --audit lists first",
    "audit chance": f"reword the question, or {_TEACH}",
    "audit accuracy": _TEACH,
    "audit F1": _TEACH,
    "audit answers": _TEACH,
}


def next_step(verdict: Verdict, answered: bool) -> str:
    """For the worst check, or "" if all passed. `answered` is whether the rows have answers."""
    if verdict.checks and _worst(verdict).status == "pending":
        return _NEXT_STEP["audit size"]
    if verdict.level == RELIABLE:
        return ""
    if verdict.level == UNVERIFIED:
        return _AUDIT
    if not answered:
        return f"{_REWORD}, or pass --force to see the answers anyway"
    return _NEXT_STEP.get(_worst(verdict).name, _NEXT_STEP["readers"])


def summary(verdict: Verdict, step: str) -> str:
    """The verdict, its chief reason and the next step, as one sentence."""
    worst = _worst(verdict)
    audited, reason = worst.name.startswith("audit"), worst.reason.removesuffix(".")
    if worst.status == "pending":
        return f"{reason}; {step}."
    if verdict.level == RELIABLE:
        return f"{reason}; quote each share with its interval."
    if verdict.level == UNVERIFIED:
        cause = "the readers agree, but may share a bias"
        if worst.name.startswith("llm"):
            cause = "they follow the LLM, which can be wrong"
        if worst.name == "new texts":
            cause = "they come from a model that learned on another file"
        return f"The answers are unverified: {cause}; {step} before you act on the counts."
    opening = "The answers are doubtful"
    if verdict.level == NOTHING_FOUND:
        opening = "No reader could answer this question about this file"
        opening = "The answers are no better than chance" if audited else opening
    return f"{opening}: {reason[0].lower()}{reason[1:]}; {step}."


def summary_of_reliable_tags(audited: bool) -> str:
    if audited:
        return "An audit finds every tag reliable; quote each share with its interval."
    return "No check doubts any tag; measure each with tellwhy review --audit before you act."


def _worst(verdict: Verdict) -> Check:
    return min(
        verdict.checks, key=lambda check: ("fail", "doubt", "pending", "pass").index(check.status)
    )
