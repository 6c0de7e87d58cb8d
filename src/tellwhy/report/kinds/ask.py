"""A run of `ask` or `learn`, for a reader who knows no machine learning."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tellwhy.asking.numerals import counted, percent
from tellwhy.asking.results import LLM, PERSON, AskResults, TagsResults, by_tag
from tellwhy.core.checks import DOUBTFUL, NOTHING_FOUND, RELIABLE, UNVERIFIED
from tellwhy.report.findings import build_audit_table, build_wording_tables
from tellwhy.report.kinds import ask_llm, ask_method
from tellwhy.report.parts import (
    COLOUR_COUNT,
    Bar,
    Breakdown,
    Figure,
    ListedQuestion,
    Listing,
    Reasons,
    Shares,
    Summary,
    VerdictSummary,
    assign_colours,
    is_yes_or_no,
    name_answer,
)

Questions = Mapping[str | None, AskResults]
"""By tag, or the one question of a run without tags."""

_MAX_GROUPS, _MAX_TITLE_TAGS = 200, 6
# Each pair is without an audit and with one. The checks under it give the cause.
_EXPLANATIONS = {
    RELIABLE: ("", "A person checked a random sample, and the answers held up."),
    UNVERIFIED: (
        "No automatic check found a problem, but no audit has measured the answers.",
        "A person checked a random sample, which is too small to settle the verdict.",
    ),
    DOUBTFUL: (
        "Take these counts as a rough guide until the doubt is cleared.",
        "A person checked a random sample. Use the estimates, and doubt any one row's answer.",
    ),
    NOTHING_FOUND: (
        "The models could not answer this question about these texts.",
        "A person checked a random sample, and the answers were no better than chance.",
    ),
}
_BASIS = (
    "The checks compare the readers, which are the models that read the rows. They can agree and "
    "still be wrong.",
    "The verdict rests on that sample, which is called an audit. The model never learns from it.",
)
_TRANSFER_BASIS = (
    "The checks compare these texts with those that the model learned from. An audit of the "
    "earlier file does not measure this one."
)
_UNMEASURED = Figure("Accuracy", "Not measured", "No person has checked a random sample.")


def build_summary(results: AskResults | TagsResults) -> Summary:
    results = _require_audit(results)
    questions = by_tag(results)
    first, bars = next(iter(questions.values())), build_bars(questions)
    tags = " / ".join(map(str, [*questions][:_MAX_TITLE_TAGS])) + " / …" * (
        len(questions) > _MAX_TITLE_TAGS
    )
    return Summary(
        title=results.question if None in questions else results.question.replace("{tag}", tags),
        scope=_describe_scope(first),
        headline=_build_headline(questions, bars) if results.verdict != NOTHING_FOUND else "",
        verdict=_build_verdict_summary(results, questions),
        figures=[
            *(list(_build_accuracy_figures(questions)) or [_UNMEASURED] * bool(bars)),
            *ask_llm.build_agreement_figures(questions),
        ],
        shares=Shares(_describe_shares(questions), bars, _describe_sources(questions))
        if any(map(_count_answered, questions.values()))
        else None,
        tables=[build_audit_table(results), *build_wording_tables(results)],
        breakdown=_build_breakdown(questions, bars),
        reasons=list(_build_reasons(questions, bars)),
        listing=Listing(
            questions=[
                ListedQuestion(question.answers, tag, question.verdict)
                for tag, question in questions.items()
            ],
            total_row_count=results.rows,
            run_id=results.run_id,
        ),
        method_notes=ask_method.build_method_notes(questions) + ask_llm.build_notes(questions),
        method_tables=ask_method.build_tables(questions)
        + ([ask_llm.build_usage_table(results.llm)] if results.llm else []),
        method_charts=ask_method.build_charts(questions),
    )


def _require_audit[Results: AskResults | TagsResults](results: Results) -> Results:
    """Formats 1 and 2 stored the verdict "reliable" without an audit too."""
    if isinstance(results, TagsResults):
        results = replace(results, tags={t: _require_audit(q) for t, q in results.tags.items()})
    audited = all(question.estimates for question in by_tag(results).values())
    is_unverified = results.verdict == RELIABLE and not audited
    return replace(results, verdict=UNVERIFIED) if is_unverified else results


def _count_answered(results: AskResults) -> int:
    return sum(results.counts)


def _describe_scope(results: AskResults) -> str:
    excluded = [f"{results.blank:,} blank"] * bool(results.blank)
    excluded += [f"{results.non_answers:,} such as “n/a”"] * bool(results.non_answers)
    excluded += [f"{results.refused:,} that the models cannot read"] * bool(results.refused)
    return counted(results.rows, "row") + f", with {' and '.join(excluded)}" * bool(excluded)


def build_bars(questions: Questions) -> list[Bar]:
    """One for each answer, or for each tag's yes. The largest are first, but yes is before no."""
    bars = []
    for question_index, (tag, question) in enumerate(questions.items()):
        colours = assign_colours(question.answers)
        estimates = question.estimates.share if question.estimates else {}
        bars += [
            Bar(
                name,
                question.shares[index],
                question.counts[index],
                colours[index],
                (question_index, index),
                estimates.get(str(answer)),
                None if tag is None else question.verdict,
            )
            for index, answer in enumerate(question.answers if any(question.counts) else ())
            if (name := name_answer(tag, question.answers, answer)) is not None
        ]
        if tag is None and is_yes_or_no(question.answers):
            return bars[::-1]
    return sorted(bars, key=lambda bar: -(bar.estimate[1] if bar.estimate else bar.share))


def _build_headline(questions: Questions, bars: list[Bar]) -> str:
    if not bars:
        return ""
    top = bars[0]
    tag, results = list(questions.items())[top.answer_key[0]]
    share = (
        f"{top.row_count:,} of {counted(_count_answered(results), 'row')} ({percent(top.share)})"
    )
    if top.estimate:
        low, middle, high = (percent(bound, 0) for bound in top.estimate)
        total = _count_answered(results)
        min_rows, max_rows = math.floor(top.estimate[0] * total), math.ceil(top.estimate[2] * total)
        share = f"about {middle} of the rows (between {low} and {high})"
        share += f", or {min_rows:,} to {max_rows:,} of {total:,}" * (min_rows < max_rows - 1)
    if tag is None and is_yes_or_no(results.answers):
        return f"The answer is {top.name} for {share}."
    return f"The commonest {'answer' if tag is None else 'tag'} is “{top.name}”, with {share}."


def _describe_shares(questions: Questions) -> str:
    rows = counted(max(map(_count_answered, questions.values())), "answered row")
    suffix = " A row may have several tags, or none." * (None not in questions)
    if unanswered := [
        str(tag) for tag, question in questions.items() if not _count_answered(question)
    ]:
        suffix += f" No row was answered for {', '.join(unanswered)}."
    if audited := max(
        question.audited * bool(question.estimates) for question in questions.values()
    ):
        return (
            f"Estimates of the true shares among all {rows}, corrected with a person's labels of "
            f"{audited:,} random ones. The line on each bar is its 95% margin.{suffix}"
        )
    corrections = "".join(f" {note}" for note in ask_method.list_balance_notes(questions))
    return f"The model's count of all {rows}. True shares may differ.{suffix}{corrections}"


def _describe_sources(questions: Questions) -> dict[str, str]:
    sentences = {PERSON: "A person labelled {}.", LLM: "The LLM answered {}."}
    return {
        source: sentence.format(counted(count, "row"))
        for source, sentence in sentences.items()
        if (count := max(question.answered_by.get(source, 0) for question in questions.values()))
    }


def _build_verdict_summary(
    results: AskResults | TagsResults, questions: Questions
) -> VerdictSummary:
    checks = [
        replace(check, reason=ask_method.prefix_tag(tag, check.reason))
        for tag, question in questions.items()
        for check in question.checks
    ]
    audited = any(question.estimates for question in questions.values())
    explanation, step = _EXPLANATIONS[results.verdict][audited], ""
    if doubted := {
        tag: question
        for tag, question in questions.items()
        if question.verdict not in (RELIABLE, UNVERIFIED)
    }:
        tag, worst = max(doubted.items(), key=lambda question: question[1].verdict == NOTHING_FOUND)
        if step := worst.next_step:
            step = f"For {tag}, {step}." if tag else f"{step[0].upper()}{step[1:]}."
        if len(doubted) < len(questions):
            explanation = (
                f"There is a doubt about {', '.join(map(str, doubted))}. The other tags passed."
            )
    basis = _BASIS[audited] if results.run_id else results.summary  # format 1 had one reader
    if not audited and any(check.name == "new texts" for check in checks):
        basis = _TRANSFER_BASIS
    basis = ask_llm.BASIS if results.llm and not audited else basis
    return VerdictSummary(results.verdict, explanation, checks, step, basis, audited)


def _build_accuracy_figures(questions: Questions) -> Iterator[Figure]:
    for tag, question in questions.items():
        name = "Accuracy" if tag is None else f"Accuracy on {tag}"
        if question.estimates:
            low, middle, high = (percent(bound, 0) for bound in question.estimates.accuracy)
            yield Figure(
                name, middle, f"of {question.audited:,} audited rows; margin {low} to {high}"
            )
        elif scores := ask_method.get_label_scores(question):
            note = f"of the {counted(scores.rows, 'row')} that the file itself labels"
            yield Figure(name, percent(scores.accuracy or 0, 0), note)


def _build_reasons(questions: Questions, bars: list[Bar]) -> Iterator[Reasons]:
    for bar in bars:
        question_index, answer = bar.answer_key
        if bar.row_count and (themes := list(questions.values())[question_index].themes):
            yield Reasons(bar, themes[answer])


def _build_breakdown(questions: Questions, bars: list[Bar]) -> Breakdown | None:
    groupings = [question.by for question in questions.values()]
    if not (bars and (by := groupings[bars[0].answer_key[0]])):
        return None
    is_binary = None in questions and is_yes_or_no(questions[None].answers)
    visible_bars = bars[: 1 if is_binary else COLOUR_COUNT]
    groups = []
    for group_index, group in enumerate(by.groups[:_MAX_GROUPS]):
        cells = []
        for bar in visible_bars:
            question_index, answer = bar.answer_key
            counted_group = (groupings[question_index] or by).groups[group_index]
            share, rows = counted_group.shares[answer] or 0, counted_group.counts[answer]
            interval = counted_group.intervals and counted_group.intervals[answer]
            cells.append(Bar(bar.name, share, rows, bar.colour, bar.answer_key, interval or None))
        groups.append((group.name, group.rows, cells))
    note = (
        "The model's count, as a share of each group's answered rows. Small groups vary by chance."
    )
    if any(cell.estimate for _, _, cells in groups for cell in cells):
        note = (
            "Estimates of each group's true share, with 95% margins from the audit. A group with "
            "few audited rows has a wide margin."
        )
    if len(by.groups) > len(groups) or len(bars) > COLOUR_COUNT:
        note += (
            f" These are {len(groups):,} of {len(by.groups):,} groups, with the "
            f"{len(visible_bars)} commonest answers. results.json has them all."
        )
    return Breakdown("month" if by.monthly else by.column, note, groups)
