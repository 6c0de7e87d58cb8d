"""rows.json as the page's script takes it. `Rows` in assets/script/types.d.ts is the same shape."""

from collections.abc import Mapping, Sequence
from typing import Any

from tellwhy.asking.results import LLM, PERSON
from tellwhy.core.checks import NOTHING_FOUND
from tellwhy.core.splits import normalize_text
from tellwhy.report.parts import GREY, ListedQuestion, Listing, assign_colours, is_yes_or_no

Columns = Mapping[str, list[Any]]


def build_script_data(columns: Columns, listing: Listing, revision: str) -> dict[str, Any]:
    row_count, is_numbered = len(columns["text"]), any(columns.get("row", ()))
    return {
        "text": columns["text"],
        "number": columns["row"] if is_numbered else list(range(1, row_count + 1)),
        "noun": "row" if is_numbered else listing.noun,
        "group": columns.get("by"),
        "query": columns["query"] if any(columns.get("query", ())) else None,
        "gold": columns["spans"] if any(columns.get("spans", ())) else None,
        "totalCount": max(listing.total_row_count, row_count),
        "alternativeSource": listing.alternative_source,
        "comparedSource": "",
        "runId": listing.run_id,
        "revision": revision,
        "duplicateOf": _find_duplicates(columns["text"]) if listing.run_id else {},
        "questions": [
            _build_question(columns, listing, question) for question in listing.questions
        ],
    }


def _find_duplicates(texts: Sequence[str]) -> dict[int, int]:
    """Maps a row to the first row whose text `learn` cannot tell from it."""
    first_rows: dict[str, int] = {}
    originals = (first_rows.setdefault(normalize_text(text), n) for n, text in enumerate(texts))
    return {row: original for row, original in enumerate(originals) if original != row}


def _build_question(columns: Columns, listing: Listing, question: ListedQuestion) -> dict[str, Any]:
    def get_column(name: str) -> list[Any]:
        """Empty if no row has a value."""
        values = columns.get(name if question.tag is None else f"{question.tag}_{name}", [])
        return values if any(value is not None for value in values) else []

    answers, is_guessed = question.answers, question.verdict == NOTHING_FOUND
    sources = [source if source in (PERSON, LLM) else None for source in get_column("answered_by")]
    alternative = get_column("other") if listing.alternative_source else []
    return {
        "tag": question.tag,
        "names": [str(answer) for answer in answers],
        "colours": [GREY] * len(answers) if is_guessed else assign_colours(answers),
        "isYesNo": is_yes_or_no(answers),
        "isGuessed": is_guessed,
        "answer": _encode_answers(get_column("prediction"), answers),
        "label": _encode_answers(get_column("label"), answers),
        "alternative": _encode_answers(alternative, answers),
        "compared": [],
        "probability": [p and round(p, 6) for p in get_column("probability")],
        "highlight": get_column("highlight"),
        "theme": get_column("theme"),
        "otherAnswers": get_column("other_answers"),
        "answeredBy": sources if any(sources) else [],
    }


def _encode_answers(values: Sequence[Any], answers: Sequence[Any]) -> list[int | None]:
    """A file's labels are stored as it spells them, so `Yes ` is `yes` and 1.0 is 1."""

    def normalize(value: Any) -> str:
        return str(value).strip().casefold().removesuffix(".0")

    index_by_key = {normalize(answer): index for index, answer in enumerate(answers)}
    index_by_value = {value: index_by_key.get(normalize(value)) for value in set(values) - {None}}
    return [index_by_value.get(value) for value in values]
