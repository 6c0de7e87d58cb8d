"""What differs between two runs on one page: each share, and the answers of shared rows."""

from collections.abc import Mapping
from typing import Any

from tellwhy.asking.comparison import ShareChange, compare_shares
from tellwhy.asking.numerals import percent
from tellwhy.asking.results import AskResults, TagsResults, by_tag
from tellwhy.report.parts import name_answer
from tellwhy.report.tables import Table


def build_change_table(
    names: tuple[str, str], before: AskResults | TagsResults, after: AskResults | TagsResults
) -> Table:
    """Has no rows unless the runs have a tag or an answer in common."""
    earlier, later = by_tag(before), by_tag(after)
    changes = {
        name: change
        for tag in earlier
        if tag in later and any(earlier[tag].counts) and any(later[tag].counts)
        for change in compare_shares(earlier[tag], later[tag])
        if (name := name_answer(tag, earlier[tag].answers, change.answer)) is not None
    }
    records = (
        {
            "Answer": name,
            "Before": percent(change.before),
            "After": percent(change.after),
            "Change": _format_points(change.after - change.before) + " points",
            "95% interval": change.change
            and f"{_format_points(change.change[0])} to {_format_points(change.change[2])}",
            "Finding": _describe_change(change),
        }
        for name, change in changes.items()
    )
    notes = ["The runs ask different questions."] * (before.question != after.question)
    if any(change.within_noise for change in changes.values()):
        notes.append("Within noise: the audits cannot tell this change from none.")
    if before.run_id and before.run_id == after.run_id:
        notes.append("Both runs are of the same rows, so only the model and its labels changed.")
    elif any(change.change is None for change in changes.values()):
        notes.append(
            "A change has an interval once both runs are audited. Until then it may be the model's "
            "error. Audit each run with tellwhy review --serve."
        )
    return Table.from_records(f"From {names[0]} to {names[1]}", records, notes)


def _format_points(change: float) -> str:
    return f"{100 * change:+z.1f}"


def _describe_change(change: ShareChange) -> str:
    if change.within_noise is None:
        return "not measured"
    direction = "rose" if change.after > change.before else "fell"
    return "within noise" if change.within_noise else direction


def add_compared_answers(rows: dict[str, Any], other: Mapping[str, Any], name: str) -> int | None:
    """Adds the answers of `other` to `rows`, both from `build_script_data`.

    Returns the number of rows whose answer differs, or None if the runs are of different files or
    have no question in common.
    """
    keys = list(zip(rows["number"], rows["text"], strict=True))
    index_by_key = {k: i for i, k in enumerate(zip(other["number"], other["text"], strict=True))}
    indices = [index_by_key.get(key) for key in keys]
    if indices.count(None) > len(indices) / 2:
        return None
    other_questions = {q["tag"]: q for q in other["questions"] if q["answer"]}
    changed: set[int] = set()
    for question in rows["questions"]:
        match = other_questions.get(question["tag"])
        if not (question["answer"] and match and set(match["names"]) == set(question["names"])):
            continue
        recode = {index: question["names"].index(n) for index, n in enumerate(match["names"])}
        compared = [None if i is None else recode.get(match["answer"][i]) for i in indices]
        question["compared"], rows["comparedSource"] = compared, name
        pairs = enumerate(zip(question["answer"], compared, strict=True))
        changed |= {row for row, pair in pairs if None not in pair and pair[0] != pair[1]}
    return len(changed) if rows["comparedSource"] else None
