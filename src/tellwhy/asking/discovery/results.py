"""What a run of `discover` found, as results.json holds it."""

from dataclasses import dataclass, field

from tellwhy.asking.results import Grouping, Theme


@dataclass(frozen=True, kw_only=True)
class Difference:
    """A theme whose share differs between the groups of --by by more than chance explains."""

    theme: str
    group: str | None
    """None for a trend over the months, in which the later half is set against the earlier."""
    share: float
    """In `group`, or in the later months."""
    other_share: float
    """In all other groups, or in the earlier months."""


@dataclass(frozen=True, kw_only=True)
class DiscoverResults:
    question: str | None
    statement: str | None
    """What the teacher had to find true of a passage for it to bear on `question`."""
    rows: int
    rows_with_text: int
    """Without those that are blank, a placeholder such as "n/a", or unreadable."""
    relevant_rows: int
    grouped_rows: int
    themes: list[Theme]
    """The largest first. A row counts in each of its themes."""
    main_counts: list[int]
    """For each theme, the rows whose main theme it is."""
    by: Grouping | None = None
    """Each group's `rows` are those with a text, and its `shares` are of those."""
    differences: list[Difference] = field(default_factory=list)
    models: dict[str, str] = field(default_factory=dict)
    """By role: embedding, entailment and llm."""
    answers_file: str | None = None
