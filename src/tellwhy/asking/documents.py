"""What the models read of a row, and the way back to offsets in the user's text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from tellwhy.asking.cleaning import clean_text, is_non_answer, map_spans_to_cell
from tellwhy.modeling.predictions import Span, join_spans


class Field(NamedTuple):
    """One --text column's part of a document."""

    name: str
    start: int
    end: int
    """Offsets in `Document.text`."""
    cell: str
    cell_start: int
    """The offset of `cell` in `Document.source`, which joins the cells that are not blank."""


@dataclass(frozen=True, slots=True)
class Document:
    source: str
    """The row's text as the user has it. Highlights are offsets in it."""
    text: str
    """The visible text that the writer wrote. It is empty for a placeholder, such as "n/a"."""
    fields: tuple[Field, ...] = ()
    """Empty if `text` is the row's one cell, unchanged."""

    @classmethod
    def from_cells(cls, cells: Sequence[str], names: Sequence[str] = ("",)) -> Document:
        fields, pieces, start, cell_start = [], [], 0, 0
        for name, cell in zip(names, cells, strict=True):
            if not is_non_answer(text := clean_text(cell)):
                if len(cells) == 1 and text == cell:
                    return cls(cell, cell)
                fields.append(Field(name, start, start + len(text), cell, cell_start))
                pieces.append(text)
                start += len(text) + 1
            cell_start += len(cell) + 1 if cell.strip() else 0
        source = cells[0] if len(cells) == 1 else "\n".join(filter(str.strip, cells))
        return cls(source, "\n".join(pieces), tuple(fields))

    def map_spans(self, spans: Iterable[Span]) -> list[Span]:
        """Converts `spans` of `text` to spans of `source`."""
        if not self.fields:
            return list(spans)
        mapped = []
        for start, end in spans:
            for field in self.fields:
                if start < field.end and end > field.start:
                    local = max(start - field.start, 0), min(end, field.end) - field.start
                    cell_spans = map_spans_to_cell(field.cell, [local])
                    mapped += [(a + field.cell_start, b + field.cell_start) for a, b in cell_spans]
        return mapped


def create_documents(
    rows: Iterable[tuple[str, ...]], names: Sequence[str] = ("",), clean: bool = True
) -> list[Document]:
    """One for each row of cells. Runs of format 2 were fitted without `clean`."""

    @cache
    def create_document(cells: tuple[str, ...]) -> Document:
        document = Document.from_cells(cells, names)
        return document if clean else Document(document.source, document.source)

    return list(map(create_document, rows))


def format_quote(text: str, spans: Sequence[Span]) -> str:
    """The visible text of `spans`. Those with only markup between them are one piece."""
    if not spans or text == clean_text(text):
        return join_spans(text, spans)
    pieces: list[Span] = []
    for start, end in spans:
        gap = text[pieces[-1][1] : start] if pieces else ""
        if "<" in gap and not clean_text(f"{gap}<br>").strip():
            start = pieces.pop()[0]
        pieces.append((start, end))
    # The appended tag marks a fragment as HTML.
    return " … ".join(" ".join(clean_text(f"{text[a:b]}<br>").split()) for a, b in pieces)
