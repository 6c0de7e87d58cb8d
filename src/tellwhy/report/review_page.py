"""The page of `review --serve`. The server renders it again after each action."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tellwhy.asking.results import AskResults, TagsResults, by_tag
from tellwhy.report import parts
from tellwhy.report.commands import quote_path
from tellwhy.report.kinds import ask
from tellwhy.report.rendering import bundle_scripts, render_template

_RECENT_LABELS, _MAX_TRENDS = 10, 3


@dataclass(frozen=True)
class ReviewRow:
    index: int
    number: int
    text: str
    predictions: Mapping[str | None, tuple[int, float, Sequence[Sequence[int]]]]
    """By tag: the answer's index, its probability and its highlight."""


@dataclass(frozen=True, kw_only=True)
class ReviewView:
    phase: str
    """label, audit or result."""
    results: AskResults | TagsResults
    row: ReviewRow | None
    count_history: list[list[list[int]]]
    """[step, question, answer]: before the first label that teaches, and after each."""
    audited_count: int
    audit_target: int
    audit_size: int
    can_undo: bool
    can_audit: bool
    output_directory: Path
    has_labels: bool
    is_saved: bool
    save_error: str


@dataclass(frozen=True)
class Field:
    """The controls for one question."""

    question_index: int
    tag: str | None
    question: str
    """Empty unless the tags have questions of their own, from a codebook."""
    options: list[tuple[int, str, str]]
    """Each answer's index, name and key."""
    colours: list[int]
    predicted: int | None
    probability: float | None


@dataclass(frozen=True)
class Trend:
    """How one answer's count has moved."""

    bar: parts.Bar
    counts: list[int]
    recent: list[int]


def render_shell(results: AskResults | TagsResults) -> str:
    summary, script = ask.build_summary(results), bundle_scripts(["text", "review"])
    return render_template("review.html", summary=summary, script=script)


def render_state(view: ReviewView) -> dict[str, Any]:
    """`ReviewState` of assets/script/types.d.ts. In an audit, it holds no prediction or count."""
    row, context = view.row, dict[str, Any]()
    if row and view.phase == "audit":
        row = replace(row, predictions={})
    if view.phase == "label":
        context["bars"] = bars = _build_bars(view)
        context["trends"] = _build_trends(view, bars)
    elif view.phase == "result":
        context["summary"] = ask.build_summary(view.results)
        context["output"] = quote_path(view.output_directory)
    fields = _build_fields(view.results, row) if row else []
    questions = by_tag(view.results)
    highlight = [
        [int(start), int(end)]
        for tag, (answer, _, spans) in (row.predictions.items() if row else ())
        if tag is None or answer or not parts.is_yes_or_no(questions[tag].answers)
        for start, end in spans
    ]
    return {
        "phase": view.phase,
        "html": render_template(f"review_{view.phase}.html", view=view, fields=fields, **context),
        "row": row and {"index": int(row.index), "text": row.text, "highlight": highlight},
        "questionCount": len(questions),
        "isSaving": view.phase == "result" and not (view.is_saved or view.save_error),
    }


def _build_fields(results: AskResults | TagsResults, row: ReviewRow) -> list[Field]:
    fields = []
    for index, (tag, question) in enumerate(by_tag(results).items()):
        names = [str(answer) for answer in question.answers]
        options = list(zip(range(len(names)), names, _assign_keys(names), strict=True))
        options = options[::-1] if parts.is_yes_or_no(names) else options
        predicted, probability, _ = row.predictions.get(tag, (None, None, None))
        if any(question.counts):
            colours = parts.assign_colours(names)
            text = "" if "{tag}" in results.question else question.question
            fields.append(Field(index, tag, text, options, colours, predicted, probability))
    return fields


def _assign_keys(names: list[str]) -> list[str]:
    if parts.is_yes_or_no(names):
        return ["n", "y"]
    if all(len(name) == 1 and name in "0123456789" for name in names):
        return names
    return [str(index + 1) if index < 9 else "" for index in range(len(names))]


def _build_bars(view: ReviewView) -> list[parts.Bar]:
    """The report's bars with the latest counts, in an order that does not change."""
    bars = []
    for bar in ask.build_bars(by_tag(view.results)):
        counts = view.count_history[-1][bar.answer_key[0]]
        count = counts[bar.answer_key[1]]
        share = count / max(sum(counts), 1)
        bars.append(replace(bar, row_count=count, share=share, estimate=None, verdict=None))
    return bars


def _build_trends(view: ReviewView, bars: list[parts.Bar]) -> list[Trend]:
    is_binary = isinstance(view.results, AskResults) and len(bars) == 2
    trends = []
    for bar in bars[: 1 if is_binary else _MAX_TRENDS]:
        counts = [step[bar.answer_key[0]][bar.answer_key[1]] for step in view.count_history]
        trends.append(Trend(bar, counts, counts[-_RECENT_LABELS - 1 :]))
    return trends
