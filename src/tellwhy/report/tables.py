"""Numbers and tables as text, for the terminal and the page alike."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tellwhy.asking.numerals import decimals, percent
from tellwhy.io.typed import from_json
from tellwhy.report.results import Scores

TITLES = {
    name: kind.__metadata__[0]
    for name, kind in Scores.__annotations__.items()
    if hasattr(kind, "__metadata__")
}


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    linked_rows: list[list[int]] = field(default_factory=list)
    """For each line, the numbers of the file's rows that its last cell links to on the page."""

    @classmethod
    def from_records(
        cls, title: str, records: Iterable[Mapping[str, Any]], notes: Iterable[str] = ()
    ) -> Table:
        """Each record is a line, by heading. Leaves out the columns that are empty."""
        records = list(records)
        names = dict.fromkeys(name for record in records for name in record)
        header = [name for name in names if any(record.get(name) is not None for record in records)]
        return cls(
            title,
            header,
            [[format_cell(r.get(name)) for name in header] for r in records],
            list(notes),
        )


def format_cell(value: Any) -> str:
    if isinstance(value, list):
        return " to ".join(map(format_cell, value))
    if isinstance(value, float):
        return f"{value:z.{decimals(value, 3, 5)}f}"
    return "" if value is None else str(value)


def select_scores(scores: Scores, *names: str) -> dict[str, Any]:
    """Some scores, as part of a table's line."""
    return {TITLES[name]: getattr(scores, name) for name in names}


def build_score_table(
    title: str, scores: Scores | Mapping[str, Any], spread: Scores | None = None
) -> Table:
    """One line for each score."""
    scores = scores if isinstance(scores, Scores) else from_json(Scores, scores)
    lines = [
        (heading, getattr(scores, name), getattr(spread, name, None))
        for name, heading in TITLES.items()
    ]
    lines += [(f"Share kept in {name}", kept, None) for name, kept in scores.kept_by_class.items()]
    lines += [("Blank rows, left out", scores.without_text or None, None)]
    header = ("Score", "Value", "±")
    return Table.from_records(
        title, (dict(zip(header, line, strict=True)) for line in lines if line[1] is not None)
    )


def build_count_table(counts: Mapping[Any, int]) -> Table:
    """The rows of each answer, the commonest first. Those of None have no answer."""
    answer_counts = {answer: rows for answer, rows in counts.items() if answer is not None}
    total = max(1, sum(answer_counts.values()))
    records = (
        {"Answer": str(answer), "Rows": f"{rows:,}", "Share": percent(rows / total)}
        for answer, rows in sorted(answer_counts.items(), key=lambda item: -item[1])
    )
    notes = [f"{counts[None]:,} more rows have no answer."] if counts.get(None) else []
    return Table.from_records("Answers", records, notes)
