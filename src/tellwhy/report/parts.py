"""What a report is made of. Each kind of run fills a `Summary`, and the page draws it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tellwhy.asking.results import Theme, Themes
from tellwhy.core.checks import Check
from tellwhy.report.tables import Table

COLOUR_COUNT = 8  # --c0 to --c7 in page.css
GREY = -1


def is_yes_or_no(answers: Sequence[Any]) -> bool:
    return [str(answer).strip().casefold() for answer in answers] == ["no", "yes"]


def name_answer(tag: str | None, answers: Sequence[Any], answer: Any) -> str | None:
    """How an answer is titled among those of all the tags. The no of a tag is left out."""
    if tag is None:
        return str(answer)
    if is_yes_or_no(answers):
        return tag if str(answer) == str(answers[1]) else None
    return f"{tag}: {answer}"


def assign_colours(answers: Sequence[Any]) -> list[int]:
    """One for each answer, or one for all if there are too many to tell apart."""
    if len(answers) > COLOUR_COUNT:
        return [0] * len(answers)
    # Orange and then blue, as a probe's tokens have them.
    return [GREY if is_yes_or_no(answers) else 1, 0, *range(2, len(answers))]


@dataclass(frozen=True)
class Figure:
    name: str
    value: str
    note: str
    """The rows that it was measured on, or other context."""


@dataclass(frozen=True)
class Bar:
    name: str
    share: float
    row_count: int
    colour: int
    answer_key: tuple[int, int]
    """(question index, answer index) of the rows that the bar links to."""
    estimate: list[float] | None = None
    """[low, estimate, high] of the true share, if an audit measured it."""
    verdict: str | None = None
    """The tag's verdict."""

    @property
    def extent(self) -> float:
        """The largest share that the bar or its interval reaches."""
        return self.estimate[2] if self.estimate else self.share


@dataclass(frozen=True)
class Shares:
    note: str
    bars: list[Bar]
    sources: dict[str, str] = field(default_factory=dict)
    """A sentence for each value of `answered_by` that the rows can be filtered by."""


@dataclass(frozen=True)
class Breakdown:
    """The shares in each group of rows, with a column for each answer or tag."""

    by: str
    note: str
    groups: list[tuple[str, int, list[Bar]]]
    """Each with its name and its number of rows."""


@dataclass(frozen=True)
class Reasons:
    answer: Bar
    themes: Themes


@dataclass(frozen=True)
class VerdictSummary:
    level: str
    explanation: str
    checks: list[Check]
    next_step: str
    basis: str
    """What the verdict rests on, and what it cannot show."""
    audited: bool = False


@dataclass(frozen=True)
class Line:
    label: str | None
    y: Sequence[float | None]
    x: Sequence[float] = ()
    """Without any, the line is level. With one more than `y`, they are the edges of bars."""
    colour: int = GREY
    dash: int = 0
    band: Sequence[Sequence[float]] = ()
    """[low, high] at each point."""
    faint: bool = False


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    y_label: str
    lines: list[Line]
    chosen_layer: float | None = None


@dataclass(frozen=True)
class Scatter:
    """Of the first rows that the page lists, whose texts show when a point is hovered."""

    title: str
    x_label: str
    y_label: str
    points: list[list[float]]


@dataclass(frozen=True)
class HeatMap:
    title: str
    row_title: str
    column_title: str
    names: list[str]
    values: list[list[float | None]]


@dataclass(frozen=True)
class ListedQuestion:
    """A question whose answers stand beside each row. A run with tags has one for each."""

    answers: list[Any]
    tag: str | None = None
    verdict: str | None = None


@dataclass(frozen=True, kw_only=True)
class Listing:
    """What the rows of rows.json are."""

    questions: list[ListedQuestion]
    noun: str = "row"
    total_row_count: int = 0
    """The rows of the whole file, if the page may list a subset."""
    alternative_source: str = ""
    """What predicted the column `other`. If empty, the page omits that column."""
    run_id: str | None = None
    """If the run can learn from corrections."""


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The terminal shows the facts, the warnings and all the tables."""

    title: str
    scope: str = ""
    """The rows that the run is about."""
    headline: str = ""
    """The finding, in a sentence."""
    verdict: VerdictSummary | None = None
    warnings: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    shares: Shares | None = None
    breakdown: Breakdown | None = None
    reasons: list[Reasons] = field(default_factory=list)
    themes: list[Theme] = field(default_factory=list)
    """Of a run of discover, in the order of `shares`."""
    tables: list[Table] = field(default_factory=list)
    charts: list[Plot | Scatter | HeatMap] = field(default_factory=list)
    passages: list[Any] = field(default_factory=list)
    """Texts that show themselves through `_repr_html_`."""
    listing: Listing | None = None
    method_notes: list[str] = field(default_factory=list)
    """How the run was made. The page folds these away, with the method's tables and charts."""
    method_tables: list[Table] = field(default_factory=list)
    method_charts: list[Plot] = field(default_factory=list)
