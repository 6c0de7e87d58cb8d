"""The terminal's tables for tags, audits and groups. The page shows the audit's too."""

from collections.abc import Iterator, Mapping
from typing import Any

from tellwhy.asking.numerals import counted, percent
from tellwhy.asking.results import AskResults, Group, Interval, TagsResults, by_tag
from tellwhy.report.parts import is_yes_or_no, name_answer
from tellwhy.report.tables import Table, build_count_table

_MAX_GROUPS, _MAX_ANSWERS = 36, 6
_SHIFT_NOTE = (
    "Each row is answered alone. The shares also allow for this file's balance of answers, which "
    "may differ from that of the run's file."
)
_TAGS_NOTE = "A row may have several tags, or none."


def build_tables(results: AskResults | TagsResults) -> Iterator[Table]:
    if isinstance(results, TagsResults):
        counts = {
            tag: dict(zip(question.answers, question.counts, strict=True))
            for tag, question in results.tags.items()
        }
        yield build_tag_table(
            counts, {tag: question.verdict for tag, question in results.tags.items()}
        )
    yield from build_wording_tables(results)
    yield build_audit_table(results)
    if (entries := _list_columns(results)) and entries[0][1].by:
        yield _build_group_table(entries)


def _list_columns(results: AskResults | TagsResults) -> list[tuple[str, AskResults, int]]:
    """What gets a line or a column: each answer, or the yes of each tag."""
    return [
        (name, question, answer_index)
        for tag, question in by_tag(results).items()
        for answer_index, answer in enumerate(question.answers)
        if question.answered_by and (name := name_answer(tag, question.answers, answer)) is not None
    ]


def build_tag_table(counts: Mapping[str, Mapping[Any, int]], verdicts: Mapping[str, str]) -> Table:
    records = []
    for tag, tag_counts in counts.items():
        answers = [answer for answer in tag_counts if answer is not None]
        answers = ["no", "yes"] if is_yes_or_no(sorted(answers, key=str)) else answers
        total = sum(tag_counts[answer] for answer in answers)
        records += [
            {
                "Tag": name,
                "Rows": f"{tag_counts[answer]:,}" if total else None,
                "Share": percent(tag_counts[answer] / total) if total else None,
                "Verdict": verdicts.get(tag),
            }
            for answer in answers
            if (name := name_answer(tag, answers, answer)) is not None
        ]
    return Table.from_records("Tags", records, [_TAGS_NOTE])


def build_prediction_table(
    counts: Mapping[Any, Any], shares: Mapping[Any, Any] | None, has_tags: bool
) -> Table:
    """`counts` and `shares` are by answer, or with tags by tag and then by answer."""
    if not shares:
        return build_tag_table(counts, {}) if has_tags else build_count_table(counts)
    tag_counts, tag_shares = (counts, shares) if has_tags else ({None: counts}, {None: shares})
    records = [
        {
            "Tag" if has_tags else "Answer": name,
            "Rows": f"{tag_counts[tag][answer]:,}",
            "Corrected share": percent(share),
        }
        for tag, by_answer in tag_shares.items()
        for answer, share in by_answer.items()
        if (name := name_answer(tag, list(by_answer), answer)) is not None
    ]
    notes = [_SHIFT_NOTE, *[_TAGS_NOTE] * has_tags]
    if unanswered_count := next(iter(tag_counts.values())).get(None):
        notes.append(f"{unanswered_count:,} more rows have no answer.")
    return Table.from_records("Tags" if has_tags else "Answers", records, notes)


def build_audit_table(run: AskResults | TagsResults) -> Table:
    entries, has_tags = _list_columns(run), isinstance(run, TagsResults)
    records, notes = [], []
    for name, results, answer_index in entries:
        if estimates := results.estimates:
            answer = str(results.answers[answer_index])
            records.append(
                {
                    "Tag" if has_tags else "Answer": name,
                    "True share": _format_interval(estimates.share[answer]),
                    "Precision": _format_interval(estimates.precision[answer]),
                    "Recall": _format_interval(estimates.recall[answer]),
                    "Accuracy": _format_interval(estimates.accuracy) if has_tags else None,
                }
            )
            notes = [f"Accuracy: {_format_interval(estimates.accuracy)}."] * (not has_tags)
    rows = max((results.audited for _, results, _ in entries), default=0)
    notes.append(
        "Precision: of the rows given an answer, those that deserve it. Recall: of those that "
        "deserve it, the rows given it."
    )
    return Table.from_records(
        f"From an audit of {rows:,} random texts, with 95% intervals", records, notes
    )


def build_wording_tables(run: AskResults | TagsResults) -> Iterator[Table]:
    for tag, results in by_tag(run).items():
        if not (wordings := results.wordings):
            continue
        lines = [
            [
                wording.text,
                _format_score(wording.macro_f1),
                _describe_difference(wording.difference) if rank else "best, and used",
                counted(wording.differing_count, "row") if rank else "",
            ]
            for rank, wording in enumerate(wordings)
        ]
        notes = ["Macro F1 is the mean of each answer's F1, from 0 to 1. Intervals are 95%."]
        if any(len(w.differing_rows) < w.differing_count for w in wordings):
            notes.append("A link leads to only the first of many rows.")
        examples = counted(wordings[0].example_count, "example")
        yield Table(
            f"Wordings{f' of {tag}' * bool(tag)}, on {examples}",
            ["Wording", "Macro F1", "Against the best", "Differs from the best on"],
            lines,
            notes,
            [wording.differing_rows for wording in wordings],
        )


def _format_score(interval: Interval, sign: str = "") -> str:
    low, estimate, high = (format(bound, f"{sign}z.2f") for bound in interval)
    return f"{estimate} ({low} to {high})"


def _describe_difference(interval: Interval) -> str:
    return _format_score(interval, "+") + ", within noise" * (interval[0] <= 0 <= interval[2])


def _build_group_table(entries: list[tuple[str, AskResults, int]]) -> Table:
    common = sorted(entries, key=lambda entry: -entry[1].counts[entry[2]])[:_MAX_ANSWERS]
    columns = [(name, results.by, index) for name, results, index in common if results.by]
    by = columns[0][1]
    rows = [
        [group.name or "(none)", f"{group.rows:,}"]
        + [_format_group(grouping.groups[group_index], index) for _, grouping, index in columns]
        for group_index, group in enumerate(by.groups[:_MAX_GROUPS])
    ]
    notes = ["These are the model's counts. An audit would give each a margin."]
    if any(group.intervals for group in by.groups):
        notes = ["These are estimates of the true shares, with 95% intervals from the audit."]
    if len(by.groups) > len(rows) or len(entries) > len(common):
        notes.append(f"results.json has all {len(by.groups):,} groups, with every answer.")
    header = [by.column, "Rows", *(name for name, _, _ in columns)]
    return Table(f"By {'month of ' * by.monthly}{by.column}", header, rows, notes)


def _format_group(group: Group, answer_index: int) -> str:
    interval = _format_interval(group.intervals[answer_index] if group.intervals else None)
    return interval or f"{group.counts[answer_index]:,} ({percent(group.shares[answer_index])})"


def _format_interval(interval: Interval | None) -> str | None:
    return (
        f"{percent(interval[1])} ({percent(interval[0])} to {percent(interval[2])})"
        if interval
        else None
    )
