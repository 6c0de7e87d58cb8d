"""The outputs of `discover`: the added columns, results.json and rows.json."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.asking.discovery.differences import count_by_group, find_differences
from tellwhy.asking.discovery.pipeline import Discovery
from tellwhy.asking.discovery.quotes import build_quote, select_quoted_passages
from tellwhy.asking.discovery.results import DiscoverResults
from tellwhy.asking.documents import Document, format_quote
from tellwhy.asking.groups import Groups, format_cell
from tellwhy.asking.listing import listed
from tellwhy.asking.results import Quote, Theme
from tellwhy.core.labels import MISSING

_MAX_QUOTE_COLUMNS, _MAX_CELL_LENGTH = 12, 80


@dataclass(frozen=True)
class RowIndex:
    """The file's rows, and their texts in a `Discovery`."""

    documents: list[Document]
    text_indices: np.ndarray
    groups: Groups | None
    other_columns: pd.DataFrame


def build_columns(discovery: Discovery, rows: RowIndex) -> dict[str, list[Any]]:
    titles, main_spans = [group.title for group in discovery.groups], discovery.find_main_spans()
    themes = [[titles[index] for index in indices] for indices in _rank_themes(discovery)]
    row_pairs = list(zip(rows.documents, rows.text_indices.tolist(), strict=True))
    highlights = [
        list(map(list, document.map_spans(main_spans[index]))) for document, index in row_pairs
    ]
    return {
        "theme": [next(iter(themes[index]), None) for _, index in row_pairs],
        "themes": ["; ".join(themes[index]) or None for _, index in row_pairs],
        "highlight": highlights,
        "evidence": [
            format_quote(document.source, [(start, end) for start, end in spans])
            for document, spans in zip(rows.documents, highlights, strict=True)
        ],
    }


def build_results(
    discovery: Discovery, rows: RowIndex, question: str | None, statement: str | None
) -> DiscoverResults:
    passages, text_indices = discovery.passages, rows.text_indices
    first_rows = np.unique(text_indices, return_index=True)[1]

    def quote_passage(index: int) -> Quote:
        text_index = passages.text_indices[index]
        row = int(first_rows[text_index])
        quote = build_quote(row + 1, discovery.texts[text_index], passages.texts[index])
        return replace(quote, columns=_get_short_cells(rows.other_columns, row))

    themes = [
        Theme(
            title=group.title,
            definition=group.definition,
            rows=passages.count_rows(group.members),
            quotes=list(map(quote_passage, select_quoted_passages(passages, group))),
        )
        for group in discovery.groups
    ]
    has_text = np.array(list(map(bool, discovery.texts)))[text_indices]
    has_theme = (discovery.theme_weights > 0)[text_indices]
    main_themes = discovery.main_themes[text_indices]
    grouping = count_by_group(rows.groups, has_text, has_theme) if rows.groups else None
    return DiscoverResults(
        question=question,
        statement=statement,
        rows=len(text_indices),
        rows_with_text=int(has_text.sum()),
        relevant_rows=int(np.isin(text_indices, passages.text_indices).sum()),
        grouped_rows=int((main_themes != MISSING).sum()),
        themes=themes,
        main_counts=[int((main_themes == index).sum()) for index in range(len(themes))],
        by=grouping,
        differences=find_differences(grouping, [item.title for item in themes]) if grouping else [],
    )


def build_report_rows(
    discovery: Discovery, rows: RowIndex, columns: dict[str, list[Any]]
) -> dict[str, list[Any]]:
    """The contents of rows.json. `other_answers` are the indices of a row's further themes."""
    texts, ranked = [document.source for document in rows.documents], _rank_themes(discovery)
    report_rows: dict[str, Any] = {
        "row": list(range(1, len(texts) + 1)),
        "text": texts,
        "prediction": columns["theme"],
        "other_answers": [ranked[index][1:] for index in rows.text_indices],
        "highlight": columns["highlight"],
    } | ({"by": rows.groups.names} if rows.groups else {})
    listed_rows = np.flatnonzero(listed(texts, [discovery.main_themes[rows.text_indices]]))
    return {name: [values[row] for row in listed_rows] for name, values in report_rows.items()}


def _rank_themes(discovery: Discovery) -> list[list[int]]:
    """Each text's themes, the main one first."""
    weights = discovery.theme_weights
    order, counts = np.argsort(-weights, 1, kind="stable"), np.count_nonzero(weights, 1)
    return [indices[:count].tolist() for indices, count in zip(order, counts, strict=True)]


def _get_short_cells(frame: pd.DataFrame, row: int) -> dict[str, str]:
    cells = {str(name): format_cell(column.iloc[row]) for name, column in frame.items()}
    short = [(name, cell) for name, cell in cells.items() if 0 < len(cell) <= _MAX_CELL_LENGTH]
    return dict(short[:_MAX_QUOTE_COLUMNS])
