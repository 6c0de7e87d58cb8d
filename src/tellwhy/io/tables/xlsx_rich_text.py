"""Text in the cells of a workbook, with its highlighted words in bold and in colour."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from tellwhy.io.tables.cells import parse_spans

# A part of a cell can have a font of its own, but not a background.
HIGHLIGHT_STYLE = {"bold": True, "font_color": "#C00000"}
_ESCAPE_SEQUENCE = re.compile(r"_x[0-9A-Fa-f]{4}_")


class HighlightedText(str):
    marks: bytes
    """1 for each character that is highlighted, and 0 for any other."""


def attach_highlights(frame: pd.DataFrame, text: str, highlights: Sequence[str]) -> pd.DataFrame:
    """A copy whose texts carry the union of the spans in those columns."""
    spans = zip(*(frame[name].tolist() for name in highlights), strict=True)
    cells = list(map(_attach_spans, frame[text].tolist(), spans, strict=True))
    frame = frame.copy(deep=False)
    frame[text] = pd.Series(cells, frame.index, object)
    return frame


def _attach_spans(cell: Any, highlights: Iterable[Any]) -> Any:
    if not isinstance(cell, str):
        return cell
    text, marks = HighlightedText(cell), np.zeros(len(cell), bool)
    for spans in highlights:
        with suppress(TypeError, ValueError):  # a row without an answer has no spans
            for start, end, *_ in parse_spans(spans):
                marks[start:end] = True
    for match in _ESCAPE_SEQUENCE.finditer(text):  # cut in two, it would be read back as one
        marks[slice(*match.span())] = marks[match.start()]
    text.marks = marks.tobytes()
    return text


def add_sheet(book: Any) -> Any:
    from xlsxwriter.worksheet import Worksheet

    class Sheet(Worksheet):
        def _escape_control_characters(self, text: Any) -> Any:
            """With constant_memory, XlsxWriter escapes rich text twice, which garbles CRLF."""
            return (
                text
                if _looks_like_rich_xml(str(text))
                else super()._escape_control_characters(text)
            )

    return book.add_worksheet(worksheet_class=Sheet)


def write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    marks = text.marks if isinstance(text, HighlightedText) else bytes(len(text))
    boundaries = {0} | {
        end for run in re.finditer(b"\1+", marks) for end in run.span() if end < len(text)
    }
    if _looks_like_rich_xml(text):  # as plain text, XlsxWriter would take it for XML
        boundaries |= {1, 2}
    if len(boundaries) == 1:
        sheet.write_string(row, column, text, style if 1 in marks else None)
        return
    starts, parts = sorted(boundaries), list[Any]()
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        parts += [style, text[start:end]] if marks[start] else [text[start:end]]
    sheet.write_rich_string(row, column, *parts)


def _looks_like_rich_xml(text: str) -> bool:
    return text.startswith("<r>") and text.endswith("</r>")
