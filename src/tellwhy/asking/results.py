"""What a run of `ask` found, as results.json holds it.

**rows.json** has one list for each column. `row` (its place in the file, from 1), `text` and,
with --by, `by` (a `Group.name`) are of the row. `label` (the file's own), `prediction`,
`probability`, `highlight`, `answered_by` and `other` (the probe's answer) are of the question, so
a run with tags has them once for each tag, as `food_prediction` and so on.

**A file of labels** for `learn` has the columns `row`, `text`, `label` and `run`, which holds
a `RunCell`. With tags it has `food_label` and so on in place of `label`. A label is one
of the answers, or blank for none. Other columns are ignored. The text may have a leading apostrophe
that keeps a spreadsheet from running it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tellwhy.core.checks import Check
from tellwhy.io.typed import from_json

PERSON = "person"
"""In `answered_by`, for a row whose answer is a person's label."""
LLM = "llm"
"""In `answered_by`, for a row whose answer is that of the user's LLM."""

Interval = list[float]
"""[low, estimate, high], with 95% confidence."""


@dataclass(frozen=True, kw_only=True)
class ReaderResult:
    name: str
    model: str | None
    weight: float
    agreement: float | None
    """The share of the random rows on which its own answer is the one delivered."""


@dataclass(frozen=True, kw_only=True)
class Guarantee:
    """How well the answers of `ask` match those that the LLM would give, which is not accuracy."""

    confidence: float
    agreement: float
    recall: float
    precision: float
    """Those four are the requested levels."""
    met: bool
    """False if the budget ran out first."""
    agreement_bound: float
    """The lower confidence bound of the agreement."""
    unproven_answers: list[str]
    """Those whose recall or precision was not shown."""


@dataclass(frozen=True, kw_only=True)
class LLMResult:
    """A record only. Nothing that opens a run sends anything to `url`."""

    model: str
    url: str
    api: str
    request_count: int = 0
    """Without retries, and without the `cached_count` replies that came from the cache."""
    cached_count: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    failures: dict[str, int]
    """How many texts got no answer from the LLM, by cause."""
    missing_quote_count: int = 0
    """Quotes that were not in their text, and were dropped."""
    guarantee: Guarantee | None = None
    """None once `learn` has changed the small model's answers. With tags, each has its own."""


@dataclass(frozen=True, kw_only=True)
class Estimates:
    """What an audit measured. The keys are the answers, as text."""

    share: dict[str, Interval]
    """The true share among the rows that have an answer."""
    accuracy: Interval
    """Of the model's own answers, before a person's label replaces any."""
    precision: dict[str, Interval | None]
    """How many of the rows given the answer deserve it. None if no audited row was given it."""
    recall: dict[str, Interval | None]
    """How many of the rows that deserve the answer were given it. None if no audited row does."""


@dataclass(frozen=True, kw_only=True)
class Group:
    """The rows with one value of the --by column, or of one month, such as 2024-03."""

    name: str
    """Empty for the rows without a value."""
    rows: int
    counts: list[int]
    shares: list[float]
    """The counts over their sum."""
    intervals: list[Interval] | None = None
    """After an audit, each answer's true share among the group's rows."""


@dataclass(frozen=True, kw_only=True)
class Grouping:
    column: str
    monthly: bool
    groups: list[Group]
    """Months in their order, and other groups from the largest."""


@dataclass(frozen=True, kw_only=True)
class Quote:
    """A row's evidence, with the words around it."""

    row: int
    before: str
    evidence: str
    after: str
    columns: dict[str, str] = field(default_factory=dict)
    """In a run of discover, the row's other short cells, such as its id and date."""


@dataclass(frozen=True, kw_only=True)
class Theme:
    """Rows whose evidence means much the same."""

    title: str
    definition: str = ""
    rows: int
    quotes: list[Quote]


@dataclass(frozen=True, kw_only=True)
class Themes:
    """The main reasons for one answer, the largest first."""

    with_evidence: int
    sampled: int
    """How many of the rows with evidence were grouped. `Theme.rows` counts among these."""
    found: list[Theme]


@dataclass(frozen=True, kw_only=True)
class WordingResult:
    """One wording of a question, scored on the examples before it learned from them."""

    text: str
    macro_f1: Interval
    difference: Interval
    """Its macro F1 less that of the best wording."""
    example_count: int
    differing_count: int
    """The file's rows to which it and the best wording gave different answers."""
    differing_rows: list[int]
    """The numbers of the first of them."""


@dataclass(frozen=True, kw_only=True)
class AskResults:
    question: str
    answers: list[Any]
    verdict: str
    summary: str
    """The verdict in one sentence, with what to do next."""
    next_step: str = ""
    """What a verdict other than reliable calls for, as a clause."""
    reasons: list[str]
    checks: list[Check]
    rows: int
    rows_read: int
    counts: list[int]
    """The rows that were given each answer."""
    shares: list[float]
    """Of the rows that have an answer."""
    blank: int = 0
    non_answers: int = 0
    """Rows whose text is only a placeholder, such as "n/a" or "No comment"."""
    refused: int = 0
    """Rows in a language or characters that the models cannot read."""
    answered_by: dict[str, int] = field(default_factory=dict)
    disagreements: int = 0
    readers: list[ReaderResult] = field(default_factory=list)
    agreement: dict[str, dict[str, Any]] = field(default_factory=dict)
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Against the file's labels, if it has any."""
    probe: dict[str, Any] | None = None
    highlighter: dict[str, Any] | None = None
    answers_file: str | None = None
    run_id: str | None = None
    """Of the question and the texts, so `learn` keeps it. None if the run cannot learn."""
    labelled: int = 0
    """The texts that a person labelled to teach the model."""
    audited: int = 0
    """The texts that a person labelled in an audit, which teach it nothing."""
    label_sources: dict[str, int] = field(default_factory=dict)
    """The labelled texts by how they were chosen: requested, audited, volunteered or imported."""
    estimates: Estimates | None = None
    """Only after an audit. Without one, `shares` are the model's counts and have no interval."""
    llm: LLMResult | None = None
    wordings: list[WordingResult] = field(default_factory=list)
    """If a codebook gave several: the best first, which is `question`."""
    by: Grouping | None = None
    themes: list[Themes] = field(default_factory=list)
    """For each answer. In rows.json, `theme` is a row's place in its answer's `found`."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> AskResults:
        stored = stored if "summary" in stored else _from_format_1(stored)
        return from_json(cls, stored)


@dataclass(frozen=True, kw_only=True)
class TagsResults:
    """A run with --tags. Its kind is `ask` too."""

    question: str
    """With {tag} in it, or all the questions of a codebook."""
    tags: dict[str, AskResults]
    """The answers of each are no and yes, in that order, unless a codebook gave others."""
    verdict: str
    """Reliable if every tag is, nothing found if no tag is answered, and else doubtful."""
    summary: str
    reasons: list[str]
    rows: int
    answers_file: str | None = None
    run_id: str | None = None
    llm: LLMResult | None = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> TagsResults:
        tags = {tag: AskResults.from_json(each) for tag, each in stored["tags"].items()}
        llm = stored.get("llm") and from_json(LLMResult, stored["llm"])
        return cls(**{**stored, "tags": tags, "llm": llm})


def typed(stored: Mapping[str, Any]) -> AskResults | TagsResults:
    """The results.json of any run of `ask` or `learn`."""
    return (TagsResults if "tags" in stored else AskResults).from_json(stored)


def _from_format_1(stored: Mapping[str, Any]) -> dict[str, Any]:
    """There a probe was the one reader, and the verdict was about that probe."""
    shares, rows, by = stored.get("shares", []), stored["rows"], stored["answered_by"]
    probe = {"name": "probe", "model": stored["probe"]["model"]["name"], "weight": 1.0}
    return {**stored} | {
        "summary": f"This run of tellwhy 0.1 had a probe as its only reader, and the verdict on "
        f"that probe was: {stored['verdict']}; ask again for better answers.",
        "next_step": "ask again for better answers",
        "shares": shares,
        "counts": [round(share * rows) for share in shares],
        "answered_by": {"small model" if by == "highlighter" else "readers": rows} if by else {},
        "readers": [probe | {"agreement": None}],
    }


def by_tag(results: AskResults | TagsResults) -> dict[str | None, AskResults]:
    """The one question of a run without tags is under None."""
    return dict(results.tags.items()) if isinstance(results, TagsResults) else {None: results}
