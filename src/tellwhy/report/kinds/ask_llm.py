"""What a run with --llm guaranteed, and what it sent."""

from collections.abc import Iterator, Mapping

from tellwhy.asking.numerals import format_lower_bound
from tellwhy.asking.results import AskResults, LLMResult
from tellwhy.report.kinds.ask_method import prefix_tag
from tellwhy.report.parts import Figure
from tellwhy.report.tables import Table

_NOT_ACCURACY = "Agreement with an LLM is not accuracy: only an audit shows how often it is right."
BASIS = f"The checks compare the answers with the LLM's. {_NOT_ACCURACY}"


def build_notes(questions: Mapping[str | None, AskResults]) -> list[str]:
    reasons = [
        prefix_tag(tag, check.reason)
        for tag, question in questions.items()
        for check in question.checks
        if check.name == "llm agreement"
    ]
    return [*reasons, _NOT_ACCURACY] if reasons else []


def build_agreement_figures(questions: Mapping[str | None, AskResults]) -> Iterator[Figure]:
    """One figure, for the tag with the lowest bound."""
    guarantees = [q.llm.guarantee for q in questions.values() if q.llm and q.llm.guarantee]
    if len(guarantees) == len(questions):
        lowest = min(guarantees, key=lambda guarantee: guarantee.agreement_bound)
        yield Figure(
            "Agreement with the LLM",
            f"{format_lower_bound(lowest.agreement_bound)} or more",
            f"{'for each tag, ' * (len(guarantees) > 1)}with {100 * lowest.confidence:g}% "
            "confidence. This is not accuracy, which an audit measures.",
        )


def build_usage_table(llm: LLMResult) -> Table:
    counts = {
        "Requests": llm.request_count,
        "Replies from the cache": llm.cached_count,
        "Input tokens": llm.input_tokens,
        "Output tokens": llm.output_tokens,
        **{f"No answer: {cause.replace('_', ' ')}": n for cause, n in llm.failures.items()},
        "Quotes dropped, as not in the text": llm.missing_quote_count,
    }
    records = ({"Of": name, "Count": count} for name, count in counts.items())
    return Table.from_records(f"The LLM: {llm.model} at {llm.url}", records)
