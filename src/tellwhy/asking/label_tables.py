"""Labelled texts from any table, and the spellings in which a person may write an answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from tellwhy.asking.annotations import Label, LabelSource
from tellwhy.asking.dataset import get_text_key
from tellwhy.asking.documents import create_documents
from tellwhy.asking.question import Tag, tagged
from tellwhy.core.errors import require
from tellwhy.core.labels import MISSING, as_labels, normalize_label, parse_boolean_label, with_names
from tellwhy.io.tables import find_column, resolve_text_column
from tellwhy.io.tables.cells import is_blank
from tellwhy.io.tables.frames import JOINED_TEXT_COLUMN, TextTable, as_column_names


@dataclass(frozen=True)
class AnswerParser:
    answers: Sequence[Any]

    def find(self, cell: Any) -> int:
        """The index of the answer in `cell`, or MISSING."""
        unescaped = self._indices.get(normalize_cell(cell), MISSING)
        return self._indices.get(normalize_label(cell), unescaped)

    def parse(self, cell: Any, location: str) -> int:
        listed = ", ".join(repr(answer) for answer in self.answers[:20])
        require(
            (index := self.find(cell)) != MISSING,
            f"{location}: the label {str(cell)[:60]!r} is not one of the answers ({listed}). "
            "Change it, or leave it blank.",
        )
        return index

    @cached_property
    def _indices(self) -> dict[str, int]:
        indices = {normalize_label(answer): index for index, answer in enumerate(self.answers)}
        meanings = [parse_boolean_label(answer) for answer in self.answers]
        if meanings in ([True, False], [False, True]):
            indices = dict.fromkeys(("yes", "y", "true", "1"), meanings.index(True)) | indices
            indices = dict.fromkeys(("no", "n", "false", "0"), meanings.index(False)) | indices
        return indices


def read_examples(
    table: pd.DataFrame,
    name: str,
    answers: Mapping[Tag, Sequence[Any]],
    text: str | Sequence[str],
) -> list[Label]:
    """The texts are in the run's own `text` columns, or else in one column."""
    label_columns = {tag: tagged(tag, "label") for tag in answers}
    present = {
        tag: c for tag in answers if (c := find_column(table, label_columns[tag])) is not None
    }
    require(
        present,
        f"{name} has no column {' or '.join(map(repr, list(label_columns.values())[:5]))}. Give a "
        "table of texts and labels, a file from tellwhy review, or the run's answers file with all "
        "its columns.",
    )
    options = as_column_names(text), ["text"], [JOINED_TEXT_COLUMN]
    names = next((o for o in options if all(find_column(table, n) is not None for n in o)), None)
    names = names or [resolve_text_column(table, "text", ["text", *label_columns.values()])]
    require(
        find_column(table, names[0]) is not None, f"{name} has no column 'text'. Add or rename it."
    )
    documents, labels = create_documents(TextTable(table, "", names).cells, names), []
    for tag, column in present.items():
        parser = AnswerParser(answers[tag])
        for document, cell in zip(documents, with_names(table[column]), strict=True):
            if document.source.strip() and not is_blank(cell):
                answer = parser.parse(cell, f"{name}, in the line with {document.source[:50]!r}")
                labels.append(Label(tag, document, answer, LabelSource.IMPORTED))
    return labels


def check_agreement(
    labels: Sequence[Label],
    name: str,
    answers: Mapping[Tag, Sequence[Any]],
    run_texts: Sequence[str] = (),
) -> None:
    first_answers: dict[tuple[Tag, str], int] = {}
    for label in labels:
        text = run_texts[label.text] if isinstance(label.text, int) else label.text.source
        first = first_answers.setdefault((label.tag, get_text_key(text)), label.answer)
        require(
            first == label.answer,
            f"{name} labels the text {text[:50]!r} as both {answers[label.tag][first]!r} and "
            f"{answers[label.tag][label.answer]!r}. Keep one of them.",
        )


def get_cells(table: pd.DataFrame, name: str) -> list[Any]:
    """A column that is absent is blank."""
    column = find_column(table, name)
    return [None] * len(table) if column is None else as_labels(table[column])


def normalize_cell(cell: Any) -> str:
    return "" if is_blank(cell) else normalize_label(str(cell).removeprefix("'"))
